//! Stores checkpoints and savepoints in an object store, which is the single source of truth about a job.
//!
//! ```text
//! task-<n>/manifests/<id>.json    creating one is the only commit point
//! task-<n>/data/<attempt>/...     state files, modules, staged output and long lists of positions
//! ```
//!
//! An attempt is the period in which one process owns the job, and is named after the manifest that began it. Two
//! attempts may give the same name to different state files, so each attempt has its own folder.

mod inline;
mod manifest;
mod parts;
mod savepoint;
mod sst_cache;
mod store;

pub use manifest::{CheckpointId, Manifest, Object, OperatorRecord, SinkRecord, Snapshot, StateRecord};
pub use parts::{Part, Parts};
pub use savepoint::{SAVEPOINT_MANIFEST, Saved};
pub use sst_cache::SstCache;
pub use store::{Content, Listed, Pending, REQUESTS_MAX, Store};
