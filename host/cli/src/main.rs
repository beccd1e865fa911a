//! The `tidemill` command. Data goes to standard output, and all else to standard error.

mod allocator;
mod embedded;

mod commands;
mod console;

mod scaffold;

mod toolchains;

use std::ffi::OsString;
use std::io::Write;

use clap::{CommandFactory, Parser, Subcommand};
use tidemill_connectors::print_failure;
use tidemill_core::{Error, Result};

use crate::console::LogFormat;

const EXAMPLES: &str = "Examples:
  tidemill sql \"SELECT shop, count(*) FROM 'orders.csv' GROUP BY shop\"
  tidemill new hello --lang python    Write a project
  tidemill run --build                Build its operator, and run the job
  tidemill run --listen 8080          Run with a dashboard and metrics
  tidemill status --watch             See what a running job is doing
  tidemill build && tidemill swap     Upgrade it, keeping its state";

/// A stateful stream processor that runs SQL and sandboxed WebAssembly operators, exactly once.
#[derive(Parser)]
#[command(name = "tidemill", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How the log and messages on standard error are written
    #[arg(long, global = true, default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
    /// Where jobs keep their checkpoints and other files [default: .tidemill, beside the pipeline file]
    #[arg(long, global = true, env = "TIDEMILL_DATA_DIR", value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    data_dir: Option<OsString>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a SQL query on files, with no pipeline file
    Sql(commands::Sql),
    /// Write a project that builds, runs and tests as it stands
    New(commands::New),
    /// Run each operator's `build` command
    #[command(after_help = "Examples:\n  tidemill build\n  tidemill build jobs/fraud.toml")]
    Build(commands::Build),
    /// Validate a pipeline file, its queries and its modules, and list their columns and state
    #[command(after_help = "Examples:\n  tidemill check\n  tidemill check jobs/fraud.toml")]
    Check(commands::Check),
    /// Show the parts that a query runs as, with their keys and state
    Explain(commands::Explain),
    /// Run a pipeline, or resume it from its last checkpoint
    #[command(
        after_help = "Examples:\n  tidemill run --build\n  tidemill run --memory 2GiB --listen 8080\n  tidemill run --cluster\n  tidemill run --from-savepoint s3://bucket/before-upgrade"
    )]
    Run(commands::Run),
    /// Show a job's rates, lag, watermarks and state, and what is wrong with it
    #[command(after_help = "Examples:\n  tidemill status --watch\n  tidemill status --json | jq .findings")]
    Status(commands::Status),
    /// Copy a running or stopped job, whole, to a place of its own
    #[command(
        after_help = "Examples:\n  tidemill savepoint --to backups/monday\n  tidemill savepoint --to s3://bucket/monday\n  tidemill savepoint --list"
    )]
    Savepoint(commands::Savepoint),
    /// Have a running job, or this host of a cluster, take a checkpoint and stop
    #[command(after_help = "Examples:\n  tidemill stop\n  tidemill stop --savepoint backups/final")]
    Stop(commands::Stop),
    /// Switch a running job to the modules and config that its pipeline file now has
    #[command(after_help = "Examples:\n  tidemill build && tidemill swap\n  tidemill swap --drop-state velocity.seen")]
    Swap(commands::Swap),
    /// Run a savepoint's operators and the file's on the same input, and show what differs
    #[command(after_help = "Example:\n  tidemill rehearse --from-savepoint backups/monday")]
    Rehearse(commands::Rehearse),
    /// Look into, export or repair the state of a job or a savepoint
    #[command(
        subcommand,
        after_help = "Examples:\n  tidemill state list\n  tidemill state get pipeline.toml card-7\n  tidemill state export backups/monday\n  tidemill state erase pipeline.toml customer-42"
    )]
    State(commands::StateCommand),
    /// List the records that a job has failed, or give them back to it
    #[command(
        subcommand,
        after_help = "Examples:\n  tidemill dead-letters list\n  tidemill swap && tidemill dead-letters replay\n  tidemill dead-letters replay --from corrected.jsonl"
    )]
    DeadLetters(commands::DeadLettersCommand),
    /// Remove the replication slots and publications of a stopped job's Postgres sources, which then cannot resume
    #[command(after_help = "Examples:\n  tidemill drop-slots\n  tidemill drop-slots --source orders")]
    DropSlots(commands::DropSlots),
    /// Show a module's interface version, hash, imports and declared state
    Inspect(commands::Inspect),
    /// Print the pipeline file's JSON Schema, for editors
    #[command(after_help = "Example:\n  tidemill schema > pipeline.schema.json")]
    Schema,
    /// Print a shell's completions
    #[command(
        after_help = "Example:\n  tidemill completions bash > ~/.local/share/bash-completion/completions/tidemill"
    )]
    Completions { shell: clap_complete::Shell },
}

fn main() {
    allocator::return_memory_promptly();
    allocator::use_small_pages();
    let cli = Cli::parse();
    console::start_logging(cli.log_format);
    // A template often sets a variable to nothing when it means to leave it out.
    let data_folder = cli.data_dir.filter(|folder| !folder.is_empty());
    let placed = data_folder.map_or(Ok(()), |folder| tidemill_pipeline::set_data_folder(folder.as_ref()));
    let outcome = placed.and_then(|()| match cli.command {
        Command::Sql(sql) => sql.execute(),
        Command::New(new) => new.execute(),
        Command::Build(build) => build.execute(),
        Command::Check(check) => check.execute(),
        Command::Explain(explain) => explain.execute(),
        Command::Run(run) => run.execute(),
        Command::Status(status) => status.execute(),
        Command::Savepoint(savepoint) => savepoint.execute(),
        Command::Stop(stop) => stop.execute(),
        Command::Swap(swap) => swap.execute(),
        Command::Rehearse(rehearse) => rehearse.execute(),
        Command::State(state) => state.execute(),
        Command::DeadLetters(dead_letters) => dead_letters.execute(),
        Command::DropSlots(drop_slots) => drop_slots.execute(),
        Command::Inspect(inspect) => inspect.execute(),
        Command::Schema => print(tidemill_pipeline::json_schema().as_bytes()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tidemill", &mut script);
            print(&script)
        }
    });
    let code = match outcome.and_then(|()| std::io::stdout().flush().map_err(print_failure)) {
        Ok(()) | Err(Error::SinkClosed) => 0,
        Err(error) => {
            console::say_error(&error);
            if matches!(error, Error::Pipeline(_)) { 2 } else { 1 }
        }
    };
    // RocksDB's and librdkafka's threads may still run, and would crash if their libraries were torn down.
    signal_hook::low_level::exit(code)
}

fn print(bytes: &[u8]) -> Result<()> {
    std::io::stdout().write_all(bytes).map_err(print_failure)
}
