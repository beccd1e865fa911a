//! Starts and talks to the two threads that work while steps go on. One writes flushed state, and the other commits
//! checkpoints. They are separate so that a slow object store does not block flushes.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, unbounded};
use tidemill_core::error::Result;
use tidemill_core::plan::SourcePlan;
use tidemill_core::store::StateStore;
use tidemill_dataflow::metrics::Activity;
use tidemill_dataflow::state::{Generation, Writes};
use tidemill_dataflow::step::Totals;
use tidemill_storage::{CheckpointId, Saved, Snapshot};

use super::control::Reply;
use super::on_demand::{OnDemand, OnFailure, Service};
use super::writer::{Writer, WriterTask};
use crate::committer::{Committer, Draft};
use crate::metrics::Metrics;
use crate::rejected::Uncounted;
use crate::source_reader::positions;
use crate::upgrade::Migrated;

pub(super) enum Commit {
    Draft(Box<Draft>),
    Pin(Reply<Arc<Saved>>),
    /// Records that all output is published.
    RecordPublished,
    /// Does the same as `RecordPublished`, and ends the committer.
    Close,
}

pub(super) enum Event {
    Written(Generation),
    Committed(CheckpointId, Totals, Uncounted),
    /// The store has changed outside of any step: tables were dropped, or a compaction has ended.
    TablesDropped,
    /// A migration has caught up with every write so far, or has failed.
    Migration(Result<Migrated>),
}

pub(super) type Report = Sender<Result<Event>>;

pub(super) fn report_failures(report: &Report) -> OnFailure {
    let report = report.clone();
    Arc::new(move |error| drop(report.send(Err(error))))
}

pub(super) struct Background {
    /// Declared before `committer`, so that it ends first. It passes tasks on.
    writer: OnDemand<Writer>,
    committer: Arc<OnDemand<CommitService>>,
    events: Receiver<Result<Event>>,
    metrics: Arc<Metrics>,
    flushed: Generation,
    written: Generation,
    commits_asked: u64,
    commits_done: u64,
    committed: (CheckpointId, Totals),
    uncounted: Uncounted,
    /// Whether tables have been dropped or compacted since the last checkpoint.
    has_dropped_tables: bool,
    migration: Option<Result<Migrated>>,
}

impl Background {
    pub fn start(
        store: Arc<dyn StateStore>,
        committer: Committer,
        sources: Vec<SourcePlan>,
        scratch: PathBuf,
        metrics: Arc<Metrics>,
    ) -> Self {
        metrics.begin(&store, committer.last());
        let committed = (committer.last().id, committer.last().snapshot.totals);
        let (report, events) = unbounded();
        let on_failure = report_failures(&report);
        let service = CommitService { committer, sources, report: report.clone() };
        let committer = Arc::new(OnDemand::start(service, on_failure.clone()));
        Self {
            writer: OnDemand::start(Writer::new(store, scratch, committer.clone(), report), on_failure),
            committer,
            events,
            metrics,
            flushed: Generation::default(),
            written: Generation::default(),
            commits_asked: 0,
            commits_done: 0,
            committed,
            uncounted: Uncounted::default(),
            has_dropped_tables: false,
            migration: None,
        }
    }

    /// Queues a task for the writer, which performs tasks in order.
    pub fn send(&mut self, task: WriterTask) {
        self.commits_asked += u64::from(matches!(task, WriterTask::Checkpoint { .. } | WriterTask::Forward(_)));
        if let WriterTask::Checkpoint { .. } = task {
            self.metrics.checkpoint_begun();
        }
        self.writer.send(task);
    }

    pub fn next_generation(&self) -> Generation {
        Generation(self.flushed.0 + 1)
    }

    pub fn write(&mut self, writes: Vec<Writes>) {
        self.flushed = self.next_generation();
        self.send(WriterTask::Write(self.flushed, writes));
    }

    /// Has the writer delete the tables that `snapshot` does not name.
    pub fn drop_unused_tables(&mut self, snapshot: &Snapshot) {
        self.send(WriterTask::DropUnusedTables(Box::new(snapshot.clone())));
    }

