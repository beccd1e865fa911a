//! A job that several hosts share. Kafka gives each host its tasks; all else that they share is here:
//!
//! ```text
//! cluster/charters/<n>.json           the last says what the cluster is
//! cluster/<id>/<stage>/task-<n>/      each stage's checkpoints, for each task
//! cluster/<id>/hosts/<host>.json      what each host is doing
//! cluster/<id>/holds/<hold>.json      what a command asks of all hosts
//! ```

mod bootstrap;
mod disk;
mod gather;
mod heartbeat;
mod hold;
mod host;
mod report;
mod runner;
mod spec;
mod swap;
mod version;

use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidemill_core::{Error, Result};
use tidemill_runtime::saved::Piece;
use tidemill_storage::{Saved, Store};

pub use self::bootstrap::Bootstrap;
pub use self::hold::Step;
pub use self::host::{Host, HostSettings};
use self::spec::ClusterSpec;
pub use self::version::Version;

#[derive(Clone)]
pub struct Cluster {
    spec: ClusterSpec,
    /// The pipeline's `[checkpoints]`, and this cluster's folder there.
    root: Store,
    own: Store,
}

impl Cluster {
    fn checkpoints(&self, task: u32, stage: usize) -> Store {
        self.own.within(&self.spec.stage_name(stage)).of_task(task)
    }

    /// The last checkpoint of each stage of each of these tasks that has one, in order.
    fn pieces(&self, tasks: impl Iterator<Item = u32>) -> Result<Vec<Piece>> {
        let all: Vec<_> = tasks.flat_map(|task| (0..self.spec.stages()).map(move |stage| (task, stage))).collect();
        let piece = |(task, stage)| {
            Ok(Saved::latest(&self.checkpoints(task, stage))?.map(|saved| Piece { task, stage, saved }))
        };
        all.into_par_iter().map(piece).filter_map(Result::transpose).collect()
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn encode(value: &impl Serialize) -> bytes::Bytes {
    serde_json::to_vec(value).expect("it is plain data").into()
}

/// `None` if it has gone since it was listed.
fn read<T: DeserializeOwned>(store: &Store, path: &str) -> Result<Option<T>> {
    let decode =
        |bytes: bytes::Bytes| serde_json::from_slice(&bytes).map_err(|error| Error::damaged(store.place(path), error));
    store.get_unchecked(path)?.map(decode).transpose()
}

/// Each object of a folder, with its path.
fn read_all<T: DeserializeOwned + Send>(store: &Store, folder: &str) -> Result<Vec<(String, T)>> {
    let read = |path: String| Ok(read(store, &path)?.map(|value| (path, value)));
    store.list(folder)?.into_par_iter().map(read).filter_map(Result::transpose).collect()
}
