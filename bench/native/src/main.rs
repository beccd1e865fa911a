//! The `running-total` example, compiled for this machine and linked to the engine as the built-in operators are.

mod job;

#[path = "../../../host/cli/src/allocator.rs"]
mod allocator;
#[path = "../../../host/pipeline/src/clock.rs"]
mod clock;
#[path = "../../../examples/running-total/src/lib.rs"]
mod example;

use std::process::ExitCode;

fn main() -> ExitCode {
    allocator::return_memory_promptly();
    allocator::use_small_pages();
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match &arguments[..] {
        [input, folder, workers, memory_mib] => job::run(input, folder.as_ref(), workers, memory_mib),
        _ => Err("usage: tidemill-native BIDS EMPTY_FOLDER WORKERS MEMORY_MIB".into()),
    };
    outcome.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
