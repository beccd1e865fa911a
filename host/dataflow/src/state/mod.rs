//! Keyed state and timers: a write-back cache for each worker, in front of one sorted store.

mod cache;
mod collection;
mod compact;
mod flush;
mod overlay;
mod shard;
mod sorted;
mod timers;
mod writes;

pub use cache::{ItemKey, KeyIndex};
pub use collection::Element;
pub use compact::ExpiryLedger;
pub use overlay::Cell;
pub use shard::{Address, Generation, ShardState};
pub use timers::{Queue, TimerKey, load_timers};
pub use writes::Writes;
