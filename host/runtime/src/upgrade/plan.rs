//! Decides what a changed pipeline means for stored state. Reads only declarations.

use std::collections::{BTreeMap, BTreeSet};

use tidemill_core::declaration::StateDeclaration;
use tidemill_core::error::{Error, Result};
use tidemill_core::plan::{Order, SourcePlan};
use tidemill_core::store::layout::TableId;
use tidemill_core::time::{Clock, PerClock};
use tidemill_dataflow::graph::Graph;
use tidemill_dataflow::operator::Node;
use tidemill_storage::{OperatorRecord, Snapshot, StateRecord};

use super::chains::{self, Chain, chained_with};
use super::query::{QueryEdit, is_dropped, is_unchanged, plan_query};

#[derive(Clone, Debug, Default)]
pub(crate) struct Upgrade {
    /// The differences, worded for users. Empty if there are none.
    pub changes: Vec<String>,
    /// The new pipeline's operators, by rank.
    pub operators: Vec<Successor>,
    pub passes: Vec<Pass>,
    pub next_table: TableId,
    /// A message for the user if a `--drop-state` name drops nothing.
    pub unused_drop: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Successor {
    /// The new declarations and tables. The counts come from the old operator.
    pub(super) record: OperatorRecord,
    pub is_changed: bool,
    starts_empty: bool,
}

/// What must be done with every entry of one stored table.
#[derive(Clone, Debug)]
pub(crate) struct Pass {
    pub operator: String,
    pub table: TableId,
    pub rule: Rule,
}

#[derive(Clone, Debug)]
pub(crate) enum Rule {
    /// Passes each value through the new module.
    Migrate { rank: usize, stored: StateDeclaration, to: TableId },
    /// Refuses the upgrade if the table has any entry, since that entry would be lost.
    Forbid { state: String },
    /// Refuses the upgrade in these words if the table has any entry.
    MustBeEmpty { refusal: String },
    /// Copies the timers named in `kept` and the records held from `inputs`, and drops the timers named in `dropped`.
    /// Any other entry refuses the upgrade.
    Timers { kept: Vec<String>, dropped: Vec<String>, inputs: Vec<String>, to: TableId },
}

/// The record of an operator that starts empty.
pub(crate) fn new_operator(node: &Node, next_table: &mut TableId) -> OperatorRecord {
    let state = |declared| StateRecord { table: next_table.take(), declared };
    OperatorRecord {
        name: node.plan.name.clone(),
        module: node.digest.clone(),
        config: node.plan.config.clone(),
        inputs: node.plan.inputs.clone(),
        order: node.plan.order,
        states: node.declared.states.iter().cloned().map(state).collect(),
        timers: node.declared.timers.clone(),
        timer_tables: PerClock::from_fn(|_| next_table.take()),
        counters: BTreeMap::new(),
        has_succeeded: false,
        arrivals: 0,
        next_element: 0,
        largest_value: 0,
        query: node.declared.query.clone(),
        layout: node.declared.layout.clone(),
        element_names: node.declared.element_names.clone(),
        is_updating: node.declared.is_updating,
        key_columns: node.declared.key_columns.clone(),
    }
}

/// `drops` are the user's `OPERATOR.NAME` and `OPERATOR`, whose state may be discarded.
pub(crate) fn plan_upgrade(stored: &Snapshot, graph: &Graph, drops: &[String]) -> Result<Upgrade> {
    let mut next_table = stored.next_table;
    let fresh = graph.operators.iter().map(|node| new_operator(node, &mut next_table)).collect();
    let mut upgrade = plan(&stored.operators, fresh, next_table, drops)?;
    for source in &graph.plan.sources {
        forbid_missed_rows(source, &mut upgrade);
    }
    Ok(upgrade)
}

/// A database's table is sent once. A part of a query that starts empty later would lack its rows, and would have them
/// taken back all the same.
fn forbid_missed_rows(source: &SourcePlan, upgrade: &mut Upgrade) {
    let is_normalizer = |next: &&Successor| source.normalizer.as_ref() == Some(&next.record.name);
    let Some(normalizer) = upgrade.operators.iter().find(is_normalizer).filter(|next| !next.starts_empty) else {
        return;
    };
    // The source, and the stateless parts that pass its rows on. Operators come after their inputs.
    let mut passing = vec![&*source.name];
    for Successor { record, starts_empty, .. } in &upgrade.operators {
        let is_fed = record.inputs.iter().any(|input| passing.contains(&input.producer()));
        let Some(query) = record.query.as_ref().filter(|_| is_fed) else { continue };
        if !record.is_stateful() {
            passing.push(&record.name);
        } else if *starts_empty {
            let refusal = format!(
                "the upgrade is refused: part `{0}` of query `{query}` would start empty, without the rows that source \
                 `{1}` has already read. Start over with `run --fresh`, or have the query read the table through a new \
                 source in place of `{1}`",
                record.name, source.name
            );
            let pass = |table| Pass {
                operator: normalizer.record.name.clone(),
                table,
                rule: Rule::MustBeEmpty { refusal: refusal.clone() },
            };
            upgrade.passes.extend(normalizer.record.tables().map(pass));
            return;
        }
    }
}

/// `fresh` has the new operators as if they started empty, in tables below `next_table`.
pub(super) fn plan(
    stored: &[OperatorRecord],
    fresh: Vec<OperatorRecord>,
    next_table: TableId,
    drops: &[String],
) -> Result<Upgrade> {
    let mut planner = Planner { upgrade: Upgrade { next_table, ..Upgrade::default() }, drops, used: Vec::new() };
    let mut parts = planner.succeed_queries(stored, &fresh);
    let is_removed = |old: &&OperatorRecord| old.query.is_none() && fresh.iter().all(|new| new.name != old.name);
    for old in stored.iter().filter(is_removed) {
        planner.remove(old);
    }
    for new in fresh {
        let successor = match (parts.remove(&new.name), stored.iter().find(|old| old.name == new.name)) {
            (Some(part), _) => part,
            (None, Some(old)) => planner.succeed(old, new)?,
            (None, None) => {
                planner.note(&new, "is new, and starts empty");
                Successor { record: new, is_changed: true, starts_empty: true }
            }
        };
        planner.upgrade.operators.push(successor);
    }
    let idle = |name| format!("`--drop-state {name}` drops nothing: it names no state of an operator that changes");
    planner.upgrade.unused_drop = drops.iter().find(|name| !planner.used.contains(name)).map(idle);
    Ok(planner.upgrade)
}

struct Planner<'a> {
    upgrade: Upgrade,
    drops: &'a [String],
    used: Vec<String>,
}

