//! Checkpoints in an object store, which is the only truth about a job.
//!
//! ```text
//! task-<n>/manifests/<id>.json    creating one is the only commit point
//! task-<n>/data/<attempt>/...     state files, modules, staged output and long lists of positions
//! ```
//!
//! An attempt is one process's time as the job's owner, named by the manifest that began it. Two
//! attempts give the same name to different state files, so each has its own folder.

mod manifest;
mod savepoint;
mod sst_cache;
mod store;

pub use manifest::{CheckpointId, Manifest, Object, OperatorRecord, SinkRecord, Snapshot, StateRecord};
pub use savepoint::{SAVEPOINT_MANIFEST, Saved};
pub use sst_cache::SstCache;
pub use store::{Listed, Store};
