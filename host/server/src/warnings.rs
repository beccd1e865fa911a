//! Remembers recent warnings from the log, so that the status can show them too.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidemill_core::connector::Outages;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

/// How long a one-off warning stays among the findings.
const SHOWN_FOR: Duration = Duration::from_secs(10 * 60);
const SHOWN_MAX: usize = 10;

static RECENT: Mutex<VecDeque<(Instant, String)>> = Mutex::new(VecDeque::new());

/// The recent warnings, oldest first.
pub fn recent() -> Vec<String> {
    RECENT.lock().iter().filter(|(at, _)| at.elapsed() < SHOWN_FOR).map(|(_, message)| message.clone()).collect()
}

/// A tracing layer that records warnings, whatever the log level is.
pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    Recorder.with_filter(filter_fn(is_wanted).with_max_level_hint(Level::WARN))
}

/// Skips outages and diagnoses, which are already findings while they last, and operators' own log lines.
fn is_wanted(line: &Metadata<'_>) -> bool {
    let is_own = line.target().starts_with("tidemill") && line.target() != Outages::LOG_TARGET;
    *line.level() == Level::WARN && is_own && line.fields().field("finding").is_none()
}

struct Recorder;

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut Self);
    }
}

impl Visit for Recorder {
    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        if field.name() != "message" {
            return;
        }
        let message = format!("{value:?}");
        let mut recent = RECENT.lock();
        recent.retain(|(_, earlier)| *earlier != message);
        if recent.len() == SHOWN_MAX {
            recent.pop_front();
        }
        recent.push_back((Instant::now(), message));
    }
}