impl Planner<'_> {
    fn note(&mut self, operator: &OperatorRecord, change: &str) {
        self.upgrade.changes.push(format!("operator `{}` {change}", operator.name));
    }

    fn add_pass(&mut self, old: &OperatorRecord, table: TableId, rule: Rule) {
        self.upgrade.passes.push(Pass { operator: old.name.clone(), table, rule });
    }

    fn is_dropped(&mut self, name: String) -> bool {
        let is_dropped = self.drops.contains(&name);
        self.used.extend(is_dropped.then_some(name));
        is_dropped
    }

    fn drops(&mut self, old: &OperatorRecord, name: &str) -> bool {
        let is_dropped = self.is_dropped(format!("{}.{name}", old.name));
        if is_dropped {
            self.note(old, &format!("drops `{name}`"));
        }
        is_dropped
    }

    /// Plans for every query, old or new. Returns the successors of their parts, by name.
    fn succeed_queries(&mut self, stored: &[OperatorRecord], fresh: &[OperatorRecord]) -> BTreeMap<String, Successor> {
        // Going by name also takes in a Wasm operator that replaces a part, or that a part replaces.
        let parts = stored.iter().chain(fresh).filter_map(|record| Some((&record.name, record.query.as_ref()?)));
        let query_of: BTreeMap<_, _> = parts.collect();
        let mut successors = BTreeMap::new();
        let parts_of = |query: &str| {
            let is_part = |record: &&OperatorRecord| query_of.get(&record.name).is_some_and(|own| *own == query);
            [stored, fresh].map(|records| records.iter().filter(is_part).collect::<Vec<_>>())
        };
        let is_edited = |query: &str| {
            let [old, new] = parts_of(query);
            !is_unchanged(&old, &new)
        };
        let chains = Chain::among(fresh);
        for query in query_of.values().collect::<BTreeSet<_>>() {
            let [old, new] = parts_of(query);
            let follows_edit = old.iter().any(|part| is_dropped(part, query, self.drops))
                && chained_with(query, &chains).into_iter().any(is_edited);
            let edit = match follows_edit || is_edited(query) {
                true => plan_query(query, &old, &new, self.drops),
                false => QueryEdit::default(),
            };
            let is_changed = !edit.changes.is_empty();
            for next in new {
                let is_kept = !is_changed || edit.kept.contains(&next.name.as_str());
                let kept = old.iter().find(|part| is_kept && part.name == next.name);
                let record = kept.map_or_else(|| next.clone(), |part| with_tables_of(part, next.clone()));
                successors.insert(next.name.clone(), Successor { record, is_changed, starts_empty: !is_kept });
            }
            for (part, refusal) in edit.must_be_empty {
                for table in part.tables() {
                    self.add_pass(part, table, Rule::MustBeEmpty { refusal: refusal.clone() });
                }
            }
            self.upgrade.changes.extend(edit.changes);
            self.used.extend(edit.used_drops);
        }
        self.check_chains(&chains, stored, &successors);
        successors
    }

    /// Where one part of a chain starts empty, the other must be empty too.
    fn check_chains(&mut self, chains: &[Chain<'_>], stored: &[OperatorRecord], parts: &BTreeMap<String, Successor>) {
        for &chain in chains {
            let [writer, reader] = [chain.writer, chain.reader].map(|part| &parts[&part.name]);
            let kept = match (writer.starts_empty, reader.starts_empty) {
                (false, true) => &writer.record,
                (true, false) => &reader.record,
                _ => continue,
            };
            let is_stored = |query: &&str| stored.iter().any(|record| record.query.as_deref() == Some(*query));
            let dropped = chained_with(chain.queries()[0], chains).into_iter().filter(is_stored);
            let refusal = chains::refusal(chain, reader.starts_empty, dropped);
            for table in kept.tables() {
                self.add_pass(kept, table, Rule::MustBeEmpty { refusal: refusal.clone() });
            }
        }
    }

    fn remove(&mut self, old: &OperatorRecord) {
        self.note(old, "is removed");
        if self.is_dropped(old.name.clone()) {
            return;
        }
        let mut nothing = OperatorRecord { states: Vec::new(), timers: Vec::new(), inputs: Vec::new(), ..old.clone() };
        self.carry_states(old, &mut nothing, false).expect("nothing can conflict with no declarations");
        self.carry_timers(old, &mut nothing).expect("nothing can conflict with no declarations");
    }

    fn succeed(&mut self, old: &OperatorRecord, mut new: OperatorRecord) -> Result<Successor> {
        let noted = self.upgrade.changes.len();
        if old.module != new.module {
            self.note(old, &format!("changes its module from {:.12} to {:.12}", old.module, new.module));
        }
        if !tidemill_core::config::is_same(&old.config, &new.config) {
            self.note(old, "changes its config");
        }
        let is_new_code = self.upgrade.changes.len() > noted;
        if old.inputs != new.inputs || old.order != new.order {
            self.note(old, "changes its `inputs`, `key` or `order`");
        }
        for (before, after) in old.states.iter().filter_map(|state| Some((&state.declared, successor(state, &new)?))) {
            if before.ttl != after.ttl {
                self.note(old, &format!("changes the TTL of `{}`", before.name));
            }
        }
        if self.upgrade.changes.len() == noted {
            // The same code and config should make the same declarations, but check anyway.
            if old.timers == new.timers
                && old.states.iter().map(|s| &s.declared).eq(new.states.iter().map(|s| &s.declared))
            {
                return Ok(Successor { record: old.clone(), is_changed: false, starts_empty: false });
            }
            self.note(old, "changes what it declares");
        }
        if self.is_dropped(old.name.clone()) {
            self.note(old, "drops all its state");
            return Ok(Successor { record: new, is_changed: true, starts_empty: true });
        }
        check_keying(old, &new)?;
        self.carry_states(old, &mut new, is_new_code)?;
        self.carry_timers(old, &mut new)?;
        Ok(Successor { record: new, is_changed: true, starts_empty: false })
    }

    fn carry_states(&mut self, old: &OperatorRecord, new: &mut OperatorRecord, is_new_code: bool) -> Result<()> {
        for StateRecord { table, declared: stored } in &old.states {
            if self.drops(old, &stored.name) {
                continue;
            }
            let Some(next) = new.states.iter_mut().find(|state| state.declared.name == stored.name) else {
                self.add_pass(old, *table, Rule::Forbid { state: stored.name.clone() });
                continue;
            };
            check_state(&old.name, stored, &next.declared)?;
            if stored.version != next.declared.version {
                let name = &stored.name;
                let from = stored.version;
                let to = next.declared.version;
                self.note(old, &format!("migrates `{name}` from version {from} to {to}"));
            }
            if is_new_code || stored.version != next.declared.version {
                let rank = self.upgrade.operators.len();
                self.add_pass(old, *table, Rule::Migrate { rank, stored: stored.clone(), to: next.table });
            } else {
                next.table = *table;
            }
        }
        Ok(())
    }

    fn carry_timers(&mut self, old: &OperatorRecord, new: &mut OperatorRecord) -> Result<()> {
        let inputs: Vec<_> = new.inputs.iter().map(|input| input.from.clone()).collect();
        let strands_held =
            old.order == Order::EventTime && old.inputs.iter().any(|input| !inputs.contains(&input.from));
        for clock in Clock::BOTH {
            let mut kept = Vec::new();
            let mut dropped = Vec::new();
            let mut is_whole = !strands_held;
            for timer in old.timers.iter().filter(|timer| timer.clock == clock) {
                let name = timer.name.clone();
                match new.timers.iter().find(|next| next.name == name) {
                    _ if self.drops(old, &name) => dropped.push(name),
                    Some(next) if next.clock == clock => kept.push(name),
                    Some(next) => {
                        let why = format!("is on {clock}, and the new module puts it on {}", next.clock);
                        return Err(refusal(&old.name, "timer", &name, &why));
                    }
                    None => is_whole = false,
                }
            }
            if is_whole && dropped.is_empty() {
                new.timer_tables[clock] = old.timer_tables[clock];
            } else {
                let rule = Rule::Timers { kept, dropped, inputs: inputs.clone(), to: new.timer_tables[clock] };
                self.add_pass(old, old.timer_tables[clock], rule);
            }
        }
        Ok(())
    }
}

