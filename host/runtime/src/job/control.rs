//! Lets other threads control a running job. Slow work is done on the caller's thread.

use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, select, unbounded};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidemill_core::connector::Outages;
use tidemill_core::error::{Error, Result};
use tidemill_core::store::StateStore;
use tidemill_core::time::Timestamp;
use tidemill_dataflow::graph::Graph;
use tidemill_dataflow::step::Totals;
use tidemill_storage::{CheckpointId, Saved, Snapshot, Store};

use super::Upgraded;
use super::repair::{Letters, Repair, Repaired};
use crate::metrics::Metrics;
use crate::runtime_control::RuntimeControl;
use crate::saved::{Erasure, Match};

/// A read of the state waits for a trial that has at most this long left. Otherwise the read is refused.
const INSPECTION_WAIT_MAX: Duration = Duration::from_secs(1);

pub(super) type Reply<T> = Sender<Result<T>>;
pub(super) type Inspect = Box<dyn FnOnce(&dyn StateStore, &Snapshot) + Send>;

pub(super) enum Command {
    Stop,
    Pin(Reply<Arc<Saved>>),
    /// Reads the state of this key.
    Inspect(String, Inspect),
    /// Reports what a swap would change, or why it would be refused. Changes nothing.
    Plan(SwapRequest, Reply<Vec<String>>),
    Swap(SwapRequest, Reply<Swapped>),
    Replay(Letters, Reply<Repaired>),
    /// Answers with the store too, so that the caller can purge it.
    Erase(Erasure, Reply<(Vec<Match>, Arc<dyn StateStore>)>),
    /// Says that the caller has rewritten the store's files.
    MarkChanged,
}

pub(super) struct SwapRequest {
    pub graph: Arc<Graph>,
    pub drop_state: Vec<String>,
    pub trial: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Swapped {
    pub upgraded: Upgraded,
    /// The time from the old version's last step to the new version's first.
    pub pause: Duration,
    /// How long the trial lasted. A trial ends early if the data that it holds back fills its share of memory.
    pub trial: Duration,
    pub trial_records: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Totals over the job's whole life: as of the start of this run, now, and as of the last checkpoint.
    pub resumed_at: Totals,
    pub totals: Totals,
    pub committed: Totals,
    pub checkpoint: CheckpointId,
    pub watermark: Timestamp,
    /// Bytes of input processed so far. `bytes_total` is known only if every partition has a known end.
    pub bytes_done: u64,
    pub bytes_total: Option<u64>,
    /// The `max_delay` that would have kept every record from being late.
    pub needed_delay: Option<Duration>,
}

#[derive(Clone)]
pub struct Control {
    pub outages: Outages,
    pub metrics: Arc<Metrics>,
    pub runtime_control: RuntimeControl,
    send: Sender<Command>,
    pub(super) commands: Receiver<Command>,
    pub(super) progress: Arc<Mutex<Progress>>,
    /// This channel's sender is dropped when the job ends, which wakes every waiting caller.
    ended: Receiver<()>,
    life: Arc<Mutex<Life>>,
    /// Held during a swap or a repair.
    swapping: Arc<Mutex<()>>,
    pins: Arc<Mutex<Vec<Weak<Saved>>>>,
}

enum Life {
    Running { _ended: Sender<()> },
    Ended(Result<()>),
}

impl Default for Control {
    fn default() -> Self {
        let (send, commands) = unbounded();
        let (_ended, ended) = bounded(0);
        let life = Arc::new(Mutex::new(Life::Running { _ended }));
        Self {
            outages: Outages::default(),
            metrics: Arc::default(),
            runtime_control: RuntimeControl::default(),
            send,
            commands,
            progress: Arc::default(),
            ended,
            life,
            swapping: Arc::default(),
            pins: Arc::default(),
        }
    }
}

impl Control {
    /// Marks the job as ended. Only the first outcome counts.
    pub fn end(&self, outcome: Result<()>) {
        let mut life = self.life.lock();
        if let Life::Running { .. } = *life {
            *life = Life::Ended(outcome);
        }
    }

    pub fn progress(&self) -> Progress {
        *self.progress.lock()
    }

    /// Asks the job to checkpoint and stop after the step in progress.
    pub fn stop(&self) {
        self.outages.job_stopping();
        self.send(Command::Stop);
    }

    pub(super) fn send(&self, command: Command) {
        self.send.send(command).expect("this holds the receiver too");
    }

    /// Whether a stop has been requested. This consumes commands, so use it only while no job is listening.
    pub fn is_stop_asked(&self) -> bool {
        self.commands.try_iter().any(|command| matches!(command, Command::Stop))
    }

