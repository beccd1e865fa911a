//! Writes the state store. No other thread does, so no write can come in the middle of one of this thread's tasks.

use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};
use tidemill_core::error::Result;
use tidemill_core::store::layout::TableId;
use tidemill_core::store::{Files, StateStore};
use tidemill_dataflow::state::{Generation, Writes};
use tidemill_storage::Snapshot;

use super::background::{Commit, CommitService, Event, Report, report_failures};
use super::control::Inspect;
use super::on_demand::{OnDemand, Service, spawn};
use crate::committer::Draft;
use crate::upgrade::{Migrator, drop_unused_tables};

/// How long a run's last checkpoint waits for a compaction, so that short runs free space too. No other checkpoint waits.
const COMPACTION_WAIT_MAX: Duration = Duration::from_secs(1);

pub(super) enum WriterTask {
    Write(Generation, Vec<Writes>),
    Checkpoint {
        draft: Box<Draft>,
        compact: bool,
    },
    /// Says that the next checkpoint is the run's last.
    Stopping,
    /// Passed on to the committer, once all earlier tasks are done.
    Forward(Commit),
    Inspect(Inspect, Box<Snapshot>),
    /// Starts a migration, or with `None` ends it.
    Migrate(Option<Box<Migrator>>),
    /// Deletes the tables that the snapshot does not name.
    DropUnusedTables(Box<Snapshot>),
    /// Marks the store as different from the last checkpoint, as it is after a restore or an upgrade.
    MarkChanged,
}

pub(super) struct Writer {
    store: Arc<dyn StateStore>,
    scratch: PathBuf,
    commits: Arc<OnDemand<CommitService>>,
    report: Report,
    /// Whether the store differs from its last snapshot.
    changed: bool,
    /// The tables with dead data on the disk that only a compaction will remove.
    uncompacted: Vec<Range<TableId>>,
    is_stopping: bool,
    /// Receives a message when the compaction in progress ends.
    compaction: Option<Receiver<()>>,
    migrator: Option<Box<Migrator>>,
}

impl Service for Writer {
    type Task = WriterTask;
    const NAME: &str = "state-writer";

    fn perform(&mut self, task: WriterTask) -> Result<ControlFlow<()>> {
        self.run(task).map(ControlFlow::Continue)
    }

    fn use_spare_time(&mut self) -> Result<bool> {
        let is_scanning = self.migrator.as_ref().is_some_and(|migrator| !migrator.is_scanned());
        if is_scanning {
            self.migrate(|migrator, store| migrator.scan_page(store).map(drop));
        }
        Ok(is_scanning)
    }
}

impl Writer {
    pub fn new(
        store: Arc<dyn StateStore>,
        scratch: PathBuf,
        commits: Arc<OnDemand<CommitService>>,
        report: Report,
    ) -> Self {
        Self {
            store,
            scratch,
            commits,
            report,
            changed: false,
            uncompacted: Vec::new(),
            is_stopping: false,
            compaction: None,
            migrator: None,
        }
    }

    fn report(&self, event: Event) {
        drop(self.report.send(Ok(event)));
    }

    fn run(&mut self, task: WriterTask) -> Result<()> {
        match task {
            WriterTask::Write(generation, writes) => {
                if !writes.is_empty() {
                    self.write(Writes::joined(writes))?;
                }
                self.report(Event::Written(generation));
            }
            WriterTask::Checkpoint { mut draft, compact } => {
                self.store.expire(draft.snapshot.clocks.horizon());
                if compact {
                    self.uncompacted = Vec::from([TableId::default()..draft.snapshot.next_table]);
                }
                self.compact()?;
                draft.files = self.snapshot()?;
                self.commits.send(Commit::Draft(draft));
            }
            WriterTask::Stopping => self.is_stopping = true,
            WriterTask::Forward(commit) => self.commits.send(commit),
            WriterTask::Inspect(inspect, snapshot) => inspect(&*self.store, &snapshot),
            WriterTask::Migrate(migrator) => {
                self.migrator = migrator;
                // A migration with nothing to scan has caught up already, and this reports it.
                self.migrate(|_, _| Ok(()));
            }
            WriterTask::DropUnusedTables(snapshot) => {
                let dropped = drop_unused_tables(&*self.store, &snapshot)?;
                if !dropped.is_empty() {
                    self.changed = true;
                    self.uncompacted.extend(dropped);
                    self.report(Event::TablesDropped);
                }
            }
            WriterTask::MarkChanged => self.changed = true,
        }
        Ok(())
    }

    fn write(&mut self, mut writes: Writes) -> Result<()> {
        writes.write_to(&*self.store)?;
        self.changed = true;
        self.migrate(|migrator, store| {
            migrator.follow(writes.changes(), store)?;
            // Scan in proportion to the writes, so that a busy job cannot starve the scan.
            let mut scanned = 0;
            while scanned < writes.len() / 2 && !migrator.is_scanned() {
                scanned += migrator.scan_page(store)?;
            }
            Ok(())
        });
        Ok(())
    }

    /// Runs `work` on the migration, if there is one. An error ends the migration, but does not fail the job.
    fn migrate(&mut self, work: impl FnOnce(&mut Migrator, &dyn StateStore) -> Result<()>) {
        let Some(mut migrator) = self.migrator.take() else { return };
        self.changed = true;
        if let Err(error) = work(&mut migrator, &*self.store) {
            return self.report(Event::Migration(Err(error)));
        }
        if migrator.is_scanned() {
            self.report(Event::Migration(Ok(migrator.migrated())));
        }
        self.migrator = Some(migrator);
    }

    fn compact(&mut self) -> Result<()> {
        self.collect_compaction(Duration::ZERO);
        if self.compaction.is_none() && !self.uncompacted.is_empty() {
            let ranges = std::mem::take(&mut self.uncompacted);
            let (done, compaction) = bounded(1);
            let store = self.store.clone();
            let report = self.report.clone();
            spawn("compactor", report_failures(&report), move || {
                for tables in ranges {
                    store.compact(&tables.start.keys().start[..]..&tables.end.keys().start[..]);
                }
                drop(store);
                drop((done.send(()), report.send(Ok(Event::TablesDropped))));
                Ok(())
            })?;
            self.compaction = Some(compaction);
        }
        if self.is_stopping {
            self.collect_compaction(COMPACTION_WAIT_MAX);
        }
        Ok(())
    }

    fn collect_compaction(&mut self, wait: Duration) {
        self.changed |= self.compaction.take_if(|compaction| compaction.recv_timeout(wait).is_ok()).is_some();
    }

    fn snapshot(&mut self) -> Result<Option<Files>> {
        if !std::mem::take(&mut self.changed) {
            return Ok(None);
        }
        let folder = self.scratch.join(format!("snapshot-{}", uuid::Uuid::new_v4()));
        self.store.snapshot(&folder).map(Some)
    }
}
