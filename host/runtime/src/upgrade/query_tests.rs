use std::collections::BTreeMap;

use tidemill_core::declaration::{StateDeclaration, StateKind, TimerDeclaration, Ttl};
use tidemill_core::plan::InputPlan;
use tidemill_core::store::layout::TableId;
use tidemill_core::time::{Clock, PerClock};

use super::*;
use crate::upgrade::plan::{Rule, Upgrade, plan};

/// A part of the query `q`. It is stateful if it has a layout.
fn part(name: &str, input: &str, layout: Option<&str>, tables: &mut TableId) -> OperatorRecord {
    let declared = StateDeclaration {
        name: "rows".into(),
        kind: StateKind::Value,
        version: 1,
        encoding: "msgpack".into(),
        key_encoding: None,
        ttl: None,
    };
    OperatorRecord {
        name: name.into(),
        module: "old".into(),
        config: "old".into(),
        inputs: vec![InputPlan { from: input.into(), key: None }],
        order: Order::Arrival,
        states: layout.map(|_| StateRecord { table: tables.take(), declared }).into_iter().collect(),
        timers: Vec::new(),
        timer_tables: PerClock::from_fn(|_| tables.take()),
        counters: BTreeMap::new(),
        has_succeeded: true,
        arrivals: 0,
        next_element: 0,
        largest_value: 0,
        query: Some("q".into()),
        layout: layout.map(Into::into),
        element_names: BTreeMap::new(),
        is_updating: false,
        key_columns: Vec::new(),
    }
}

/// A scan, a join, an aggregate and the last part, in tables from `first`.
fn query(first: u32) -> Vec<OperatorRecord> {
    let tables = &mut TableId(first);
    vec![
        part("q--in", "in", None, tables),
        part("q--join", "q--in", Some("j"), tables),
        part("q--sum", "q--join", Some("s"), tables),
        part("q", "q--sum", None, tables),
    ]
}

type Edit = fn(&mut Vec<OperatorRecord>);

fn upgrade(edit: Edit, drops: &[&str]) -> Upgrade {
    let mut new = query(100);
    for part in &mut new {
        part.module = "new".into();
        part.config = "new".into();
    }
    edit(&mut new);
    let drops: Vec<_> = drops.iter().map(ToString::to_string).collect();
    plan(&query(0), new, TableId(200), &drops).unwrap()
}

/// The stateful parts that keep their tables, and then the parts that must be empty.
fn outcome(upgrade: &Upgrade) -> String {
    let records = upgrade.operators.iter().map(|next| &next.record);
    let kept = records.filter(|record| record.is_stateful() && record.tables().all(|table| table.0 < 100));
    let kept: Vec<_> = kept.map(|record| record.name.as_str()).collect();
    assert!(upgrade.passes.iter().all(|pass| matches!(pass.rule, Rule::MustBeEmpty { .. })), "a part never migrates");
    let mut empty: Vec<_> = upgrade.passes.iter().map(|pass| pass.operator.as_str()).collect();
    empty.dedup();
    format!("{} / {}", kept.join(" "), empty.join(" "))
}

fn first_refusal(upgrade: &Upgrade) -> &str {
    let Rule::MustBeEmpty { refusal } = &upgrade.passes[0].rule else { panic!("it is another rule") };
    refusal
}

#[test]
fn a_part_keeps_its_tables_exactly_if_its_layout_is_the_same() {
    const TTL: Ttl = Ttl { millis: 5, clock: Clock::EventTime, refresh_on_read: false };
    let cases: [(Edit, &[&str], &str); 13] = [
        (|_| {}, &[], "q--join q--sum / "),
        (|new| new[1].inputs[0].from = "q--renamed".into(), &[], "q--join q--sum / "),
        (|new| new[2].states[0].declared.ttl = Some(TTL), &[], "q--join q--sum / "),
        (|new| new[2].layout = Some("other".into()), &[], "q--join / q--sum"),
        (|new| new[2].layout = None, &[], "q--join / q--sum"),
        (|new| new[2].states[0].declared.kind = StateKind::List, &[], "q--join / q--sum"),
        (|new| new[2].order = Order::EventTime, &[], "q--join / q--sum"),
        (|new| drop(new.remove(1)), &[], "q--sum / q--join"),
        (|new| new.clear(), &[], " / q--join q--sum"),
        (|new| new[2].layout = Some("other".into()), &["q--sum"], "q--join / "),
        (|new| new[1].layout = Some("other".into()), &["q--join"], " / q--sum"),
        (|new| new[1].layout = Some("other".into()), &["q--join", "q--sum"], " / "),
        (|new| new[2].layout = Some("other".into()), &["q"], " / "),
    ];
    for (number, (edit, drops, expected)) in cases.into_iter().enumerate() {
        let upgrade = upgrade(edit, drops);
        assert_eq!(outcome(&upgrade), expected, "case {number}");
        assert_eq!(upgrade.unused_drop, None, "case {number}");
    }
}

