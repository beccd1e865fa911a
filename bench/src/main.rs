//! The command line of the tool that writes the benchmark's input and checks its output.

mod check;
mod generate;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use check::summary::{self, Totals};

const USAGE: &str = "\
usage: tidemill-bench generate persons|auctions|bids|keys COUNT FILE...
       tidemill-bench check JOB INPUT_FOLDER... -- OUTPUT_FILE...
       tidemill-bench summarise [--totals KEY_COLUMN COUNT_COLUMN] OUTPUT_FILE...";

fn main() -> ExitCode {
    match run(&std::env::args_os().skip(1).collect::<Vec<_>>()) {
        Some(Ok(())) => ExitCode::SUCCESS,
        Some(Err(error)) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
        None => {
            eprintln!("{USAGE}");
            ExitCode::from(2)
        }
    }
}

/// None if the arguments do not fit [`USAGE`].
fn run(args: &[OsString]) -> Option<Result<(), String>> {
    let paths = |args: &[OsString]| args.iter().map(PathBuf::from).collect::<Vec<_>>();
    match args {
        [command, kind, count, files @ ..] if command == "generate" && !files.is_empty() => {
            let kind = generate::Kind::named(kind.to_str()?)?;
            let count = count.to_str()?.parse().ok()?;
            Some(
                generate::write(kind, count, &paths(files)).map_err(|error| format!("cannot write the input: {error}")),
            )
        }
        [command, job, rest @ ..] if command == "check" => {
            let split = rest.iter().position(|arg| arg == "--")?;
            let rows = check::job(job.to_str()?, &paths(&rest[..split]), &paths(&rest[split + 1..]));
            Some(rows.map(|rows| println!("{rows}")))
        }
        [command, flag, key, count, files @ ..] if command == "summarise" && flag == "--totals" => {
            let totals = Totals { key: key.to_str()?, count: count.to_str()? };
            Some(print_summary(&paths(files), Some(totals)))
        }
        [command, files @ ..] if command == "summarise" => Some(print_summary(&paths(files), None)),
        _ => None,
    }
}

fn print_summary(files: &[PathBuf], totals: Option<Totals<'_>>) -> Result<(), String> {
    let summary = summary::summarise(files, totals)?;
    println!("{}", serde_json::to_string(&summary).map_err(|error| error.to_string())?);
    Ok(())
}
