//! A job's status as Prometheus metrics. Users' alerts rely on these names.

use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};
use tidemill_dataflow::metrics::Activity;
use tidemill_runtime::metrics::Phase;

use self::Type::{Counter, Gauge};
use crate::observe::Observer;
use crate::observe::status::{Kind, LagUnit, OperatorStatus, TaskPhase};
use crate::running::Running;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

enum Type {
    Counter,
    Gauge,
}

/// A metric's type, name, help and values. The name lacks the `tidemill_` prefix and a counter's `_total`.
struct Family(Type, &'static str, &'static str, Vec<(Labels, f64)>);

impl From<Family> for MetricFamily {
    fn from(Family(kind, name, help, values): Family) -> Self {
        let metric = |(labels, value): (Labels, f64)| {
            let mut metric = Metric::from_label(pairs(&labels).collect());
            if let Counter = kind {
                let mut counter = proto::Counter::default();
                counter.set_value(value);
                metric.set_counter(counter);
            } else {
                let mut gauge = proto::Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
            }
            metric
        };
        let (field_type, suffix) =
            if let Counter = kind { (MetricType::COUNTER, "_total") } else { (MetricType::GAUGE, "") };
        let mut family = Self::default();
        family.set_name(format!("tidemill_{name}{suffix}"));
        family.set_help(help.into());
        family.set_field_type(field_type);
        family.set_metric(values.into_iter().map(metric).collect());
        family
    }
}