#[test]
fn the_changes_name_the_query_once_and_then_each_stateful_part() {
    let add_part: Edit = |new| new.push(part("q--top", "q--sum", Some("t"), &mut TableId(150)));
    let expected = [
        "query `q` changes",
        "part `q--join` keeps its state",
        "part `q--sum` drops its state",
        "part `q--top` is new, and starts empty",
    ];
    assert_eq!(upgrade(add_part, &["q--sum"]).changes, expected);
    assert_eq!(plan(&[], query(0), TableId(200), &[]).unwrap().changes, ["query `q` is new, and starts empty"]);
}

#[test]
fn an_unchanged_query_drops_nothing() {
    let unchanged = plan(&query(0), query(100), TableId(200), &["q".into()]).unwrap();
    assert!(unchanged.changes.is_empty() && unchanged.operators.iter().all(|next| !next.is_changed));
    assert_eq!(outcome(&unchanged), "q--join q--sum / ");
    assert!(unchanged.unused_drop.is_some());
    for idle in ["q--in", "q--sum.rows", "q--nothing"] {
        assert!(upgrade(|_| {}, &[idle]).unused_drop.is_some(), "{idle}");
    }
}

#[test]
fn a_refusal_names_the_flags_that_would_allow_the_edit() {
    let change_join: Edit = |new| new[1].layout = Some("other".into());
    let changed = upgrade(change_join, &[]);
    assert!(first_refusal(&changed).contains("`--drop-state q--join --drop-state q--sum`; `--drop-state q`"));
    let fed = upgrade(change_join, &["q--join"]);
    assert!(first_refusal(&fed).contains("built from the rows of `q--join`"));
    assert!(first_refusal(&fed).contains("pass `--drop-state q--sum`"));
}

#[test]
fn a_part_that_takes_rows_back_is_dropped_with_the_part_that_it_feeds() {
    let change_sum = |drops: &[String]| {
        let [mut old, mut new] = [0, 100].map(query);
        old[1].is_updating = true;
        new[1].is_updating = true;
        new[2].layout = Some("other".into());
        plan(&old, new, TableId(200), drops).unwrap()
    };
    assert!(first_refusal(&change_sum(&[])).contains("`--drop-state q--sum --drop-state q--join`"));
    let half = change_sum(&["q--sum".into()]);
    assert_eq!(outcome(&half), " / q--join");
    assert!(first_refusal(&half).contains("would take back rows that `q--sum` no longer has"));
    assert_eq!(outcome(&change_sum(&["q--sum".into(), "q--join".into()])), " / ");
}

#[test]
fn a_query_takes_nothing_over_from_a_wasm_operator_of_its_name() {
    let mut wasm = OperatorRecord { query: None, ..part("q", "in", None, &mut TableId(0)) };
    wasm.timers.push(TimerDeclaration { name: "t".into(), clock: Clock::EventTime });
    let replaced = plan(std::slice::from_ref(&wasm), query(100), TableId(200), &[]).unwrap();
    assert!(first_refusal(&replaced).ends_with("cannot take over. To discard that state, pass `--drop-state q`"));
    assert_eq!(outcome(&plan(&[wasm], query(100), TableId(200), &["q".into()]).unwrap()), " / ");
}

/// The query `q`, and the query `r` with an aggregate of its result.
fn chain(first: u32, is_updating: bool) -> Vec<OperatorRecord> {
    let mut parts = query(first);
    parts[2].is_updating = is_updating;
    let tables = &mut TableId(first + 50);
    let reader = [part("r--in", "q", None, tables), part("r--sum", "r--in", Some("r"), tables)];
    parts.extend(reader.map(|part| OperatorRecord { query: Some("r".into()), ..part }));
    parts
}

#[test]
fn a_query_and_one_that_reads_its_changes_start_empty_together() {
    let edited = |at: usize, is_updating, drops: &[&str]| {
        let mut new = chain(100, is_updating);
        new[at].config = "edited".into();
        let drops: Vec<_> = drops.iter().map(ToString::to_string).collect();
        plan(&chain(0, is_updating), new, TableId(200), &drops).unwrap()
    };
    for (at, is_updating, drops, expected) in [
        (0, true, &[][..], "q--join q--sum r--sum / "),
        (0, true, &["q"], "r--sum / r--sum"),
        (4, true, &["r"], "q--join q--sum / q--sum"),
        (0, true, &["q", "r"], " / "),
        (4, true, &["q", "r"], " / "),
        (0, false, &["q"], "r--sum / "),
        (4, false, &["q", "r"], "q--join q--sum / "),
    ] {
        assert_eq!(outcome(&edited(at, is_updating, drops)), expected, "{at} {is_updating} {drops:?}");
    }
    assert!(first_refusal(&edited(4, true, &["r"])).ends_with("pass `--drop-state q --drop-state r`"));

    let added = plan(&chain(0, true)[..4], chain(100, true), TableId(200), &[]).unwrap();
    assert!(first_refusal(&added).ends_with("pass `--drop-state q`"));
    let both = ["q".into(), "r".into()];
    assert!(plan(&chain(0, true), chain(100, true), TableId(200), &both).unwrap().changes.is_empty());
}
