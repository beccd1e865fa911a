//! Write Tidemill operators in Rust.
//!
//! Implement [`Operator`], declare state, timers and outputs through [`Setup`], and [`export!`] it.
//! [`window`], [`join`] and [`pattern`] hold building blocks, and [`testing`] a harness with
//! virtual time. The manual is `docs/guides/rust-sdk.md`.

#![warn(missing_docs)]

mod bytes;
mod codec;
mod error;
#[cfg(test)]
mod fuzz;
mod host;
mod item;
pub mod join;
mod json;
pub mod log;
pub mod native;
mod number;
mod operator;
mod output;
#[cfg(target_family = "wasm")]
mod packed;
pub mod pattern;
mod runtime;
mod setup;
mod state;
pub mod testing;
mod time;
mod timeline;
mod timer;
pub mod window;

pub use error::{Error, Result};
pub use item::{Fired, Key, Outcome, Record, Timed, Tombstone};
pub use json::{Field, Fields, Found, Raw, Selected};
pub use number::{Decimal, Number};
pub use operator::{NoConfig, Operator};
pub use output::{Counter, Output};
pub use setup::Setup;
pub use state::{Elements, Entries, List, Map, MapKey, State, Stored, Ttl, Value};
pub use time::{Clock, Duration, Timestamp, ending, processing_time};
pub use timer::Timer;

/// What most operators need: `use tidemill_sdk::prelude::*`.
pub mod prelude {
    pub use crate::{
        Clock, Counter, Duration, Error, Field, Fields, Fired, Key, List, Map, NoConfig, Number, Operator, Output, Raw,
        Record, Result, Selected, Setup, State, Timer, Timestamp, Tombstone, Ttl, Value, bail, ensure, export,
    };
}

/// What [`export!`] expands to. Not part of the interface.
#[doc(hidden)]
#[cfg(target_family = "wasm")]
pub mod __private {
    pub use crate::host::bindings;
    #[cfg(target_family = "wasm")]
    pub use crate::packed::use_plain_calls;
    pub use crate::runtime::component::Component;
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/rust-sdk.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
