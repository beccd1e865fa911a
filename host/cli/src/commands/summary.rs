//! Writes the summary of what a job did and where its output is.

use std::time::Duration;

use indicatif::HumanCount;
use tidemill_core::declaration::Ttl;
use tidemill_core::plan::TimePlan;
use tidemill_core::time::Timestamp;
use tidemill_dataflow::graph::Plan;
use tidemill_dataflow::step::Totals;
use tidemill_pipeline::Pipeline;
use tidemill_runtime::job::{Control, Ending, Upgraded};
use tidemill_runtime::metrics::Holds;
use tidemill_server::observe::text::counts;

/// The widest possible gap between two records' times.
const DELAY_MAX: Duration = Duration::from_hours(10_000 * 366 * 24);

/// The summary at the end of a run. No `ending` means that the job failed, so only committed work counts.
pub fn closing(pipeline: &Pipeline, plan: &Plan, ending: Option<&Ending>, control: &Control, took: Duration) -> String {
    let progress = control.progress();
    let (what, next) = match ending {
        Some(Ending::Finished) => ("finished", None),
        Some(Ending::Idle) => ("read all that was there", Some("run it again to go on")),
        Some(Ending::Stopped) => ("stopped", Some("run it again to go on")),
        None => ("failed", None),
    };
    let this_run = progress.committed.since(progress.resumed_at);
    let mut lines = vec![format!("`{}` {what} after {:.2} s: {}", plan.name, took.as_secs_f64(), counts(this_run))];
    if this_run != progress.committed {
        lines.push(format!("with earlier runs: {}", counts(progress.committed)));
    }
    lines.extend(places(pipeline, plan, progress.committed));
    // A checkpoint in format 1 may hold an infinite delay here.
    if let Some(needed) = progress.needed_delay.filter(|needed| *needed < DELAY_MAX).map(written) {
        lines.push(format!("some records were late; `max_delay = \"{needed}\"` would have kept them all"));
    }
    if ending == Some(&Ending::Idle) {
        lines.extend(watermark(plan, progress.watermark, &control.metrics.read(false).holds));
    }
    lines.extend(next.map(String::from));
    lines.join("\n  ")
}

/// Says up to where windows are closed, and what keeps later ones open.
fn watermark(plan: &Plan, watermark: Timestamp, holds: &Holds) -> Option<String> {
    let standing = match watermark {
        Timestamp::NONE => "there is no watermark yet, so all windows stay open".into(),
        time => format!("the watermark is {time}, so windows that end later stay open"),
    };
    let Some(holder) = holds.holders.first() else {
        return holds.is_stalled.then(|| format!("{standing}; all input is idle, so the next record moves it"));
    };
    let source = &plan.sources[holder.source];
    let cause = match source.time.as_ref().is_some_and(TimePlan::is_unordered) {
        true => "it has `max_delay = \"all\"`, so only a run without `--until-idle` closes windows".into(),
        false => holder.cause.to_string(),
    };
    Some(format!("{standing}; {} of source `{}` holds it: {cause}", holder.locator, source.name))
}

pub fn already_finished(pipeline: &Pipeline, plan: &Plan, totals: Totals) -> String {
    let mut lines = vec![format!("`{}` has already finished: {}", plan.name, counts(totals))];
    lines.extend(places(pipeline, plan, totals));
    lines.push("`--fresh` runs it again from the start".into());
    lines.join("\n  ")
}

pub fn upgraded(upgraded: &Upgraded) -> String {
    let mut lines = upgraded.changes.clone();
    if upgraded.migrated_values > 0 {
        lines.push(format!("stored values passed through `migrate`: {}", HumanCount(upgraded.migrated_values)));
    }
    lines.extend(upgraded.savepoint.as_ref().map(|place| format!("savepoint of the old version: {place}")));
    lines.join("\n  ")
}

pub fn ttl(ttl: Option<Ttl>) -> String {
    ttl.map_or("none".into(), |ttl| {
        let refreshed = if ttl.refresh_on_read { ", renewed by reads" } else { "" };
        format!("{} of {}{refreshed}", humantime::format_duration(ttl.span()), ttl.clock)
    })
}

fn places(pipeline: &Pipeline, plan: &Plan, totals: Totals) -> Vec<String> {
    let sinks = plan.sinks.iter().map(|sink| format!("{}: {}", sink.name, pipeline.show(&sink.target)));
    sinks.chain((totals.dead > 0).then(|| format!("dead letters: {}", pipeline.show(&plan.dead_letters)))).collect()
}

/// Formats a duration as a pipeline file would, rounded up to a unit that is small relative to it.
fn written(span: Duration) -> String {
    let millis = span.as_millis();
    let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000)];
    let fits = |(_, unit): &(&str, u128)| millis >= unit * 10 || (millis > 0 && millis.is_multiple_of(*unit));
    let (name, unit) = units.into_iter().find(fits).unwrap_or(("ms", 1));
    format!("{}{name}", millis.div_ceil(unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_is_rounded_up_never_down() {
        for (millis, text) in [(1, "1ms"), (1500, "1500ms"), (2000, "2s"), (10_001, "11s"), (578_000_000, "161h")] {
            assert_eq!(written(Duration::from_millis(millis)), text);
        }
    }
}
