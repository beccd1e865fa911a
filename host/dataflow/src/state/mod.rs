//! Keyed state and timers: a write-back cache for each worker, in front of one sorted store.

mod cache;
mod collection;
mod freeze;
pub mod layout;
mod overlay;
mod shard;
mod sorted;
mod store;
mod sweep;
mod timers;
mod writes;

pub(crate) use cache::{ItemKey, KeyIndex};
pub(crate) use collection::Element;
pub(crate) use overlay::Cell;
pub(crate) use shard::{Address, Generation, ShardState};
pub use store::{Change, Direction, Files, StateBackend, StateStore, Visit};
pub use sweep::ExpiryLedger;
pub(crate) use timers::{Queue, TimerKey, load_timers};
pub(crate) use writes::Writes;
