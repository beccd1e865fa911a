//! Formats a job's status as tables for a terminal.

use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table};
use indicatif::{HumanCount, HumanDuration};
use tidemill_core::time::Timestamp;
use tidemill_dataflow::step::Totals;
use tidemill_runtime::metrics::Phase;

use super::status::{Kind, LagUnit, Status, Version};

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share.min(1.0) * 100.0)
}

/// The words that follow "no longer" in the log when a finding ends.
pub fn condition(kind: Kind) -> &'static str {
    match kind {
        Kind::Outage => "waiting for a service",
        Kind::Bottleneck => "the bottleneck",
        Kind::HeldWatermark => "holding the watermark back",
        Kind::HotKey => "taken up by one key",
        Kind::GrowingState => "growing steadily",
        Kind::SlowCheckpoints => "slow to take checkpoints",
        Kind::FailingRecords => "failing most records",
        Kind::QuietInput => "wholly quiet",
        Kind::Trial => "on trial",
        Kind::Warning => "warned of",
    }
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Option<String> {
    let mut table = Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    (!table.is_empty()).then(|| table.trim_fmt())
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn task_table(status: &Status) -> Option<String> {
    let count = |count: Option<u64>| count.map_or("-".into(), |count| HumanCount(count).to_string());
    let rows = status.tasks.iter().map(|task| {
        let versions = task.versions.iter().map(|(operator, Version { module, states })| {
            let states: String = states.iter().map(|(name, version)| format!(" {name}:v{version}")).collect();
            format!("{operator} {module}{states}")
        });
        [
            task.task.to_string(),
            task.host.clone().unwrap_or("-".into()),
            task.phase.to_string(),
            count(Some(task.read)),
            count(task.lag),
            count(task.repartition_lag),
            versions.collect::<Vec<_>>().join("\n"),
        ]
    });
    table(["TASK", "HOST", "PHASE", "READ", "LAG", "INBOUND", "VERSION"], rows)
}

fn host_table(status: &Status) -> Option<String> {
    let rows = status.hosts.iter().map(|host| {
        let own = status.tasks.iter().filter(|task| task.host.as_ref() == Some(&host.name)).count();
        let ready = host.standby_for.as_ref().map(|ready| ready.len().to_string());
        [host.name.clone(), own.to_string(), host.workers.to_string(), ready.unwrap_or("-".into())]
    });
    table(["HOST", "TASKS", "WORKERS", "STANDBY FOR"], rows)
}

pub fn render(status: &Status) -> String {
    let count = |count| HumanCount(count).to_string();
    let rate = |rate: f64| format!("{}/s", HumanCount(rate.round() as u64));
    let or_dash = |text: Option<String>| text.unwrap_or("-".into());
    let time = |time: Option<i64>| or_dash(time.map(|time| Timestamp(time).to_string()));
    let phase = match status.phase {
        Phase::Starting if status.trial.is_some() => "is starting, and tries what has changed first".into(),
        Phase::Starting => "is starting".into(),
        Phase::Running if !status.tasks.is_empty() => {
            format!("runs as a cluster of {}", counted(status.hosts.len(), "host"))
        }
        Phase::Stopped if !status.tasks.is_empty() => "is a cluster with no host running".into(),
        Phase::Running => format!(
            "has run for {} with `--workers {}`",
            HumanDuration(std::time::Duration::from_secs_f64(status.uptime_seconds)),
            status.workers
        ),
        Phase::Stopped => "is not running here".into(),
        Phase::Finished => "has finished".into(),
    };
    let mut head =
        format!("`{}` {phase}: {}\nwatermark: {}", status.job, counts(status.totals), time(status.watermark));
    if let Some(last) = &status.checkpoint {
        let took = last.report.duration_seconds.map_or(String::new(), |took| format!(", took {:.0} ms", took * 1e3));
        head += &format!(
            "\ncheckpoint {}: {:.1} s ago{took}, {}",
            last.report.id,
            last.age_seconds,
            ByteSize(last.report.bytes)
        );
    }
    for source in &status.sources {
        if let Some(bytes) = source.retained_bytes {
            head += &format!("\nsource {}: its slot holds back {} of WAL", source.name, ByteSize(bytes));
        }
    }
    let sources = status.sources.iter().map(|source| {
        let lag = source
            .lag
            .map(|lag| if source.lag_unit == LagUnit::Bytes { ByteSize(lag).to_string() } else { count(lag) });
        [
            source.name.clone(),
            count(source.read),
            rate(source.rate),
            or_dash(lag),
            count(source.late),
            count(source.dead),
            time(source.watermark),
        ]
    });
    let operators = status.operators.iter().map(|operator| {
        let about = if operator.states.iter().any(|state| state.is_estimate) { "~" } else { "" };
        [
            operator.name.clone(),
            rate(operator.rate),
            percent(operator.busy),
            count(operator.late),
            count(operator.dead),
            format!("{about}{}", count(operator.state_entries)),
            format!("{about}{}", ByteSize(operator.state_bytes)),
            count(operator.timers),
            or_dash(operator.cache_hit_rate.map(percent)),
            operator.module.clone(),
        ]
    });
    let sinks = status
        .sinks
        .iter()
        .map(|sink| [sink.name.clone(), count(sink.written), rate(sink.rate), percent(sink.busy), count(sink.dead)]);
    let problems =
        status.tasks.iter().filter_map(|task| Some(format!("! task {}: {}", task.task, task.problem.as_ref()?)));
    let findings: Vec<_> =
        problems.chain(status.findings.iter().map(|finding| format!("! {}", finding.message))).collect();
    if matches!(status.phase, Phase::Stopped | Phase::Finished) {
        let modules = status.operators.iter().map(|operator| [operator.name.clone(), operator.module.clone()]);
        let versions = task_table(status).or_else(|| table(["OPERATOR", "MODULE"], modules));
        return plain(&[Some(head), versions].into_iter().flatten().collect::<Vec<_>>().join("\n\n"));
    }
    let parts = [
        Some(head),
        task_table(status),
        host_table(status),
        table(["SOURCE", "READ", "RATE", "LAG", "LATE", "DEAD", "WATERMARK"], sources),
        table(["OPERATOR", "RATE", "BUSY", "LATE", "DEAD", "ENTRIES", "STATE", "TIMERS", "HITS", "MODULE"], operators),
        table(["SINK", "WRITTEN", "RATE", "BUSY", "DEAD"], sinks),
        Some(findings.join("\n"))
            .filter(|_| !findings.is_empty())
            .or((status.phase == Phase::Running).then(|| "no problems found".into())),
    ];
    plain(&parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
}

/// Escapes terminal control codes, since messages may quote users' data.
pub fn plain(text: &str) -> String {
    let spell = |c: char| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(spell).collect()
}

pub fn counts(totals: Totals) -> String {
    let [read, written, late, dead] = [totals.read, totals.written, totals.late, totals.dead].map(HumanCount);
    format!("{read} in, {written} out, {late} late, {dead} dead")
}
