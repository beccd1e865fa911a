//! The only thread that writes the state store, so that whatever it does sees no write in between.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded};
use tidemill_core::error::Result;
use tidemill_core::store::{Files, StateStore};
use tidemill_dataflow::state::{Generation, Writes};
use tidemill_storage::Snapshot;

use super::background::{Commit, Event, Report, spawn};
use super::control::Inspect;
use crate::committer::Draft;
use crate::upgrade::{Migrator, wipe_dead_tables};

/// A sweep that is done this soon shows in the checkpoint that asked for it; else in a later one.
const COMPACTION_WAIT_MAX: Duration = Duration::from_secs(1);

pub(super) enum Task {
    Write(Generation, Vec<Writes>),
    Checkpoint {
        draft: Box<Draft>,
        compact: bool,
    },
    /// For the committer, once all before it is there.
    Pass(Commit),
    Inspect(Inspect, Box<Snapshot>),
    /// Starts a migration, or with `None` ends it.
    Migrate(Option<Box<Migrator>>),
    /// Deletes the tables that the snapshot has no use for.
    DropUnusedTables(Box<Snapshot>),
    /// The store was not opened from the last checkpoint as it stands.
    Differs,
}

pub(super) struct Writer {
    store: Arc<dyn StateStore>,
    scratch: PathBuf,
    commits: Sender<Commit>,
    report: Report,
    /// Whether the store differs from its last snapshot.
    changed: bool,
    /// Whether there is something that only a sweep will get off the disk.
    needs_compaction: bool,
    /// Gives a message when the sweep in progress ends.
    compact: Option<Receiver<()>>,
    migrator: Option<Box<Migrator>>,
}

impl Writer {
    pub fn new(store: Arc<dyn StateStore>, scratch: PathBuf, commits: Sender<Commit>, report: Report) -> Self {
        Self { store, scratch, commits, report, changed: false, needs_compaction: false, compact: None, migrator: None }
    }

    pub fn run(mut self, tasks: &Receiver<Task>) -> Result<()> {
        loop {
            let is_scanning = self.migrator.as_ref().is_some_and(|migrator| !migrator.is_scanned());
            match if is_scanning { tasks.try_recv() } else { tasks.recv().map_err(Into::into) } {
                Ok(task) => self.perform(task)?,
                Err(TryRecvError::Empty) => self.migrate(|migrator, store| migrator.scan_page(store).map(drop)),
                Err(TryRecvError::Disconnected) => return Ok(()),
            }
        }
    }

    fn tell(&self, event: Event) {
        drop(self.report.send(Ok(event)));
    }

    fn perform(&mut self, task: Task) -> Result<()> {
        match task {
            Task::Write(generation, writes) => {
                if !writes.is_empty() {
                    self.write(Writes::joined(writes))?;
                }
                self.tell(Event::Written(generation));
            }
            Task::Checkpoint { mut draft, compact } => {
                self.store.expire(draft.snapshot.clocks.horizon());
                self.needs_compaction |= compact;
                self.compact()?;
                draft.files = self.snapshot()?;
                drop(self.commits.send(Commit::Draft(draft)));
            }
            Task::Pass(commit) => drop(self.commits.send(commit)),
            Task::Inspect(inspect, snapshot) => inspect(&*self.store, &snapshot),
            Task::Migrate(migrator) => {
                self.migrator = migrator;
                // One with nothing to scan has caught up already.
                self.migrate(|_, _| Ok(()));
            }
            Task::DropUnusedTables(snapshot) => {
                if wipe_dead_tables(&*self.store, &snapshot)? {
                    self.changed = true;
                    self.needs_compaction = true;
                    self.tell(Event::TablesDropped);
                }
            }
            Task::Differs => self.changed = true,
        }
        Ok(())
    }

    fn write(&mut self, mut writes: Writes) -> Result<()> {
        writes.write_to(&*self.store)?;
        self.changed = true;
        self.migrate(|migrator, store| {
            migrator.follow(writes.changes(), store)?;
            // The scan gets a share in step with the writes, so that a busy job cannot starve it.
            let mut scanned = 0;
            while scanned < writes.len() / 2 && !migrator.is_scanned() {
                scanned += migrator.scan_page(store)?;
            }
            Ok(())
        });
        Ok(())
    }

    /// A migration that fails is given up, which is no failure of the job.
    fn migrate(&mut self, work: impl FnOnce(&mut Migrator, &dyn StateStore) -> Result<()>) {
        let Some(mut migrator) = self.migrator.take() else { return };
        self.changed = true;
        if let Err(error) = work(&mut migrator, &*self.store) {
            return self.tell(Event::Migration(Err(error)));
        }
        if migrator.is_scanned() {
            self.tell(Event::Migration(Ok(migrator.migrated())));
        }
        self.migrator = Some(migrator);
    }

    fn compact(&mut self) -> Result<()> {
        self.collect_compaction(Duration::ZERO);
        if self.compact.is_none() && std::mem::take(&mut self.needs_compaction) {
            let (done, compact) = bounded(1);
            let store = self.store.clone();
            let report = self.report.clone();
            spawn("sweeper", self.report.clone(), move || {
                store.compact();
                drop(store);
                drop((done.send(()), report.send(Ok(Event::TablesDropped))));
                Ok(())
            })?;
            self.compact = Some(compact);
            self.collect_compaction(COMPACTION_WAIT_MAX);
        }
        Ok(())
    }

    fn collect_compaction(&mut self, wait: Duration) {
        self.changed |= self.compact.take_if(|compact| compact.recv_timeout(wait).is_ok()).is_some();
    }

    fn snapshot(&mut self) -> Result<Option<Files>> {
        if !std::mem::take(&mut self.changed) {
            return Ok(None);
        }
        let folder = self.scratch.join(format!("snapshot-{}", uuid::Uuid::new_v4()));
        self.store.snapshot(&folder).map(Some)
    }
}
