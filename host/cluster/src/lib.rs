//! Runs one job on several hosts. A broker assigns the tasks to hosts, and all else is shared in the object store:
//!
//! ```text
//! cluster/charters/<n>.json           cluster specs; the last is the current one
//! cluster/<id>/<stage>/task-<n>/      each stage's checkpoints, for each task
//! cluster/<id>/hosts/<host>.json      each host's report
//! cluster/<id>/holds/<lease>.json     leases, which commands hold during a savepoint or a repair
//! cluster/<id>/saves/, repairs/       those commands' requests, and the hosts' answers
//! cluster/<id>/loans/<host>/          the tasks that a standby is asked to run
//! cluster/<id>/versions/<n>.json      the versions of the pipeline that hosts have had; the last lists them all
//! ```

mod bootstrap;
pub mod broker;
mod cluster;
mod coordinator;
mod history;
mod host;
mod objects;
mod spec;
mod topics;
mod version;

pub use self::bootstrap::Bootstrap;
pub use self::cluster::{Cluster, ClusterRepair, LeaseLevel};
pub use self::host::{Host, HostSettings};
pub use self::version::Version;