fn with_tables_of(old: &OperatorRecord, mut new: OperatorRecord) -> OperatorRecord {
    for state in &mut new.states {
        let stored = old.states.iter().find(|stored| stored.declared.name == state.declared.name);
        state.table = stored.map_or(state.table, |stored| stored.table);
    }
    OperatorRecord { timer_tables: old.timer_tables, ..new }
}

fn successor<'a>(old: &StateRecord, new: &'a OperatorRecord) -> Option<&'a StateDeclaration> {
    new.states.iter().map(|state| &state.declared).find(|state| state.name == old.declared.name)
}

pub(super) fn refusal(operator: &str, what: &str, name: &str, why: &str) -> Error {
    Error::Refused(format!(
        "the upgrade is refused: {what} `{operator}.{name}` {why}. To discard the {what}, pass `--drop-state {operator}.{name}`"
    ))
}

fn check_state(operator: &str, old: &StateDeclaration, new: &StateDeclaration) -> Result<()> {
    let why = match (old.ttl, new.ttl) {
        _ if old.kind != new.kind => format!("is a {}, and the new module makes it a {}", old.kind, new.kind),
        _ if old.key_encoding != new.key_encoding => "has its map keys encoded in another way by the new module".into(),
        _ if new.version < old.version => format!(
            "is at version {}, and the new module has the lower version {}. To go back, restore a savepoint from \
             before the upgrade with `run --from-savepoint`",
            old.version, new.version
        ),
        (Some(old), Some(new)) if old.clock != new.clock => {
            format!("has its TTL on {}, and the new module puts it on {}", old.clock, new.clock)
        }
        _ => return Ok(()),
    };
    Err(refusal(operator, "state", &old.name, &why))
}

