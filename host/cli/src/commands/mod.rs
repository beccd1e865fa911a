//! One module for each command: its arguments, and what it does.

mod build;
mod check;
mod dead_letters;
mod drop_slots;
mod erase;
mod explain;
mod inspect;
mod new;
mod rehearse;
mod run;
mod sandboxed;
mod savepoint;
mod sql;
mod state;
mod status;
pub mod summary;
mod swap;
mod target;
mod watch;

use std::path::PathBuf;

pub use build::Build;
pub use check::Check;
pub use dead_letters::DeadLettersCommand;
pub use drop_slots::DropSlots;
pub use explain::Explain;
pub use inspect::Inspect;
pub use new::New;
pub use rehearse::Rehearse;
pub use run::Run;
pub use savepoint::{Savepoint, Stop};
pub use sql::Sql;
pub use state::StateCommand;
pub use status::Status;
pub use swap::Swap;
use tidemill_core::Result;
use tidemill_core::limits::{MEMORY_BYTES_MIN, WORKERS_MAX};
use tidemill_pipeline::{Pipeline, parse_size};

#[derive(clap::Args)]
pub struct PipelineArgument {
    /// The pipeline file
    #[arg(default_value = "pipeline.toml")]
    pipeline: PathBuf,
}

impl PipelineArgument {
    fn read(&self) -> Result<Pipeline> {
        Pipeline::read(&self.pipeline)
    }
}

#[derive(clap::Args)]
struct WorkersArgument {
    /// Threads that run operators; it may differ from run to run [default: the cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=WORKERS_MAX as i64))]
    workers: Option<u16>,
}

impl WorkersArgument {
    fn count(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).min(WORKERS_MAX);
        self.workers.map_or_else(cores, usize::from)
    }
}

#[derive(clap::Args)]
pub struct MemoryArgument {
    /// Memory for state, timers, input and output; each operator instance has its own limit besides
    #[arg(long = "memory", value_name = "SIZE", default_value = "512MiB", value_parser = parse_memory)]
    bytes: usize,
}

fn parse_memory(text: &str) -> Result<usize, String> {
    let too_little = || format!("give at least {}MiB, as in `--memory 512MiB`", MEMORY_BYTES_MIN >> 20);
    parse_size(text).ok().filter(|&bytes| bytes >= MEMORY_BYTES_MIN).ok_or_else(too_little)
}

#[derive(clap::Args)]
struct DropStateArgument {
    /// Let an upgrade discard this state or timer, or all of an operator's; may be repeated
    #[arg(long = "drop-state", value_name = "OPERATOR[.NAME]")]
    names: Vec<String>,
}

#[derive(clap::Args)]
struct TrialArgument {
    /// How long a change is tried before it is committed. It fails on a record that the old configuration would have passed
    #[arg(long = "trial", value_name = "DURATION", default_value = "1s", value_parser = tidemill_pipeline::parse_span)]
    length: std::time::Duration,
}
