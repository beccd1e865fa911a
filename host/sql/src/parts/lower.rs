//! Walks a plan from its result to its scans. On the way down it works out which columns each part must send, and on
//! the way back up it builds the parts.

use std::collections::BTreeSet;

use jiff::tz::TimeZone;
use sqlparser::tokenizer::Span;
use tidemill_core::declaration::{Declared, Ttl};
use tidemill_core::plan::MAIN_OUTPUT;

use super::build::{self, Built, Setting};
use super::describe::{self, Description, Words};
use super::guest::{Frame, PartGuest, ScanPart, Stateful as StatefulGuest};
use super::prune::prune;
use super::{PartInput, PlannedPart, names};
use crate::exec::END_OF_INPUT;
use crate::exec::codec::RowCodec;
use crate::exec::context::{Declarations, Shapes, Timers};
use crate::exec::emitter::{Emitter, Target};
use crate::exec::keys::KeyCodec;
use crate::exec::result::{JsonFormat, ResultWriter};
use crate::exec::scan::Scan;
use crate::expression::{ColumnId, Expr, Row};
use crate::mistake::{Mistake, Planned};
use crate::operators::aggregate::EMITTED;
use crate::plan::columns::{Columns, digest};
use crate::plan::{Branch, Input, Operation, Origin, Relation, Stateful, Step};
use crate::table::{Role, Table};
use crate::value::Type;

const PARTS_MAX: usize = 128;

pub struct Options<'a> {
    pub name: &'a str,
    pub columns: &'a Columns,
    pub tables: &'a [Table],
    pub zone: &'a TimeZone,
    /// Goes into every layout, since the zone changes what times and dates mean.
    pub zone_name: &'a str,
    pub ttl: Option<Ttl>,
    pub mini_batch_millis: Option<i64>,
    pub is_final: bool,
    /// The names of the streams that the last part has, apart from `late`.
    pub outputs: &'a [String],
    pub result: &'a [(String, ColumnId)],
    pub result_key: Option<&'a [ColumnId]>,
}

/// The part that takes a relation's rows.
struct Consumer {
    target: Target,
    needed: BTreeSet<ColumnId>,
    /// Says what it makes of a row. A row can be taken back only while this stays the same.
    identity: String,
    /// Whether it needs only the rows that remain at the end of input, and not before then.
    can_wait: bool,
    /// Whether an aggregate with no GROUP BY comes later, and must give its row even if it gets none.
    wants_seeds: bool,
}

/// A part that has been built.
struct Producer {
    index: usize,
    is_updating: bool,
    /// Whether it may take back a row that it never sent, as a changelog from outside the job may.
    is_unchecked: bool,
    /// The lineage of its steps.
    steps: String,
}

/// Returns the parts, each after those that it reads, and a digest of how the result's rows are made.
pub fn lower(relation: Relation, options: &Options<'_>) -> Planned<(Vec<PlannedPart>, String)> {
    let Options { name, columns, result, result_key, .. } = *options;
    let mut declared = Declared { query: Some(name.into()), ..Declared::default() };
    let writer = ResultWriter::declare(options.outputs, relation.is_updating(), &mut declared);
    let is_one_part = matches!(relation.branches[..], [Branch { origin: Origin::Scan { .. }, .. }]);
    let format = JsonFormat::new(result.iter().map(|(name, column)| (&**name, *column)), columns);
    let key = result_key.map(|key| KeyCodec::for_result(key, columns));
    let named = result.iter().map(|(name, column)| format!("{name:?} {}", columns[*column].lineage));
    let consumer = Consumer {
        target: Target::Result { key, format, writer: is_one_part.then(|| writer.clone()) },
        needed: result.iter().map(|(_, column)| *column).collect(),
        identity: named.collect::<Vec<_>>().join(", "),
        can_wait: options.is_final,
        wants_seeds: false,
    };
    let mut lowering = Lowering { options, parts: Vec::new() };
    let producers = lowering.relation(relation, &consumer)?;
    let mut parts = lowering.parts;
    if is_one_part {
        parts[0].declared.outputs = declared.outputs;
        parts[0].declared.writes_json = true;
    } else {
        // Nested values and remembered rows are copied from state, which `state import` can fill with any bytes.
        let remembers = |part: &PlannedPart| part.declared.states.iter().any(|state| state.name == EMITTED);
        declared.writes_json =
            !parts.iter().any(remembers) && !result.iter().any(|(_, column)| columns[*column].kind.is_nested());
        parts.push(PlannedPart {
            name: String::new(),
            inputs: producers.iter().map(|producer| PartInput::Part(producer.index)).collect(),
            is_keyed: false,
            declared,
            guest: PartGuest::Output(writer),
            description: Description { title: "write the result".into(), ..Description::default() },
            fingerprint: String::new(),
        });
    }
    names::assign(name, &mut parts);
    let steps: Vec<_> = producers.iter().map(|producer| &producer.steps).collect();
    Ok((parts, digest(&format!("{} {steps:?}", consumer.identity))))
}

