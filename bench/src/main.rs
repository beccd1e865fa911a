//! The command line of the tool that writes the benchmark's input and checks its output.

mod check;
mod generate;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

const USAGE: &str = "\
usage: tidemill-bench generate persons|auctions|bids|keys COUNT FILE...
       tidemill-bench check JOB INPUT_FOLDER... -- OUTPUT_FILE...";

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
        _ => None,
    }
}
