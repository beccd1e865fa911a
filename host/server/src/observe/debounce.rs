//! Debounces findings, so that one that comes and goes is not logged as new each time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::status::{Finding, Kind};
use super::text;

type Subject = (Kind, String, String);

/// The active findings, each with the time when it was last seen.
#[derive(Default)]
pub struct AlertDebouncer(BTreeMap<Subject, (Finding, Instant)>);

pub struct AlertChanges {
    begun: Vec<Finding>,
    ended: Vec<Subject>,
}

fn subject(finding: &Finding) -> Subject {
    (finding.kind, finding.part.clone(), finding.name.clone())
}

/// How long a finding must be absent to count as over.
fn linger(kind: Kind) -> Duration {
    Duration::from_secs(match kind {
        Kind::Outage | Kind::Trial | Kind::Warning | Kind::QuietInput => 0,
        Kind::Bottleneck | Kind::HeldWatermark => 3,
        Kind::HotKey | Kind::SlowCheckpoints | Kind::FailingRecords => 15,
        Kind::GrowingState => 60,
    })
}

impl AlertDebouncer {
    pub fn update(&mut self, mut found: Vec<Finding>, now: Instant) -> AlertChanges {
        // Outages, warnings and trials are logged where they happen.
        found.retain(|finding| {
            !matches!(finding.kind, Kind::Outage | Kind::Warning | Kind::Trial)
                && self.0.insert(subject(finding), (finding.clone(), now)).is_none()
        });
        let ended = self.0.extract_if(.., |_, (finding, seen)| now - *seen > linger(finding.kind));
        AlertChanges { begun: found, ended: ended.map(|(subject, _)| subject).collect() }
    }

    pub fn add_lingering(&self, found: &mut Vec<Finding>) {
        let subjects: Vec<_> = found.iter().map(subject).collect();
        found.extend(
            self.0.iter().filter(|(subject, _)| !subjects.contains(subject)).map(|(_, (finding, _))| finding.clone()),
        );
    }
}

impl AlertChanges {
    /// Logs each change, with `prefix` before it.
    pub fn log(self, prefix: &str) {
        for Finding { kind, part, name, message } in self.begun {
            tracing::warn!(finding = kind.name(), part, name, "{prefix}{message}");
        }
        for (kind, part, name) in self.ended {
            tracing::info!("{prefix}{part} `{name}`: no longer {}", text::condition(kind));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_begins_once_and_ends_only_after_a_while_without_it() {
        let mut debouncer = AlertDebouncer::default();
        let start = Instant::now();
        let hot = Finding { kind: Kind::HotKey, part: "operator".into(), name: "op".into(), message: String::new() };
        for (second, is_found, expected) in
            [(0, true, (1, 0)), (5, false, (0, 0)), (9, true, (0, 0)), (24, false, (0, 0)), (25, false, (0, 1))]
        {
            let changes = debouncer
                .update(is_found.then(|| hot.clone()).into_iter().collect(), start + Duration::from_secs(second));
            assert_eq!((changes.begun.len(), changes.ended.len()), expected, "at {second} s");
        }
    }
}