struct Lowering<'a> {
    options: &'a Options<'a>,
    parts: Vec<PlannedPart>,
}

impl<'a> Lowering<'a> {
    fn names(&self) -> Words<'a> {
        Words { columns: self.options.columns, by_lineage: false }
    }

    fn lineages(&self) -> Words<'a> {
        Words { by_lineage: true, ..self.names() }
    }

    fn declared(&self) -> Declared {
        Declared { query: Some(self.options.name.into()), outputs: vec![MAIN_OUTPUT.into()], ..Declared::default() }
    }

    fn json_format(&self, ids: impl IntoIterator<Item = ColumnId>) -> JsonFormat {
        let columns = self.options.columns;
        JsonFormat::new(ids.into_iter().map(|id| (&*columns[id].name, id)), columns)
    }

    fn relation(&mut self, relation: Relation, consumer: &Consumer) -> Planned<Vec<Producer>> {
        relation.branches.into_iter().map(|branch| self.branch(branch, consumer)).collect()
    }

    fn branch(&mut self, Branch { origin, steps, .. }: Branch, consumer: &Consumer) -> Planned<Producer> {
        let mut needed = consumer.needed.clone();
        let steps = prune(steps, &mut needed);
        let mut step_lineage = self.lineages().steps(&steps).join("; ");
        if let Origin::Scan { table, .. } = origin {
            step_lineage += &self.derivation_of_changes(&self.options.tables[table], &needed);
        }
        let is_unchecked = matches!(origin, Origin::Scan { table, .. } if self.options.tables[table].is_unchecked());
        let step_words = self.names().steps(&steps);
        let (mut part, is_updating) = match origin {
            Origin::Scan { table, label } => {
                self.scan(&self.options.tables[table], &label, steps, &needed, consumer)?
            }
            Origin::Stateful(stateful) => self.stateful(*stateful, steps, &needed, consumer)?,
        };
        part.description.steps = step_words;
        self.parts.push(part);
        if self.parts.len() >= PARTS_MAX {
            let why = "the query is too large: the limit is 128 parts, which are its uses of tables and its joins, \
                       aggregates and OVER windows; split it into several operators";
            return Err(Mistake::at(Span::empty(), why));
        }
        Ok(Producer { index: self.parts.len() - 1, is_updating, is_unchecked, steps: step_lineage })
    }

    /// For a changelog, what else decides the rows that a scan takes back: how they were made, and how they are rounded.
    fn derivation_of_changes(&self, table: &Table, needed: &BTreeSet<ColumnId>) -> String {
        let columns = needed.iter().map(|&column| &self.options.columns[column]).filter(|_| table.is_changelog);
        let rounded = columns.filter(|column| matches!(column.kind, Type::Decimal { .. }));
        let rounded: BTreeSet<_> = rounded.map(|column| format!(" {} {}", column.lineage, column.kind)).collect();
        rounded.into_iter().chain(table.derivation.clone()).collect()
    }

    fn scan(
        &self,
        table: &Table,
        label: &str,
        steps: Vec<Step>,
        needed: &BTreeSet<ColumnId>,
        consumer: &Consumer,
    ) -> Planned<(PlannedPart, bool)> {
        let Options { columns, zone, .. } = *self.options;
        let wanted: Vec<_> = needed.iter().copied().collect();
        let mut fields = wanted.iter().flat_map(|&column| &columns[column].field);
        let is_clock = |role| matches!(role, Role::RecordTime | Role::ProcessingTime);
        if table.is_changelog {
            refuse_clock(reads_clock(&steps) || fields.any(|field| field.is_declared && is_clock(field.role)))?;
        }
        let scan = Scan::new(table, &wanted, columns, zone);
        let mut declared = Declared { expected: scan.expected(table), ..self.declared() };
        scan.select(&mut declared);
        let emitter = Emitter::new(steps, consumer.target.clone(), table.is_changelog, None);
        let title = if wanted.is_empty() { "read rows".into() } else { format!("read {}", self.names().list(&wanted)) };
        let part = PlannedPart {
            name: format!("read-{label}"),
            inputs: vec![PartInput::Stream(table.stream.clone())],
            is_keyed: false,
            declared,
            guest: PartGuest::Scan(Box::new(ScanPart {
                scan,
                emitter,
                row: Row::new(columns.len()),
                sends_seeds: consumer.wants_seeds,
            })),
            description: Description { title, ..Description::default() },
            fingerprint: table.stream.clone(),
        };
        Ok((part, table.is_changelog))
    }

    /// The columns that an input's rows must have. They are sorted by lineage, so that the query's order does not matter.
    fn columns_of(&self, input: &Input, operation: &Operation, needed: &BTreeSet<ColumnId>) -> Vec<ColumnId> {
        let columns = self.options.columns;
        let passed = if build::passes_rows(operation) { needed.iter().copied().collect() } else { input.key.clone() };
        let mut wanted: Vec<_> = build::columns_read(operation).into_iter().chain(passed).collect();
        wanted.retain(|&column| {
            column == ColumnId::NOW && !matches!(operation, Operation::Join(_))
                || input.relation.provides(column, columns)
        });
        wanted.sort_by_key(|&column| (&columns[column].lineage, column));
        wanted.dedup();
        wanted
    }

    fn stateful(
        &mut self,
        Stateful { label, inputs, operation }: Stateful,
        steps: Vec<Step>,
        needed: &BTreeSet<ColumnId>,
        consumer: &Consumer,
    ) -> Planned<(PlannedPart, bool)> {
        let Options { columns, ttl, zone_name, .. } = *self.options;
        let key = inputs[0].key.clone();
        let can_wait = consumer.can_wait && build::can_wait(&operation);
        let mut layout = format!("{} in {zone_name}", self.lineages().operation(&operation));
        let has_one_row = key.is_empty() && matches!(&operation, Operation::Aggregate(calls) if !calls.is_empty());
        let takes_seeds = has_one_row && self.options.is_final;
        let mut fingerprint = String::new();
        let mut setting = Setting {
            needed,
            stored: Vec::new(),
            can_retract: Vec::new(),
            is_input_unchecked: false,
            final_at: None,
            feeds_result: matches!(consumer.target, Target::Result { .. }),
            ttl: None,
            mini_batch_millis: self.options.mini_batch_millis,
        };
        let mut part_inputs = Vec::new();
        let mut formats = Vec::new();
        let mut key_columns = Vec::new();
        for (side, input) in inputs.into_iter().enumerate() {
            let sent = self.columns_of(&input, &operation, needed);
            let codec = RowCodec::new(&sent, columns);
            let identity = format!("{label} by [{}] of [{}]", columns.lineages(&input.key), columns.lineages(&sent));
            layout += &identity[label.len()..];
            let deadline = build::deadline(&operation, side);
            let target = Target::Operator { key: KeyCodec::new(&input.key, columns), codec: codec.clone(), deadline };
            let needed = sent.iter().chain(&input.key).copied().collect();
            let producers = self.relation(
                input.relation,
                &Consumer { target, needed, identity, can_wait, wants_seeds: takes_seeds || consumer.wants_seeds },
            )?;
            for Producer { index, is_updating, steps, .. } in &producers {
                fingerprint += &format!("({} {steps})", self.parts[*index].fingerprint);
                // With other steps, a row could be taken back that was never added.
                layout.extend(is_updating.then(|| format!(" changed by [{steps}]")));
                part_inputs.push(PartInput::Part(*index));
                key_columns.push(input.key.iter().map(|&column| columns.key_name(column)).collect());
                formats.push((side, codec.clone(), self.json_format(codec.columns())));
            }
            setting.can_retract.push(producers.iter().any(|producer| producer.is_updating));
            setting.is_input_unchecked |= producers.iter().any(|producer| producer.is_unchecked);
            setting.stored.push(codec);
        }
        setting.final_at = match operation {
            Operation::Collect(_) => Some(final_time(PARTS_MAX)),
            _ => can_wait.then(|| final_time(self.parts.len())),
        };
        let (state, can_grow) = describe::state_of(&operation, key.is_empty(), &setting.can_retract);
        setting.ttl = ttl.filter(|_| can_grow);
        let mut declarations =
            Declarations { columns, declared: self.declared(), timers: Timers::default(), shapes: Shapes::default() };
        let Built { operator, is_updating, remembers } = build::build(&operation, setting, &mut declarations);
        let Declarations { mut declared, timers, shapes, .. } = declarations;
        fingerprint = digest(&format!("{layout} {fingerprint}"));
        if is_updating && !remembers {
            let condition = if let Operation::Join(join) = &operation { join.condition.as_ref() } else { None };
            refuse_clock(
                reads_clock(&steps) || condition.iter().flat_map(|it| Expr::columns(it)).any(|it| it == ColumnId::NOW),
            )?;
            layout += &format!(" to {} after {:?}", consumer.identity, self.lineages().steps(&steps));
        }
        declared.layout = Some(digest(&layout));
        declared.is_updating = is_updating;
        declared.key_columns = key_columns;

        let shown = self.json_format(needed.iter().copied());
        let frame = Frame {
            inputs: formats,
            key_codec: KeyCodec::new(&key, columns),
            timers,
            emitter: Emitter::new(steps, consumer.target.clone(), is_updating, Some(shown)),
            row: Row::new(columns.len()),
            buffer: Vec::new(),
            takes_seeds,
            sends_seeds: consumer.wants_seeds,
            has_ttl: ttl.is_some(),
            shapes,
        };
        let expiry = ttl
            .filter(|_| can_grow)
            .map(|ttl| format!(", for {} of {}", crate::plan::windows::Length::Millis(ttl.millis as i64), ttl.clock));
        let description = Description {
            title: self.names().operation(&operation),
            key: Some(if key.is_empty() {
                "none, so one worker takes all rows".into()
            } else {
                self.names().list(&key)
            }),
            is_unbounded: can_grow && expiry.is_none(),
            state: Some(format!("{state}{}", expiry.unwrap_or_default())),
            steps: Vec::new(),
        };
        let guest = PartGuest::Stateful(Box::new(StatefulGuest { operator, frame }));
        Ok((
            PlannedPart { name: label, inputs: part_inputs, is_keyed: true, declared, guest, description, fingerprint },
            is_updating,
        ))
    }
}

/// When a part emits its final rows: after the timers of all windows, and after the last page of each earlier part.
fn final_time(index: usize) -> i64 {
    END_OF_INPUT + END_OF_INPUT / 2 + ((index as i64) << 40)
}

fn reads_clock(steps: &[Step]) -> bool {
    steps.iter().flat_map(Step::inputs).any(|column| column == ColumnId::NOW)
}

fn refuse_clock(is_read: bool) -> Planned<()> {
    let why = "the query reads the current time, or a record's own time, for rows that can be taken back, and would get \
               another value then; read it before the aggregate, the join or the Top-N, or use a column of the rows";
    if is_read { Err(Mistake::at(Span::empty(), why)) } else { Ok(()) }
}
