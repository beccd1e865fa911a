//! What a command asks of all hosts while it takes a savepoint. It lapses unless it is renewed.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidemill_core::Result;
use tidemill_storage::Store;
use uuid::Uuid;

use crate::{Cluster, encode, now, read_all};

const HOLDS: &str = "holds";
const LASTS_MILLIS: i64 = 20_000;
const RENEWAL: Duration = Duration::from_secs(3);

/// Each asks for all that those before it do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    /// Delete no checkpoint's files.
    Keep,
    /// Read no more input, so that the repartition topics drain.
    Pause,
    Stop,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub id: Uuid,
    pub step: Step,
    pub until: i64,
}

/// Lifted when it is dropped.
pub(crate) struct Holding {
    pub id: Uuid,
    written: Arc<Written>,
    renewer: Option<(Sender<()>, JoinHandle<()>)>,
}

struct Written {
    store: Store,
    id: Uuid,
    /// Locked during a write, so that a renewal cannot bring an earlier step back.
    step: Mutex<Step>,
}

impl Written {
    fn path(&self) -> String {
        format!("{HOLDS}/{}.json", self.id)
    }

    fn write(&self, change: Option<Step>) -> Result<()> {
        let mut step = self.step.lock();
        *step = change.unwrap_or(*step);
        self.store
            .put(self.path(), encode(&Hold { id: self.id, step: *step, until: now() + LASTS_MILLIS }).into())
            .map(drop)
    }
}

impl Holding {
    pub fn go_to(&self, step: Step) -> Result<()> {
        self.written.write(Some(step))
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        drop(self.renewer.take().map(|(stop, thread)| (drop(stop), thread.join())));
        // Otherwise it lapses.
        drop(self.written.store.delete(&self.written.path()));
    }
}

impl Cluster {
    pub(crate) fn hold(&self, step: Step) -> Result<Holding> {
        let written = Arc::new(Written { store: self.own.clone(), id: Uuid::new_v4(), step: Mutex::new(step) });
        written.write(None)?;
        let ((stop, stopped), renewed) = (bounded(0), written.clone());
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                // If it lapses, the copy finds a file missing, and says so.
                drop(renewed.write(None));
            }
        });
        Ok(Holding { id: written.id, written, renewer: Some((stop, thread)) })
    }

    /// Those that are in force. Any that a killed command left are deleted.
    pub(crate) fn holds(&self) -> Result<Vec<Hold>> {
        let (live, lapsed): (Vec<(_, Hold)>, _) =
            read_all(&self.own, HOLDS)?.into_iter().partition(|(_, hold): &(_, Hold)| hold.until > now());
        lapsed.iter().try_for_each(|(path, _)| self.own.delete(path))?;
        Ok(live.into_iter().map(|(_, hold)| hold).collect())
    }
}
