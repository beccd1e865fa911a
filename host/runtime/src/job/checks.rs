//! Looks for signs that a job's configuration is wrong, and words the errors and warnings for them.

use tidemill_core::connector::Outages;
use tidemill_core::error::{Error, Result};
use tidemill_core::plan::{ErrorPolicy, InputPlan};
use tidemill_core::record::DeadLetter;
use tidemill_core::time::Timestamp;
use tidemill_dataflow::graph::Plan;
use tidemill_dataflow::step::Dataflow;

/// Whether the job is part of a cluster's task. A task sees only a share of the input, so a few failures there say
/// nothing about the configuration.
pub(super) fn is_task(dataflow: &Dataflow) -> bool {
    dataflow.graph.plan.share.is_some()
}

/// Warns of a field that looks misspelt, before there have been enough records to stop the job for it.
pub(super) fn warn_of_fields(dataflow: &Dataflow, outages: &Outages) {
    let suspicion = dataflow.check_fields(|_, expectation| expectation.is_suspect()).err();
    outages.set_warning("fields", suspicion.map(|suspicion| suspicion.to_string()));
}

/// Checks the expected fields before the last windows close. Skips operators that read another operator, since
/// their records may be yet to come.
pub(super) fn before_last_windows(dataflow: &Dataflow) -> Result<()> {
    let sources = &dataflow.graph.plan.sources;
    let is_source = |input: &InputPlan| sources.iter().any(|source| source.name == input.from);
    dataflow.check_fields(|node, _| node.plan.inputs.iter().all(is_source))
}

/// Runs once all input is processed. Fails if that input shows the configuration to be wrong.
pub(super) fn at_end_of_input(dataflow: &Dataflow) -> Result<()> {
    if is_task(dataflow) {
        return Ok(());
    }
    dataflow.check()?;
    dataflow.check_fields(|_, _| dataflow.clocks.reached == Timestamp::END)
}

/// The error of a job that its error policy stops at this record.
pub(super) fn stopped_by_policy(plan: &Plan, letter: &DeadLetter) -> Error {
    let (what, way_out) = match plan.policy {
        ErrorPolicy::Stop => {
            ("failed, and the policy is to stop".into(), "set `policy = \"dead-letter\"` under [errors]")
        }
        ErrorPolicy::DeadLetter => (
            format!("failed {} records in a row, so its configuration or its input looks wrong", plan.caps.failures),
            "raise `failures` under [limits] to go on past them",
        ),
    };
    Error::Refused(format!(
        "{} {what}; everything before this one is committed. Fix the cause and run again, or {way_out}.\n  {letter}",
        letter.stage
    ))
}

/// The error of a start whose changed pipeline fails its trial.
pub(super) fn start_failed_trial(failure: &str) -> Error {
    Error::Refused(format!(
        "the changed pipeline failed its trial, so nothing is committed:\n  {failure}\n  fix the pipeline file or put \
         it back, and run again; `--trial 0s` takes the change as it is"
    ))
}
