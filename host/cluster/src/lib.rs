//! A job that several hosts share. Kafka gives each host its tasks; all else that they share is here:
//!
//! ```text
//! cluster/charters/<n>.json           the last says what the cluster is
//! cluster/<id>/<stage>/task-<n>/      each stage's checkpoints, for each task
//! cluster/<id>/hosts/<host>.json      what each host is doing
//! cluster/<id>/holds/<hold>.json      what a command asks of all hosts
//! ```

mod bootstrap;
pub mod broker;
mod cluster;
mod host;
mod objects;
mod spec;
mod topics;
mod version;

pub use self::bootstrap::Bootstrap;
pub use self::cluster::{Cluster, LeaseLevel};
pub use self::host::{Host, HostSettings};
pub use self::version::Version;
