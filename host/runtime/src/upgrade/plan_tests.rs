use tidemill_core::declaration::{StateKind, TimerDeclaration, Ttl};
use tidemill_core::plan::InputPlan;
use tidemill_core::record::KeyPlan;

use super::*;

/// An operator `op` with the state `s` and the timer `t`, in tables from `first`.
fn operator(first: u32) -> OperatorRecord {
    let ttl = Some(Ttl { millis: 5, clock: Clock::EventTime, refresh_on_read: false });
    let name = "s".into();
    let kind = StateKind::Value;
    let encoding = "json".into();
    let declared = StateDeclaration { name, kind, version: 2, encoding, key_encoding: None, ttl };
    OperatorRecord {
        name: "op".into(),
        module: "old".into(),
        config: "{}".into(),
        inputs: vec![InputPlan { from: "in".into(), key: Some(KeyPlan::Single("k".into())) }],
        order: Order::Arrival,
        states: vec![StateRecord { table: TableId(first), declared }],
        timers: vec![TimerDeclaration { name: "t".into(), clock: Clock::EventTime }],
        timer_tables: PerClock { event: TableId(first + 1), processing: TableId(first + 2) },
        counters: BTreeMap::new(),
        has_succeeded: true,
        arrivals: 0,
        next_element: 0,
        largest_value: 0,
        query: None,
        layout: None,
        element_names: BTreeMap::new(),
        is_updating: false,
        key_columns: Vec::new(),
    }
}

type Edit = fn(&mut OperatorRecord);

/// Describes the passes and then the tables that the operator ends up with, or else the refusal.
fn outcome(edit: Edit, drops: &[&str]) -> String {
    let mut new = operator(10);
    edit(&mut new);
    let drops: Vec<_> = drops.iter().map(ToString::to_string).collect();
    let upgrade = match plan(&[operator(0)], vec![new], TableId(20), &drops) {
        Ok(upgrade) => upgrade,
        Err(refusal) => return refusal.to_string(),
    };
    let passes = upgrade.passes.iter().map(|pass| match &pass.rule {
        Rule::Migrate { .. } => "migrate ".to_string(),
        Rule::Forbid { .. } | Rule::MustBeEmpty { .. } => "forbid ".into(),
        Rule::Timers { dropped, .. } => format!("timers-{} ", dropped.len()),
    });
    let record = &upgrade.operators[0].record;
    let tables: Vec<_> =
        record.states.iter().map(|state| state.table).chain([record.timer_tables.event]).map(|t| t.0).collect();
    format!("{}{tables:?}", passes.collect::<String>())
}

#[test]
fn state_is_kept_migrated_or_guarded() {
    let cases: [(Edit, &[&str], &str); 12] = [
        (|_| {}, &[], "[0, 1]"),
        (|_| {}, &["op", "op.s"], "[0, 1]"),
        (|new| new.module = "new".into(), &[], "migrate [10, 1]"),
        (|new| new.config = "[]".into(), &[], "migrate [10, 1]"),
        (|new| new.states[0].declared.ttl = None, &[], "[0, 1]"),
        (|new| new.states.clear(), &[], "forbid [1]"),
        (|new| new.states.clear(), &["op.s"], "[1]"),
        (|new| new.timers.clear(), &[], "timers-0 [0, 11]"),
        (|new| new.timers.clear(), &["op.t"], "timers-1 [0, 11]"),
        (|new| new.states[0].declared.kind = StateKind::List, &["op.s"], "[10, 1]"),
        (|new| new.order = Order::EventTime, &["op"], "[10, 11]"),
        (|new| new.name = "renamed".into(), &[], "forbid timers-0 [10, 11]"),
    ];
    for (number, (edit, drops, expected)) in cases.into_iter().enumerate() {
        assert_eq!(outcome(edit, drops), expected, "case {number}");
    }
}

#[test]
fn changes_that_would_misread_state_are_refused() {
    let cases: [(Edit, &str); 7] = [
        (|new| new.states[0].declared.version = 1, "lower version 1"),
        (|new| new.states[0].declared.kind = StateKind::Map, "makes it a map"),
        (|new| new.states[0].declared.ttl.as_mut().unwrap().clock = Clock::ProcessingTime, "TTL on event time"),
        (|new| new.timers[0].clock = Clock::ProcessingTime, "timer `op.t` is on event time"),
        (|new| new.inputs[0].key = Some(KeyPlan::Composite(vec!["k".into()])), "the `key` of operator `op`"),
        (|new| new.inputs[0] = InputPlan { from: "other".into(), key: None }, "the `key` of operator `op`"),
        (|new| new.order = Order::EventTime, "the `order` of operator `op`"),
    ];
    for (edit, words) in cases {
        let refusal = outcome(edit, &[]);
        assert!(refusal.contains(words) && refusal.contains("--drop-state"), "{refusal}");
    }
}
