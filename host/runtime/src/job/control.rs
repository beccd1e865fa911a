//! Reaches a running job from other threads. What is slow is done on the caller's.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded, select, unbounded};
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
use crate::metrics::Metrics;
use crate::runtime_control::RuntimeControl;

/// A look at the state waits out the rest of a trial that is no longer than this.
const INSPECTION_WAIT_MAX: Duration = Duration::from_secs(1);

pub(super) type Reply<T> = Sender<Result<T>>;
pub(super) type Inspect = Box<dyn FnOnce(&dyn StateStore, &Snapshot) + Send>;

pub(super) enum Command {
    Stop,
    Pin(Reply<Arc<Saved>>),
    Inspect(Inspect),
    /// Only says what a swap would change, or why it is refused.
    Plan(SwapRequest, Reply<Vec<String>>),
    Swap(SwapRequest, Reply<Swapped>),
}

pub(super) struct SwapRequest {
    pub graph: Arc<Graph>,
    pub drop_state: Vec<String>,
    pub trial: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Swapped {
    pub upgraded: Upgraded,
    /// From the old version's last step to the new one's first.
    pub pause: Duration,
    /// The trial ends early if what it holds back fills its share of memory.
    pub trial: Duration,
    pub trial_records: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Over the job's life: when this run began, now, and at the last checkpoint.
    pub resumed_at: Totals,
    pub totals: Totals,
    pub committed: Totals,
    pub checkpoint: CheckpointId,
    pub watermark: Timestamp,
    /// Bytes of input: processed, and in all if every partition has a known end.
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
    /// Its sender is dropped when the job ends, which wakes all who wait.
    ended: Receiver<()>,
    life: Arc<Mutex<Life>>,
    swapping: Arc<Mutex<()>>,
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
        }
    }
}

impl Control {
    /// Only the first outcome counts.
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

    /// For one that no job listens to.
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

    /// Takes a checkpoint, and keeps its objects in the store for as long as the answer is held.
    pub fn pin(&self) -> Result<Arc<Saved>> {
        self.ask(Command::Pin)
    }

    /// Runs `read` on the state as it is now. Write-back waits for it, so it should be brief.
    pub fn inspect<T: Send + 'static>(
        &self,
        read: impl FnOnce(&dyn StateStore, &Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if let Some(left) = self.metrics.trial_left().filter(|left| *left > INSPECTION_WAIT_MAX) {
            return Err(Error::Refused(format!(
                "a swap is on trial for another {} s; state can be read again once that has ended",
                left.as_secs()
            )));
        }
        self.ask(|reply| Command::Inspect(Box::new(move |store, snapshot| drop(reply.send(read(store, snapshot))))))
    }

    /// What a swap would change, or why it would be refused.
    pub fn plan_swap(&self, graph: Arc<Graph>, drop_state: Vec<String>) -> Result<Vec<String>> {
        self.ask(|reply| Command::Plan(SwapRequest { graph, drop_state, trial: Duration::ZERO }, reply))
    }

    /// Switches to `graph`'s operators. Unless it succeeds, the old ones run on as if nothing was
    /// tried. `place` is called for the savepoint once the swap is known to be allowed.
    pub fn swap(
        &self,
        graph: Arc<Graph>,
        drop_state: Vec<String>,
        trial: Duration,
        place: impl FnOnce() -> Result<Store>,
    ) -> Result<Swapped> {
        let busy = || Error::Refused("another swap of this job is in progress; wait for it to end".into());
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