    /// Pass each event that is received from this channel to [`Self::note`].
    pub fn events(&self) -> &Receiver<Result<Event>> {
        &self.events
    }

    pub fn written(&self) -> Generation {
        self.written
    }

    pub fn commits_asked(&self) -> u64 {
        self.commits_asked
    }

    pub fn commits_done(&self) -> u64 {
        self.commits_done
    }

    pub fn last_commit(&self) -> (CheckpointId, Totals) {
        self.committed
    }

    pub fn take_uncounted(&mut self) -> Uncounted {
        std::mem::take(&mut self.uncounted)
    }

    pub fn has_dropped_tables(&self) -> bool {
        self.has_dropped_tables
    }

    pub fn clear_dropped_tables(&mut self) {
        self.has_dropped_tables = false;
    }

    /// The migration's latest outcome. `None` until its scan has ended or failed.
    pub fn migration(&self) -> Option<&Result<Migrated>> {
        self.migration.as_ref()
    }

    pub fn take_migration(&mut self) -> Option<Result<Migrated>> {
        self.migration.take()
    }

    pub fn note(&mut self, event: Event) {
        match event {
            Event::Written(generation) => self.written = generation,
            Event::Committed(id, totals, uncounted) => {
                self.uncounted.merge(&uncounted);
                self.commits_done += 1;
                self.committed = (id, totals);
            }
            Event::TablesDropped => self.has_dropped_tables = true,
            Event::Migration(outcome) => self.migration = Some(outcome),
        }
    }

    pub fn poll(&mut self) -> Result<()> {
        self.committer.wake_if(|service| service.committer.is_flush_due());
        while let Ok(event) = self.events.try_recv() {
            self.note(event?);
        }
        Ok(())
    }

    pub fn is_written(&self) -> bool {
        self.written == self.flushed
    }

    pub fn is_idle(&self) -> bool {
        self.is_written() && self.commits_done == self.commits_asked
    }

    pub fn wait(&mut self, until: impl Fn(&Self) -> bool) -> Result<()> {
        while !until(self) {
            let activity = if self.is_written() { Activity::Checkpoint } else { Activity::WriteBack };
            let event = self.metrics.stepping.time(activity, || self.events.recv());
            self.note(event.expect("a thread reports before it stops")?);
        }
        Ok(())
    }
}

pub(super) struct CommitService {
    committer: Committer,
    sources: Vec<SourcePlan>,
    report: Report,
}

impl Service for CommitService {
    type Task = Commit;
    const NAME: &str = "committer";

    fn perform(&mut self, commit: Commit) -> Result<ControlFlow<()>> {
        let Self { committer, sources, report } = self;
        committer.flush_sinks(|sink| sink.is_flush_due())?;
        let is_last = matches!(commit, Commit::Close);
        match commit {
            Commit::Draft(draft) => committer.commit(*draft)?,
            Commit::Pin(reply) => {
                committer.flush_sinks(|_| true)?;
                drop(reply.send(Ok(committer.pin())));
            }
            Commit::RecordPublished => committer.record_published()?,
            Commit::Close => committer.close()?,
        }
        let uncounted = committer.take_uncounted();
        let last = committer.last();
        for plan in sources {
            let own = last.snapshot.begun_partitions().filter(|partition| *partition.source == plan.name);
            plan.source.committed(&positions(own), is_last);
        }
        tracing::debug!(target: crate::LOG_TARGET, "committed checkpoint={} records={}", last.id, last.snapshot.totals.read);
        drop(report.send(Ok(Event::Committed(last.id, last.snapshot.totals, uncounted))));
        if is_last {
            return Ok(ControlFlow::Break(()));
        }
        // Nothing waits for this, and the next checkpoint's flush can begin meanwhile.
        committer.clean_up().map(ControlFlow::Continue)
    }

    fn use_spare_time(&mut self) -> Result<bool> {
        self.committer.flush_sinks(|sink| sink.is_flush_due())?;
        self.committer.scrub()
    }
}