    /// Waits for the job to end, and tells whether it ended well.
    pub fn wait(&self) -> Result<()> {
        self.ended.recv().expect_err("nothing is ever sent");
        match &*self.life.lock() {
            Life::Ended(outcome) => outcome.clone(),
            Life::Running { .. } => unreachable!("the sender is gone"),
        }
    }

    fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T> {
        let (reply, answer) = bounded(1);
        self.send(command(reply));
        let answered = select! {
            recv(answer) -> answered => answered.ok(),
            recv(self.ended) -> _ => answer.try_recv().ok(),
        };
        answered.unwrap_or_else(|| {
            self.wait()?;
            Err(Error::Refused("the job ended first, and nothing was changed".into()))
        })
    }

    /// Takes a checkpoint, and keeps its objects in the store for as long as the returned value is held.
    pub fn pin(&self) -> Result<Arc<Saved>> {
        let pin = self.ask(Command::Pin)?;
        let mut pins = self.pins.lock();
        pins.retain(|pin| pin.strong_count() > 0);
        pins.push(Arc::downgrade(&pin));
        Ok(pin)
    }

    /// Waits for the savepoints and exports that are under way, which keep older checkpoints' objects in the store.
    fn wait_for_readers(&self) {
        const POLL_INTERVAL: Duration = Duration::from_millis(50);
        let pins = self.pins.lock().clone();
        let is_read = || pins.iter().any(|pin| pin.strong_count() > 0) || self.runtime_control.get().keeps_objects;
        while is_read() && self.ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {}
    }

    /// Runs `read` on a store in which the timers, and the state of `key`, are current. Flushes wait for it, so it should
    /// be brief.
    pub fn inspect<T: Send + 'static>(
        &self,
        key: &str,
        read: impl FnOnce(&dyn StateStore, &Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if let Some(left) = self.metrics.trial_left().filter(|left| *left > INSPECTION_WAIT_MAX) {
            return Err(Error::Refused(format!(
                "a swap is on trial for another {} s; state can be read again once that has ended",
                left.as_secs()
            )));
        }
        self.ask(|reply| {
            Command::Inspect(key.into(), Box::new(move |store, snapshot| drop(reply.send(read(store, snapshot)))))
        })
    }

    /// Returns once a checkpoint holds the repair, and its output is published. Waits for any swap to end.
    pub fn repair(&self, repair: Repair) -> Result<Repaired> {
        // Wait, since the job may still be at work on the last request of a command that was killed.
        let _alone = self.swapping.lock();
        let mut repaired = Repaired::default();
        match repair {
            Repair::Checkpoint => {}
            Repair::Replay(letters) => return self.ask(|reply| Command::Replay(letters, reply)),
            Repair::Erase(erasure) => {
                let is_search = erasure.fields.is_none();
                let (matches, store) = self.ask(|reply| Command::Erase(erasure, reply))?;
                repaired.matches = matches;
                if is_search {
                    return Ok(repaired);
                }
                // This checkpoint takes the last output from before the erasure. The two after the purge replace it.
                self.pin()?;
                store.purge()?;
                self.send(Command::MarkChanged);
                self.pin()?;
                self.wait_for_readers();
            }
        }
        repaired.ledger = self.pin()?.manifest.snapshot.dead_letters.clone();
        Ok(repaired)
    }

    /// What a swap would change, or why it would be refused.
    pub fn plan_swap(&self, graph: Arc<Graph>, drop_state: Vec<String>) -> Result<Vec<String>> {
        self.ask(|reply| Command::Plan(SwapRequest { graph, drop_state, trial: Duration::ZERO }, reply))
    }

    /// Switches to `graph`'s operators. If the swap fails, the old operators run on as if nothing had been tried.
    /// `place` returns the savepoint's location, and is called only once the swap is known to be allowed.
    pub fn swap(
        &self,
        graph: Arc<Graph>,
        drop_state: Vec<String>,
        trial: Duration,
        place: impl FnOnce() -> Result<Store>,
    ) -> Result<Swapped> {
        let busy =
            || Error::Refused("another swap, or a repair, of this job is in progress; wait for it to end".into());
        let _alone = self.swapping.try_lock().ok_or_else(busy)?;
        if self.plan_swap(graph.clone(), drop_state.clone())?.is_empty() {
            return Ok(Swapped::default());
        }
        let request = SwapRequest { graph, drop_state, trial };
        let savepoint = self.pin()?.save_to(&place()?)?.store.label;
        match self.ask(|reply| Command::Swap(request, reply)) {
            Ok(swapped) => {
                Ok(Swapped { upgraded: Upgraded { savepoint: Some(savepoint), ..swapped.upgraded }, ..swapped })
            }
            Err(Error::Refused(why)) => {
                Err(Error::Refused(format!("{why}\n  the savepoint that was taken first is {savepoint}")))
            }
            Err(error) => Err(error),
        }
    }
}
