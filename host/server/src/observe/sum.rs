//! Adds up the statuses of a cluster's stages and tasks, so that they read as one job's.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use tidemill_dataflow::step::Totals;
use tidemill_runtime::metrics::HOLDERS_MAX;

use super::Observer;
use super::status::{Finding, Kind, OperatorStatus, Point, SinkStatus, SourceStatus, Status};

/// Adds `parts` to `whole`. Counts are summed; for watermarks, shares and checkpoints, the worst is kept.
pub fn statuses(mut whole: Status, parts: impl IntoIterator<Item = Status>) -> Status {
    for (index, part) in parts.into_iter().enumerate() {
        let Totals { read, written, late, dead } = &mut whole.totals;
        *read += part.totals.read;
        *written += part.totals.written;
        *late += part.totals.late;
        *dead += part.totals.dead;
        whole.watermark = if index == 0 { part.watermark } else { whole.watermark.min(part.watermark) };
        whole.uptime_seconds = whole.uptime_seconds.max(part.uptime_seconds);
        whole.checkpoint_interval_seconds = whole.checkpoint_interval_seconds.max(part.checkpoint_interval_seconds);
        whole.disk_free_bytes = whole.disk_free_bytes.into_iter().chain(part.disk_free_bytes).min();
        whole.checkpoint = whole.checkpoint.into_iter().chain(part.checkpoint).min_by_key(|last| last.report.taken_at);
        merge(&mut whole.sources, part.sources, |source| &source.name, add_source);
        merge(&mut whole.operators, part.operators, |operator| &operator.name, add_operator);
        merge(&mut whole.sinks, part.sinks, |sink| &sink.name, add_sink);
        merge(
            &mut whole.outages,
            part.outages,
            |outage| &outage.place,
            |all, one| all.seconds = all.seconds.max(one.seconds),
        );
        whole.trial = whole.trial.or(part.trial);
        whole.findings.extend(part.findings);
    }
    whole
}

/// Merges similar findings into one, since a problem in one task usually affects many.
pub fn merge_similar_findings(status: &Status) -> Vec<Finding> {
    let mut alike = IndexMap::<_, Vec<_>>::new();
    for found in &status.findings {
        let outage = status.outages.iter().position(|outage| found.message.contains(&outage.place));
        let warning = (found.kind == Kind::Warning).then_some(&found.message);
        alike.entry((found.kind, &found.part, &found.name, outage, warning)).or_default().push(found);
    }
    let merged = alike.into_values().map(|all| match all.len() - 1 {
        0 => all[0].clone(),
        more => Finding { message: format!("{} (and {more} more like it)", all[0].message), ..all[0].clone() },
    });
    merged.collect()
}

fn merge<T>(all: &mut Vec<T>, more: Vec<T>, name: fn(&T) -> &String, add: fn(&mut T, T)) {
    for part in more {
        match all.iter_mut().find(|known| name(known) == name(&part)) {
            Some(known) => add(known, part),
            None => all.push(part),
        }
    }
}

fn add_source(all: &mut SourceStatus, one: SourceStatus) {
    // If a topic has fewer partitions than there are tasks, some tasks read none of it.
    if one.partitions == 0 {
        return;
    }
    if all.partitions == 0 {
        *all = one;
        return;
    }
    all.read += one.read;
    all.late += one.late;
    all.dead += one.dead;
    all.rate += one.rate;
    all.partitions += one.partitions;
    all.lag = all.lag.zip(one.lag).map(|(a, b)| a + b);
    all.watermark = all.watermark.min(one.watermark);
    all.holding.extend(one.holding);
    all.holding.sort_by_key(|holder| holder.watermark);
    all.holding.truncate(HOLDERS_MAX);
}

fn add_operator(all: &mut OperatorStatus, one: OperatorStatus) {
    if all.module != one.module {
        all.module = "mixed".into();
    }
    all.records += one.records;
    all.emitted += one.emitted;
    all.late += one.late;
    all.dead += one.dead;
    all.rate += one.rate;
    all.timers += one.timers;
    all.timers_fired += one.timers_fired;
    all.state_entries += one.state_entries;
    all.state_bytes += one.state_bytes;
    all.busy = all.busy.max(one.busy);
    all.cache_hit_rate = all.cache_hit_rate.into_iter().chain(one.cache_hit_rate).reduce(f64::min);
    for (name, count) in one.counters {
        let total = all.counters.entry(name).or_default();
        *total = total.wrapping_add(count);
    }
    merge(
        &mut all.states,
        one.states,
        |state| &state.name,
        |all, one| {
            all.entries += one.entries;
            all.bytes += one.bytes;
            all.is_estimate |= one.is_estimate;
        },
    );
}

fn add_sink(all: &mut SinkStatus, one: SinkStatus) {
    all.written += one.written;
    all.dead += one.dead;
    all.rate += one.rate;
    all.busy = all.busy.max(one.busy);
    merge(&mut all.inputs, one.inputs, |input| input, |_, _| {});
}

/// Sums the observers' chart points. Each adds one a second, so the points are aligned from the newest back.
pub fn points(observers: &[Arc<Observer>]) -> Vec<Point> {
    let mut by_age = BTreeMap::<usize, Point>::new();
    for (age, one) in observers.iter().flat_map(|observer| observer.points().into_iter().rev().enumerate()) {
        let add = |all: &mut Point| {
            all.read_rate += one.read_rate;
            all.written_rate += one.written_rate;
            all.lag_records = all.lag_records.into_iter().chain(one.lag_records).reduce(|a, b| a + b);
            all.checkpoint_seconds = all.checkpoint_seconds.into_iter().chain(one.checkpoint_seconds).reduce(f64::max);
            all.state_bytes += one.state_bytes;
        };
        by_age.entry(age).and_modify(add).or_insert(one.clone());
    }
    by_age.into_values().rev().collect()
}

/// Removes the shuffles' sources and sinks, which are not part of the user's pipeline.
pub fn without_shuffles(mut status: Status) -> Status {
    if status.sources.iter().any(|source| source.is_shuffle) {
        status.sources = Vec::new();
        status.totals.read = 0;
        status.totals.late = 0;
    }
    status.sinks.retain(|sink| !sink.is_shuffle);
    status
}
