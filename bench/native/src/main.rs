//! The `running-total` example and its SDK, compiled for this machine and linked to the engine.
//!
//! Their source is used as it stands. Only `host`, through which the SDK reaches the WIT, is this
//! crate's own, so the two rates differ by the sandbox alone.

#![allow(dead_code, unused_imports, reason = "one operator uses little of the SDK")]
#![allow(clippy::unnecessary_cast, reason = "here every handle's number is a byte already")]

extern crate self as tidemill_sdk;

mod host;
mod job;

#[path = "../../../host/cli/src/allocator.rs"]
mod allocator;
#[path = "../../../host/pipeline/src/clock.rs"]
mod clock;
#[path = "../../../examples/running-total/src/lib.rs"]
mod example;

#[path = "../../../guest-sdk/rust/src/bytes.rs"]
mod bytes;
#[path = "../../../guest-sdk/rust/src/codec/mod.rs"]
mod codec;
#[path = "../../../guest-sdk/rust/src/error.rs"]
mod error;
#[path = "../../../guest-sdk/rust/src/item.rs"]
mod item;
#[path = "../../../guest-sdk/rust/src/json/mod.rs"]
mod json;
#[path = "../../../guest-sdk/rust/src/number/mod.rs"]
mod number;
#[path = "../../../guest-sdk/rust/src/operator.rs"]
mod operator;
#[path = "../../../guest-sdk/rust/src/output.rs"]
mod output;
#[path = "../../../guest-sdk/rust/src/packed/mod.rs"]
mod packed;
#[path = "../../../guest-sdk/rust/src/runtime.rs"]
mod runtime;
#[path = "../../../guest-sdk/rust/src/setup.rs"]
mod setup;
#[path = "../../../guest-sdk/rust/src/state/mod.rs"]
mod state;
#[path = "../../../guest-sdk/rust/src/time.rs"]
mod time;
#[path = "../../../guest-sdk/rust/src/timer.rs"]
mod timer;

use std::process::ExitCode;

use prelude::*;

mod prelude {
    pub(crate) use crate::error::*;
    pub(crate) use crate::host::link_in as export;
    pub(crate) use crate::item::*;
    pub(crate) use crate::json::*;
    pub(crate) use crate::number::*;
    pub(crate) use crate::operator::*;
    pub(crate) use crate::output::*;
    pub(crate) use crate::setup::*;
    pub(crate) use crate::state::*;
    pub(crate) use crate::time::*;
    pub(crate) use crate::timer::*;
}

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