/// Stored entries stay under the keys that they have, so a new `key` would never find them.
fn check_keying(old: &OperatorRecord, new: &OperatorRecord) -> Result<()> {
    let pairs = || old.inputs.iter().flat_map(|before| new.inputs.iter().map(move |after| (before, after)));
    let is_rekeyed = match pairs().any(|(before, after)| before.from == after.from) {
        true => pairs().any(|(before, after)| before.from == after.from && !old.inputs.contains(after)),
        false => pairs().all(|(before, after)| before.key != after.key),
    };
    if !old.is_stateful() || (!is_rekeyed && old.order == new.order) {
        return Ok(());
    }
    let what = if is_rekeyed { "key" } else { "order" };
    let name = &old.name;
    Err(Error::Refused(format!(
        "the upgrade is refused: the `{what}` of operator `{name}` has changed, and its state was built under the \
         old one. Put it back, or discard all of the operator's state with `--drop-state {name}`"
    )))
}

impl Upgrade {
    /// Turns `snapshot` into a snapshot of the new pipeline. All passes must be done.
    pub fn apply(&self, snapshot: &mut Snapshot, largest_value: usize) {
        let succeed = |next: &Successor| {
            let old = snapshot.operators.iter().find(|old| old.name == next.record.name && !next.starts_empty);
            let Some(old) = old else { return next.record.clone() };
            OperatorRecord {
                counters: old.counters.clone(),
                has_succeeded: old.has_succeeded,
                arrivals: old.arrivals,
                next_element: old.next_element,
                largest_value: old.largest_value.max(if next.is_changed { largest_value } else { 0 }),
                ..next.record.clone()
            }
        };
        snapshot.operators = self.operators.iter().map(succeed).collect();
        snapshot.next_table = self.next_table;
    }
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
