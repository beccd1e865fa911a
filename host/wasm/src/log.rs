//! Passes an operator's messages and prints to the host's log, as plain text at a bounded rate.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidemill_core::error::excerpt;
use tracing::Level;

use crate::secrets::Secrets;

const LINES_PER_SECOND_MAX: u32 = 100;
pub const LINE_BYTES_MAX: usize = 2 << 10;

/// Shared by all of an operator's instances.
pub struct GuestLog {
    operator: String,
    secrets: Secrets,
    /// When the current one-second window began, and the number of lines in it.
    window: Mutex<(Instant, u32)>,
}

impl GuestLog {
    pub fn new(operator: String, secrets: Secrets) -> Self {
        Self { operator, secrets, window: Mutex::new((Instant::now(), 0)) }
    }

    pub fn write(&self, level: Level, message: &[u8]) {
        if level > tracing::level_filters::LevelFilter::current() || !self.admit() {
            return;
        }
        // Quoting keeps a guest from forging lines, or sending codes to a terminal.
        let message = self.secrets.hide(excerpt(message, 2 * LINE_BYTES_MAX));
        let operator = &self.operator;
        let text = excerpt(message.as_bytes(), LINE_BYTES_MAX);
        match level {
            Level::ERROR => tracing::error!(target: "operator", operator, text, "{operator}: {text:?}"),
            Level::WARN => tracing::warn!(target: "operator", operator, text, "{operator}: {text:?}"),
            Level::INFO => tracing::info!(target: "operator", operator, text, "{operator}: {text:?}"),
            Level::DEBUG => tracing::debug!(target: "operator", operator, text, "{operator}: {text:?}"),
            Level::TRACE => tracing::trace!(target: "operator", operator, text, "{operator}: {text:?}"),
        }
    }

    fn admit(&self) -> bool {
        let mut window = self.window.lock();
        if window.0.elapsed() >= Duration::from_secs(1) {
            *window = (Instant::now(), 0);
        }
        window.1 = window.1.saturating_add(1);
        if window.1 == LINES_PER_SECOND_MAX + 1 {
            tracing::warn!("`{}` logs over {LINES_PER_SECOND_MAX} lines a second; the rest are dropped", self.operator);
        }
        window.1 <= LINES_PER_SECOND_MAX
    }
}
