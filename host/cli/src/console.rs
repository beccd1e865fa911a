//! Shares standard error among messages, the log and the progress bar.

use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressStyle};
use tidemill_core::Error;
use tidemill_runtime::job::Control;
use tidemill_server::observe::text::plain;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

/// The log target for a command's own messages, which are shown at every log level.
const MESSAGES: &str = "messages";
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object a line
    Json,
}

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

pub fn is_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}

pub fn say(message: &str) {
    if is_json() {
        return tracing::info!(target: MESSAGES, "{message}");
    }
    // Ignore a failed write, since there is nowhere to report it.
    drop(AboveBar.write_all(format!("{}\n", plain(message)).as_bytes()));
}

pub fn say_error(error: &Error) {
    if is_json() { tracing::error!(target: MESSAGES, "{error}") } else { say(&format!("error: {error}")) }
}

struct AboveBar;

impl Write for AboveBar {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start_logging(format: LogFormat) {
    FORMAT.get_or_init(|| format);
    // A mistyped level is parsed as a module's name, and must not silence all other modules.
    let asked = std::env::var("TIDEMILL_LOG").unwrap_or_default();
    // Quieten these libraries: their retries and failures are already logged as outages and dead letters.
    let filter = EnvFilter::new(format!("info,object_store=warn,apache_avro=off,{asked},{MESSAGES}=info"));
    let log = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| AboveBar).log_internal_errors(false);
    // Text logs show only the message. The other fields repeat parts of it for programs.
    let message = debug_fn(|out, field, value| match field.name() {
        "message" => write!(out, "{}", plain(&format!("{value:?}")).replace('\n', "\\n")),
        _ => Ok(()),
    });
    let log = match format {
        LogFormat::Text => log.with_ansi(io::stderr().is_terminal()).fmt_fields(message).boxed(),
        LogFormat::Json => log.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(log.with_filter(filter)).with(tidemill_server::warnings::layer()).init();
}

/// Shows a job's progress on a terminal, until it is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn show(control: Control) -> Self {
        const REFRESH: Duration = Duration::from_millis(100);
        if is_json() {
            return Self(ProgressBar::hidden());
        }
        let start = control.progress();
        let template = match start.bytes_total {
            Some(_) => "{bar:30} {percent:>3}%  {msg}  {eta} left",
            None => "{spinner} {msg}  {elapsed}",
        };
        let style = ProgressStyle::with_template(template).expect("the templates are fixed, and valid");
        let bar = BARS.add(
            ProgressBar::new(start.bytes_total.unwrap_or(u64::MAX)).with_style(style).with_position(start.bytes_done),
        );
        bar.reset_eta();
        // A second bar, never drawn, smooths the rate of records.
        let shown = bar.clone();
        let records = ProgressBar::hidden();
        std::thread::spawn(move || {
            while !shown.is_hidden() && !shown.is_finished() {
                let now = control.progress();
                let read = now.totals.since(now.resumed_at).read;
                records.set_position(read);
                shown.set_message(format!("{} records, {}/s", HumanCount(read), HumanCount(records.per_sec() as u64)));
                shown.set_position(now.bytes_done);
                shown.tick();
                std::thread::sleep(REFRESH);
            }
        });
        Self(bar)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