fn pairs(labels: &[(&'static str, String)]) -> impl Iterator<Item = LabelPair> {
    labels.iter().map(|(name, value)| {
        let mut pair = LabelPair::default();
        pair.set_name((*name).into());
        pair.set_value(value.clone());
        pair
    })
}

fn add_labels(families: &mut [MetricFamily], labels: &[(&'static str, String)]) {
    for metric in families.iter_mut().flat_map(MetricFamily::mut_metric) {
        let all = metric.take_label().into_iter().chain(pairs(labels)).collect();
        metric.set_label(all);
    }
}

/// One value for each of `parts` that has one.
fn each<T>(parts: &[(Labels, T)], value: impl Fn(&T) -> Option<f64>) -> Vec<(Labels, f64)> {
    parts.iter().filter_map(|(labels, part)| Some((labels.clone(), value(part)?))).collect()
}

fn count(count: u64) -> Option<f64> {
    Some(count as f64)
}

fn seconds(millis: Option<i64>) -> Option<f64> {
    millis.map(|millis| millis as f64 / 1e3)
}

/// Renders all metrics. A cluster's host labels each value with its task and stage, since tasks come and go.
pub fn render(running: &dyn Running) -> String {
    let status = running.status();
    let all = running.observers().into_iter().map(|observer| {
        let mut histograms = observer.control.metrics.durations.collect();
        add_labels(&mut histograms, &[("pipeline", status.job.clone())]);
        let mut families: Vec<_> = families(&observer).into_iter().map(MetricFamily::from).chain(histograms).collect();
        add_labels(&mut families, &observer.labels);
        families
    });
    let merged = all.reduce(|mut merged, more| {
        merged.iter_mut().zip(more).for_each(|(family, mut more)| family.mut_metric().append(more.mut_metric()));
        merged
    });
    let tasks = TaskPhase::ON_A_HOST.iter().filter(|_| !status.hosts.is_empty()).map(|phase| {
        (vec![("phase", phase.to_string())], status.tasks.iter().filter(|task| task.phase == *phase).count() as f64)
    });
    let tasks = Family(Gauge, "tasks", "This host's tasks", tasks.collect());
    let known = merged.into_iter().flatten().chain([tasks.into()]).filter(|family| !family.get_metric().is_empty());
    TextEncoder::new().encode_to_string(&known.collect::<Vec<_>>()).expect("each family has a name and a value")
}

fn families(observer: &Observer) -> Vec<Family> {
    let status = observer.status();
    let reading = observer.control.metrics.read(false);
    let label = |key, name: &String| vec![(key, name.clone())];
    let with = |labels: &Labels, key, value: &String| [labels.clone(), label(key, value)].concat();
    let sources: Vec<_> = status.sources.iter().map(|source| (label("source", &source.name), source)).collect();
    let labels_of = |operator: &OperatorStatus| {
        let labels = label("operator", &operator.name);
        operator.query.as_ref().map(|query| with(&labels, "query", query)).unwrap_or(labels)
    };
    let operators: Vec<_> = status.operators.iter().map(|operator| (labels_of(operator), operator)).collect();
    let sinks: Vec<_> = status.sinks.iter().enumerate().map(|part| (label("sink", &part.1.name), part)).collect();
    let mut states = Vec::new();
    let mut counters = Vec::new();
    let mut modules = Vec::new();
    for (labels, operator) in &operators {
        states.extend(operator.states.iter().map(|state| (with(labels, "state", &state.name), state)));
        counters.extend(operator.counters.iter().map(|(name, count)| (with(labels, "counter", name), *count as f64)));
        modules.push((with(labels, "module", &operator.module), 1.0));
    }
    let findings = Kind::ALL.map(|kind| {
        (label("kind", &kind.name()), status.findings.iter().filter(|finding| finding.kind == kind).count() as f64)
    });
    let job = |value: Option<f64>| value.map(|value| (label("pipeline", &status.job), value)).into_iter().collect();
    let last = status.checkpoint.as_ref();
    let busy = |activity| Some((reading.stepping.spent(activity) + reading.committing.spent(activity)).as_secs_f64());
    let lookups = |operator: &OperatorStatus| reading.sample.as_ref()?.operator_counts(&operator.name);
    let lag = |unit| each(&sources, |source| count(source.lag.filter(|_| source.lag_unit == unit)?));

    #[rustfmt::skip]
    let families = [
        Family(Gauge, "running", "1 once the job has started and until it stops", job(count((status.phase == Phase::Running).into()))),
        Family(Gauge, "findings", "Problems that `tidemill status` names", findings.into()),
        Family(Gauge, "watermark_seconds", "The job's watermark since the epoch", job(seconds(status.watermark))),
        Family(Gauge, "disk_free_bytes", "Room on the disk that holds the state", job(status.disk_free_bytes.and_then(count))),
        Family(Counter, "checkpoints", "Checkpoints committed", job(count(reading.checkpoints_taken))),
        Family(Gauge, "checkpoint_age_seconds", "Since the last checkpoint was taken", job(last.map(|last| last.age_seconds))),
        Family(Gauge, "checkpoint_duration_seconds", "How long the last checkpoint took", job(last.and_then(|last| last.report.duration_seconds))),
        Family(Gauge, "checkpoint_running_seconds", "How long the present checkpoint has taken", job(Some(reading.checkpoint_running.unwrap_or_default().as_secs_f64()))),
        Family(Gauge, "checkpoint_bytes", "The size of the last checkpoint", job(last.and_then(|last| count(last.report.bytes)))),
        Family(Gauge, "checkpoint_uploaded_bytes", "What was new in the last checkpoint", job(last.and_then(|last| count(last.report.uploaded_bytes?)))),
        Family(Counter, "source_records", "Records read", each(&sources, |source| count(source.read))),
        Family(Counter, "source_late_records", "Records read below the watermark", each(&sources, |source| count(source.late))),
        Family(Counter, "source_dead_letters", "Records that could not be read", each(&sources, |source| count(source.dead))),
        Family(Gauge, "source_lag_records", "Offsets of a topic still to be read", lag(LagUnit::Records)),
        Family(Gauge, "source_lag_bytes", "Bytes of files or of WAL still to be read", lag(LagUnit::Bytes)),
        Family(Gauge, "source_retained_bytes", "WAL that the source's replication slot holds back", each(&sources, |source| count(source.retained_bytes?))),
        Family(Gauge, "source_watermark_seconds", "The source's watermark since the epoch", each(&sources, |source| seconds(source.watermark))),
        Family(Gauge, "operator_info", "The module that the operator runs", modules),
        Family(Counter, "operator_records", "Records taken", each(&operators, |operator| count(operator.records))),
        Family(Counter, "operator_emitted_records", "Records emitted", each(&operators, |operator| count(operator.emitted))),
        Family(Counter, "operator_late_records", "Records taken below the watermark", each(&operators, |operator| count(operator.late))),
        Family(Counter, "operator_dead_letters", "Records and timers that failed", each(&operators, |operator| count(operator.dead))),
        Family(Counter, "operator_busy_seconds", "Time that the job spent in the operator", each(&operators, |operator| busy(Activity::operator(&operator.name)))),
        Family(Counter, "operator_timers_fired", "Timers fired and held records delivered", each(&operators, |operator| count(operator.timers_fired))),
        Family(Gauge, "operator_timers", "Timers set and records held", each(&operators, |operator| count(operator.timers))),
        Family(Counter, "operator_cache_lookups", "Keys looked up", each(&operators, |operator| count(lookups(operator)?.lookups))),
        Family(Counter, "operator_cache_misses", "Keys looked for on the disk", each(&operators, |operator| count(lookups(operator)?.misses))),
        Family(Counter, "operator_counter", "The operator's own counters", counters),
        Family(Gauge, "state_entries", "Stored values and elements", each(&states, |state| count(state.entries))),
        Family(Gauge, "state_bytes", "Stored keys and values before compression", each(&states, |state| count(state.bytes))),
        Family(Counter, "sink_records", "Records staged or written", each(&sinks, |(_, sink)| count(sink.written))),
        Family(Counter, "sink_dead_letters", "Records that the sink could not take", each(&sinks, |(_, sink)| count(sink.dead))),
        Family(Counter, "sink_busy_seconds", "Time spent writing to the sink", each(&sinks, |(index, _)| busy(Activity::Sink(*index)))),
    ];
    families.into()
}
