//! Tests that an invalid plan is refused with a message that names the problem.

use tidemill_core::Error;
use tidemill_dataflow::graph::Graph;
use tidemill_dataflow::operator::OperatorPlan;

use crate::rig::{counter, lines, operator, plan, sink, source};

fn wire(operators: Vec<OperatorPlan>, sink_input: &str) -> Result<Graph, Error> {
    Graph::new(plan(vec![source("in", &lines(["{}"]))], operators, vec![sink("out", &[sink_input])]))
}

fn counters(wiring: &[(&str, &[&str])]) -> Vec<OperatorPlan> {
    wiring.iter().map(|(name, inputs)| operator(name, inputs, counter())).collect()
}

#[track_caller]
fn assert_refused(operators: Vec<OperatorPlan>, sink_input: &str, words: &str) {
    let Err(Error::Pipeline(message)) = wire(operators, sink_input) else { panic!("it was not refused") };
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_cycle_is_named_without_the_operators_that_only_follow_it() {
    let operators = counters(&[("a", &["c"]), ("b", &["in", "c"]), ("c", &["b"])]);
    assert_refused(operators, "a", "the inputs of `b`, `c` form a cycle");
    assert_refused(counters(&[("a", &["a.late"])]), "a", "the inputs of `a` form a cycle");
}

#[test]
fn an_unknown_input_or_output_is_named_with_those_that_exist() {
    assert_refused(
        counters(&[("a", &["inn"])]),
        "a",
        "operators.a.inputs: `inn` is not a source or an operator; there are `in`, `a`",
    );
    assert_refused(
        counters(&[("a", &["in"])]),
        "a.late",
        "sinks.out.inputs: operator `a` has no output `late`; it has `main`",
    );
}

#[test]
fn state_needs_a_key() {
    let mut operators = counters(&[("a", &["in"])]);
    operators[0].inputs[0].key = None;
    assert_refused(operators, "a", "keeps `state-0` per key, but there is no key");
}

#[test]
fn operators_run_after_their_inputs_and_then_by_name() {
    let graph = wire(counters(&[("d", &["in"]), ("a", &["c"]), ("c", &["in"]), ("b", &["in"])]), "a").unwrap();
    assert_eq!(graph.operators.iter().map(|node| &node.plan.name).collect::<Vec<_>>(), ["b", "c", "a", "d"]);
}
