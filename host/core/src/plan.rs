//! The parts of a job's plan that name no operator code: its sources, its sinks, and how operators read them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::connector::Source;
use crate::record::KeyPlan;
use crate::time::Timestamp;

/// The output that is read by the operator's own name.
pub const MAIN_OUTPUT: &str = "main";
/// The output whose records become dead letters if nothing reads it.
pub const LATE_OUTPUT: &str = "late";

/// Among the settings, marks a checkpoint that holds only a share of its job.
pub const TASK_SETTING: &str = "task";

/// Among a plan's settings if one of its caps is below the usual. It is no reason to redo a finished job.
pub const LIMITS_SETTING: &str = "limits";

/// The settings that are given for how records are read or written. They hold no secret.
pub type FormatSettings = BTreeMap<&'static str, String>;

#[derive(Clone)]
pub struct SourcePlan {
    pub name: String,
    pub source: Arc<dyn Source>,
    /// With none, records are stamped with the wall clock.
    pub time: Option<TimePlan>,
    pub preload: bool,
    /// Whether a value that is not JSON is a dead letter.
    pub is_json: bool,
    /// Whether to go on when input has gone from under a saved position.
    pub skip_lost: bool,
    /// Whether it is an earlier stage's output, which brings watermarks of its own.
    pub is_shuffle: bool,
    pub format: FormatSettings,
}

impl SourcePlan {
    pub fn new(name: &str, source: Arc<dyn Source>, time: Option<TimePlan>) -> Self {
        let format = FormatSettings::new();
        Self {
            name: name.into(),
            source,
            time,
            preload: false,
            is_json: true,
            skip_lost: false,
            is_shuffle: false,
            format,
        }
    }

    /// That of a partition from which this is the greatest time read.
    pub fn watermark(&self, greatest_time: Timestamp) -> Timestamp {
        let time = self.time.as_ref().filter(|time| !self.preload && !time.is_unordered());
        time.map_or(Timestamp::NONE, |time| greatest_time.minus(time.max_delay))
    }
}

#[derive(Clone, Debug)]
pub struct TimePlan {
    /// With none, a record has its message's own time.
    pub field: Option<String>,
    /// A strftime pattern.
    pub format: Option<String>,
    pub zone: jiff::tz::TimeZone,
    pub unit: Option<TimeUnit>,
    pub max_delay: Duration,
    pub idle_after: Duration,
    pub max_ahead: Duration,
    /// Whether the watermark follows the wall clock while all input is idle.
    pub follows_clock: bool,
}

impl TimePlan {
    /// The `max_delay` with which no record is late, and no window closes before the input ends.
    pub const DELAY_ALL: Duration = Duration::MAX;

    pub const IDLE_AFTER: Duration = Duration::from_secs(60);

    /// As checkpoints keep it.
    pub fn settings(&self) -> serde_json::Value {
        let zone = jiff::fmt::temporal::DateTimePrinter::new().time_zone_to_string(&self.zone).ok();
        json!([self.field, self.format, zone, self.unit, self.max_delay, self.max_ahead])
    }

    /// The reverse of `settings`.
    pub fn from_settings(settings: &serde_json::Value) -> Option<Self> {
        let (field, format, zone, unit, max_delay, max_ahead): (_, _, String, _, _, _) =
            Deserialize::deserialize(settings).ok()?;
        let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(zone).ok()?;
        Some(Self { field, format, zone, unit, max_delay, max_ahead, ..Self::new(None) })
    }

    pub fn is_unordered(&self) -> bool {
        self.max_delay == Self::DELAY_ALL
    }

    pub fn new(field: Option<&str>) -> Self {
        Self {
            field: field.map(Into::into),
            format: None,
            zone: jiff::tz::TimeZone::UTC,
            unit: None,
            max_delay: Duration::ZERO,
            idle_after: Self::IDLE_AFTER,
            follows_clock: false,
            max_ahead: Duration::from_secs(24 * 60 * 60),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimeUnit {
    #[serde(rename = "s", alias = "seconds")]
    Seconds,
    #[serde(rename = "ms", alias = "milliseconds")]
    Milliseconds,
    #[serde(rename = "us", alias = "microseconds")]
    Microseconds,
    #[serde(rename = "ns", alias = "nanoseconds")]
    Nanoseconds,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputPlan {
    /// A source, an operator, or `operator.output`.
    pub from: String,
    /// All of an operator's inputs have one, or none has.
    pub key: Option<KeyPlan>,
}

impl InputPlan {
    pub fn producer(&self) -> &str {
        producer_of(&self.from)
    }
}

/// The source or operator that an entry of `inputs` names.
pub fn producer_of(input: &str) -> &str {
    input.split_once('.').map_or(input, |(producer, _)| producer)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    #[default]
    Arrival,
    EventTime,
}

#[derive(Clone, Debug)]
pub struct SinkPlan {
    pub name: String,
    pub inputs: Vec<String>,
    /// Where it writes, as the pipeline file spells it. A checkpoint's offset holds for this only.
    pub target: String,
    pub delivery: Delivery,
    /// Whether it takes only JSON values.
    pub is_json: bool,
    /// If it leads to a later stage, the key that decides each record's task there.
    pub shuffle_key: Option<KeyPlan>,
    pub format: FormatSettings,
}

impl SinkPlan {
    pub fn new(name: &str, inputs: Vec<String>, target: &str, delivery: Delivery) -> Self {
        Self {
            name: name.into(),
            inputs,
            target: target.into(),
            delivery,
            is_json: true,
            shuffle_key: None,
            format: FormatSettings::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Delivery {
    #[default]
    ExactlyOnce,
    AtLeastOnce,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorPolicy {
    #[default]
    DeadLetter,
    Stop,
}
