//! Observing a job: status, diagnoses, the log, metrics and the dashboard's routes.

mod findings;
mod status;
mod web;

use std::time::Duration;

use tidemill_e2e::*;

/// Polls the status until it meets the condition, and returns it.
#[track_caller]
fn status_when(job: &Job, process: &mut Process, what: &str, mut is_so: impl FnMut(&Value) -> bool) -> Value {
    let mut status = Value::Null;
    process.wait_for(what, || {
        std::thread::sleep(Duration::from_millis(100));
        status = job.tidemill(&["status", "--json"]).rows().pop().unwrap_or_default();
        status["phase"] == "running" && is_so(&status)
    });
    status
}
