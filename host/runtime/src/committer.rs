//! Owns a job's checkpoints: uploads, commits the manifest, publishes, and cleans up, in that order.
//!
//! If a sink rejects records, a further manifest commits their dead letters straight away. Until then the last manifest
//! keeps the staged output, so that recovery repeats the publish and finds the same records.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use either::Either::{self, Left, Right};
use object_store::PutPayload;
use tidemill_core::connector::{Outages, Rejections, Sink};
use tidemill_core::error::{At, Error, Result};
use tidemill_core::store::{Files, StateBackend};
use tidemill_core::time::{Timestamp, start_timing};
use tidemill_dataflow::graph::Graph;
use tidemill_dataflow::metrics::Activity;
use tidemill_dataflow::operator::Node;
use tidemill_dataflow::step::render_dead_letters;
use tidemill_storage::{CheckpointId, Listed, Manifest, Object, Saved, SinkRecord, Snapshot, SstCache, Store};
use uuid::Uuid;

use crate::metrics::Metrics;
use crate::rejected::{Letter, RejectionRules, Uncounted};
use crate::runtime_control::RuntimeControl;
use crate::staging::Committing;
use crate::uploads::Uploads;

/// How long the ownership check that follows a manifest also serves for its publishes and its clean-up. No check can
/// rule out a takeover just after it, so each of those steps is harmless to a new owner.
const CHECK_AGE_MAX: Duration = Duration::from_secs(1);
/// Uploads of up to this size do not wait for the ownership check, since little is wasted if it fails.
const UNCHECKED_BYTES_MAX: u64 = 4 << 20;

/// A checkpoint whose objects have yet to be uploaded.
pub(crate) struct Draft {
    /// The commit fills in its `files` and `modules`.
    pub snapshot: Snapshot,
    pub taken_at: Timestamp,
    /// The operators' code, by digest.
    pub modules: BTreeMap<String, Bytes>,
    /// The output to publish, for each of the snapshot's sinks.
    pub staged: Vec<PutPayload>,
    /// A snapshot of the state store, in the scratch folder. `None` if the store is unchanged since the last one.
    pub files: Option<Files>,
    /// Set if `staged` counts against memory that the job shares with others.
    pub committing: Option<Committing>,
}

pub(crate) struct Committer {
    store: Store,
    /// The sinks, by target.
    sinks: BTreeMap<String, Arc<dyn Sink>>,
    backend: Arc<dyn StateBackend>,
    outages: Outages,
    metrics: Arc<Metrics>,
    attempt: CheckpointId,
    last: Manifest,
    /// When `last` was found to be the newest manifest. `None` until recovery has published.
    checked_at: Option<Instant>,
    /// Whether the manifest before `last` holds staged output itself.
    has_output_in_previous: bool,
    listed: Listed,
    /// The manifests and the objects that the next clean-up deletes.
    old_manifests: Vec<CheckpointId>,
    garbage: Vec<String>,
    /// Objects that `last` does not need, but the previous manifest or a pin does. The previous manifest is kept for
    /// any reader that has just listed it.
    retired: Vec<String>,
    pins: Vec<Weak<Saved>>,
    pub runtime_control: RuntimeControl,
    /// `None` for a committer that runs no job.
    pub rejection_rules: Option<RejectionRules>,
    uncounted: Uncounted,
    /// Objects that the start did not read, each with the local copy that it used instead. The scrub checks them.
    unread: Vec<(Object, Either<PathBuf, Bytes>)>,
}

/// One process's ownership of a job.
pub(crate) struct Ownership {
    store: Store,
    owner: Uuid,
}

impl Ownership {
    /// Returns `Error::Fenced` in place of `error` if another process has taken the job over. A new owner deletes
    /// objects and input, and advances the sinks, so the old owner sees a takeover as some other failure.
    pub fn check_fenced(&self, error: Error) -> Error {
        match error {
            Error::Unavailable { .. } | Error::Fenced => error,
            _ if matches!(self.store.latest(), Ok(Some(last)) if last.owner != self.owner) => {
                tracing::debug!(target: crate::LOG_TARGET, "the take-over showed as: {:?}", error.to_string());
                Error::Fenced
            }
            error => error,
        }
    }
}

impl Committer {
    /// Becomes the job's owner by committing `manifest`, which fences any older process.
    pub fn claim(
        store: Store,
        mut manifest: Manifest,
        sinks: BTreeMap<String, Arc<dyn Sink>>,
        backend: Arc<dyn StateBackend>,
        outages: Outages,
        metrics: Arc<Metrics>,
    ) -> Result<Self> {
        manifest.snapshot.partition_list = None;
        store.create(&manifest)?;
        let store = store.waiting_out(Some(&outages));
        let committer = Self {
            store,
            sinks,
            backend,
            outages,
            metrics,
            attempt: manifest.id,
            last: manifest,
            checked_at: None,
            has_output_in_previous: false,
            listed: Listed::default(),
            old_manifests: Vec::new(),
            garbage: Vec::new(),
            retired: Vec::new(),
            pins: Vec::new(),
            runtime_control: RuntimeControl::default(),
            rejection_rules: None,
            uncounted: Uncounted::default(),
            unread: Vec::new(),
        };
        committer.check_owner()?;
        Ok(committer)
    }

    pub fn last(&self) -> &Manifest {
        &self.last
    }

    /// The last manifest without its staged output. That output is always published by the time this can be called.
    pub fn published(&self) -> Manifest {
        let mut manifest = self.last.clone();
        manifest.snapshot.sinks.iter_mut().for_each(|sink| sink.staged = None);
        manifest
    }

    /// The dead letters that have been committed since the last call. The next draft must count them.
    pub fn take_uncounted(&mut self) -> Uncounted {
        std::mem::take(&mut self.uncounted)
    }

    /// Keeps the last checkpoint's objects for as long as the returned value is held.
    pub fn pin(&mut self) -> Arc<Saved> {
        let pin = Arc::new(Saved { store: self.store.waiting_out(None), manifest: self.published() });
        self.pins.push(Arc::downgrade(&pin));
        pin
    }

    /// Checks that the newest manifest is ours, and returns the ids of all manifests. Having created a manifest does
    /// not prove ownership: a fenced process can create one whose id the new owner has already cleaned up.
    fn check_owner(&self) -> Result<Vec<CheckpointId>> {
        let ids = self.store.manifest_ids()?;
        // If ours is the only manifest, and is not the claim, the others were deleted just before it was created.
        let is_alone = ids.len() == 1 && self.last.id != self.attempt;
        match ids.last() {
            Some(last) if *last != self.last.id => Err(Error::Fenced),
            Some(_) if !is_alone => Ok(ids),
            _ => Err(Error::damaged(&self.store.label, "its checkpoints were deleted while the job ran")),
        }
    }

    /// Like `check_owner`, unless that has just been done.
    fn recheck_owner(&self) -> Result<()> {
        match self.checked_at {
            Some(at) if at.elapsed() < CHECK_AGE_MAX => Ok(()),
            _ => self.check_owner().map(drop),
        }
    }

    /// Checks ownership, and notes the manifests that are no longer kept: all but the last two.
    fn confirm_owner(&mut self) -> Result<()> {
        let began = start_timing();
        self.old_manifests = self.check_owner()?;
        self.old_manifests.retain(|id| id.next() < self.last.id);
        self.checked_at = Some(began);
        Ok(())
    }

    pub fn ownership(&self) -> Ownership {
        Ownership { store: self.store.waiting_out(None), owner: self.last.owner }
    }

    /// Finishes a publish that a crash may have cut short, and deletes the objects that crashes left behind.
    pub fn recover(&mut self) -> Result<()> {
        let mut rejected = Vec::new();
        for record in &self.last.snapshot.sinks {
            if let Some(sink) = self.sinks.get(&record.target) {
                sink.resume(record.staged_from(), record.staged.is_some())?;
            }
            if let Some(staged) = &record.staged {
                rejected.extend(self.publish(record, &self.store.get(staged)?)?);
            }
        }
        self.find_garbage()?;
        self.confirm_owner()?;
        self.commit_rejected(rejected)?;
        self.clean_up()
    }

    /// Adds the objects of earlier processes to the next clean-up, which spares those that are still needed.
    fn find_garbage(&mut self) -> Result<()> {
        // Leave later attempts' objects alone. If we have been fenced meanwhile, they belong to the new owner.
        let attempt_of = |path: &str| path.split('/').nth(2)?.parse().ok().map(CheckpointId);
        self.garbage = self.store.list(&self.store.data())?;
        self.garbage.retain(|path| attempt_of(path).is_some_and(|attempt| attempt < self.attempt));
        Ok(())
    }

    /// Deletes all that the last checkpoint does not need, including the checkpoint before it. Publishes nothing.
    pub fn drop_history(&mut self) -> Result<()> {
        self.find_garbage()?;
        self.advance(self.last.clone(), &[])?;
        self.clean_up()
    }

    /// Commits and publishes a checkpoint. Call `clean_up` afterwards.
    pub fn commit(&mut self, draft: Draft) -> Result<()> {
        let Draft { mut snapshot, taken_at, modules, staged, files, committing: _committing } = draft;
        let prefix = self.next_prefix();
        let mut uploads = Uploads::new(&self.store, prefix.clone());
        snapshot.files = match &files {
            Some(files) => self.add_files(files, &snapshot, &mut uploads)?,
            None => self.last.snapshot.files.clone(),
        };
        for (digest, code) in modules {
            match self.last.snapshot.modules.get(&digest) {
                Some(known) => drop(snapshot.modules.insert(digest, known.clone())),
                None => uploads.add_module(digest, code),
            }
        }
        for (index, lines) in staged.iter().enumerate().filter(|(_, lines)| lines.content_length() > 0) {
            uploads.add_staged(index, lines.clone());
        }
        self.upload_if_owner(uploads, &mut snapshot)?;
        let is_new = |object: &Object| object.path.starts_with(&format!("{prefix}-"));
        let sst_cache = files.as_ref().and_then(|files| files.folder.parent()).map(SstCache::within);
        if let Some((files, sst_cache)) = files.zip(sst_cache.as_ref()) {
            for (name, object) in &snapshot.files {
                if is_new(object) && self.backend.is_immutable(name) {
                    sst_cache.add(&snapshot, object, &files.folder.join(name));
                }
            }
            std::fs::remove_dir_all(&files.folder).at(files.folder.display())?;
        }
        for (index, (record, lines)) in snapshot.sinks.iter().zip(&staged).enumerate() {
            let has_grown = self.last.snapshot.sink(&record.target).is_none_or(|last| last.end != record.end);
            if has_grown && lines.content_length() == 0 {
                // This sink's output was written without staging. It must be durable before its input counts as done.
                let sync = || self.outages.retry(|| self.sinks[&record.target].sync());
                self.metrics.committing.time(Activity::Sink(index), sync)?;
            }
        }
        self.listed.choose(&mut snapshot, &self.last.snapshot, &self.store, format!("{prefix}-partitions.json"))?;
        let uploaded = snapshot.objects().filter(|object| is_new(object)).map(|object| object.bytes).sum();
        self.advance(Manifest { taken_at, snapshot, ..self.published() }, &staged)?;
        self.metrics.checkpoint_done(&self.last, uploaded);
        sst_cache.map_or(Ok(()), |sst_cache| sst_cache.keep_only(&self.last.snapshot))
    }

    /// Adds the files that the last checkpoint lacks to `uploads`, and returns the objects of the others. An object is
    /// reused only within a lineage, since the same name can mean a different file in another.
    fn add_files(&self, files: &Files, snapshot: &Snapshot, uploads: &mut Uploads) -> Result<BTreeMap<String, Object>> {
        let is_same_lineage = snapshot.lineage == self.last.snapshot.lineage;
        let mut reused = BTreeMap::new();
        for name in &files.names {
            let is_immutable = self.backend.is_immutable(name);
            match self.last.snapshot.files.get(name).filter(|_| is_same_lineage && is_immutable) {
                Some(known) => drop(reused.insert(name.clone(), known.clone())),
                None => uploads.add_file(name.clone(), files.folder.join(name), is_immutable)?,
            }
        }
        Ok(reused)
    }

    /// Sends `uploads`, and checks ownership, since the next manifest refers to objects that a new owner may have
    /// deleted. With a remote store and little to send, it does both at once to save a round trip.
    fn upload_if_owner(&self, uploads: Uploads, snapshot: &mut Snapshot) -> Result<()> {
        if !self.store.is_remote() || uploads.bytes()? > UNCHECKED_BYTES_MAX {
            self.check_owner()?;
            return uploads.send(&self.store, snapshot);
        }
        let paths = uploads.paths();
        let store = &self.store;
        let (checked, sent) = std::thread::scope(|threads| {
            let sending = std::thread::Builder::new().name("upload".into());
            let sending = sending.spawn_scoped(threads, || uploads.send(store, snapshot)).at("a new thread")?;
            Ok((self.check_owner(), sending.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
        })?;
        if let Err(Error::Fenced | Error::Damaged { .. }) = checked {
            // No manifest will name these. If they cannot be deleted now, the job's next start deletes them.
            drop(store.waiting_out(None).delete_all(&paths));
        }
        checked.and(sent)
    }

    /// Lists the objects for the scrub to check. Must be called before the state is restored, since a restore adds to
    /// the SST cache.
    pub fn note_unread(&mut self, sst_cache: &SstCache, graph: &Graph) {
        let snapshot = &self.last.snapshot;
        let table = |object: &Object| Some((object.clone(), Left(sst_cache.find(snapshot, object)?)));
        let module =
            |node: &Arc<Node>| Some((snapshot.modules.get(&node.digest)?.clone(), Right(node.plan.module.code())));
        self.unread =
            snapshot.files.values().filter_map(table).chain(graph.operators.iter().filter_map(module)).collect();
    }

    /// Verifies one object that the start did not read, and repairs it from the local copy if it is damaged. Returns
    /// false if none is left.
    pub fn scrub(&mut self) -> Result<bool> {
        let is_needed = |(object, _): &(Object, _)| self.last.snapshot.objects().any(|needed| needed == object);
        let Some((object, copy)) = std::iter::from_fn(|| self.unread.pop()).find(is_needed) else { return Ok(false) };
        let repair = || match &copy {
            Left(file) => self.store.upload(object.path.clone(), file),
            Right(code) => self.store.put(object.path.clone(), code.clone().into()),
        };
        match self.store.verify_all(&[&object]) {
            Err(Error::Damaged { place, cause }) if self.check_owner().and_then(|_| repair())? == object => {
                tracing::warn!("{place} was damaged, and is replaced by its copy on the local disk: {cause}");
            }
            read => read?,
        }
        Ok(true)
    }

    /// Ends a run. Scrubs briefly, then records that all output is published, so that a stopped job keeps no copy of
    /// it.
    pub fn close(&mut self) -> Result<()> {
        /// Lets short runs make progress with the scrub, without delaying a stop for long.
        const SCRUB_TIME_MAX: Duration = Duration::from_millis(500);
        let began = start_timing();
        while began.elapsed() < SCRUB_TIME_MAX && self.scrub()? {}
        self.record_published()?;
        if self.has_output_in_previous {
            self.advance(self.published(), &[])?;
        }
        self.clean_up()
    }

    pub fn record_published(&mut self) -> Result<()> {
        self.flush_sinks(|_| true)?;
        let published = self.published();
        if published == self.last { Ok(()) } else { self.advance(published, &[]) }
    }

    pub fn is_flush_due(&self) -> bool {
        self.sinks.values().any(|sink| sink.is_flush_due())
    }

    /// Has the chosen sinks show the output that they have kept back.
    pub fn flush_sinks(&self, is_chosen: impl Fn(&dyn Sink) -> bool) -> Result<()> {
        for (index, record) in self.last.snapshot.sinks.iter().enumerate() {
            if let Some(sink) = self.sinks.get(&record.target).filter(|sink| is_chosen(&***sink)) {
                // Any other flush comes straight after a checkpoint, which has checked this.
                if sink.is_flush_due() {
                    self.check_owner()?;
                }
                self.metrics.committing.time(Activity::Sink(index), || self.outages.retry(|| sink.flush()))?;
            }
        }
        Ok(())
    }

    fn advance(&mut self, mut manifest: Manifest, staged: &[PutPayload]) -> Result<()> {
        manifest.id = self.last.id.next();
        self.store.create(&self.listed.shorten(&manifest))?;
        let previous = std::mem::replace(&mut self.last, manifest).snapshot;
        self.has_output_in_previous = previous.has_inline_output();
        self.confirm_owner()?;
        let mut rejected = Vec::new();
        for (record, lines) in self.last.snapshot.sinks.iter().zip(staged).filter(|(record, _)| record.staged.is_some())
        {
            rejected.extend(self.publish(record, lines)?);
        }
        let lasting = previous.lasting_objects().filter_map(Object::stored_path);
        let needed: BTreeSet<_> = self.last.snapshot.objects().map(|object| &object.path).collect();
        let retiring = lasting.filter(|path| !needed.contains(path)).cloned().collect();
        self.garbage.append(&mut std::mem::replace(&mut self.retired, retiring));
        self.garbage.extend(previous.sinks.iter().filter_map(|sink| sink.staged.as_ref()?.stored_path().cloned()));
        self.commit_rejected(rejected)
    }

    /// Commits and publishes the dead letters for what the sinks rejected of the last manifest's output.
    fn commit_rejected(&mut self, mut rejected: Vec<Letter>) -> Result<()> {
        let Some(rules) = self.rejection_rules.as_ref().filter(|_| !rejected.is_empty()) else { return Ok(()) };
        let mut manifest = self.published();
        let series = manifest.snapshot.rejection_series(&manifest.job);
        let ledger = &mut manifest.snapshot.dead_letters;
        rejected.iter_mut().for_each(|(_, letter)| letter.replay.id = Some(ledger.issue(&series)));
        let letters = rejected.iter().map(|(_, letter)| letter);
        let target = &rules.dead_letters.target;
        let lines = PutPayload::from(render_dead_letters(letters.clone(), &*self.sinks[target], manifest.taken_at)?);
        let uncounted = Uncounted::new(&rejected, lines.content_length() as u64, ledger.clone());
        uncounted.add_to_totals(&mut manifest.snapshot.totals);

        let sinks = &mut manifest.snapshot.sinks;
        // A restore claims the job's own last snapshot, which may predate a change of [errors].
        if sinks.iter().all(|sink| sink.target != *target) {
            sinks.push(rules.dead_letters.clone());
        }
        let index = sinks.iter().position(|sink| sink.target == *target).expect("it is one of them");
        sinks[index].end += uncounted.bytes;
        sinks[index].staged =
            Some(self.store.put(format!("{}-sink-{index}.jsonl", self.next_prefix()), lines.clone())?);
        let mut staged = vec![PutPayload::new(); sinks.len()];
        staged[index] = lines;
        self.metrics.note_dead_letters(letters, manifest.taken_at);
        self.uncounted.merge(&uncounted);
        self.advance(manifest, &staged)
    }

    /// The prefix of the next manifest's objects. It names the owner too, because ids start again if the checkpoints are
    /// deleted, and a process that has yet to notice must not overwrite its successor's objects.
    fn next_prefix(&self) -> String {
        format!("{}/{}/{}-{:08x}", self.store.data(), self.attempt, self.last.id.next(), self.last.owner.as_fields().0)
    }

    fn publish(&self, record: &SinkRecord, lines: &PutPayload) -> Result<Vec<Letter>> {
        let index =
            self.last.snapshot.sinks.iter().position(|other| other.target == record.target).expect("it is one of them");
        let mut is_retry = false;
        self.outages.retry(|| {
            if std::mem::replace(&mut is_retry, true) { self.check_owner().map(drop) } else { self.recheck_owner() }?;
            let publish = |rejections: &mut Rejections| {
                let publish = || self.sinks[&record.target].publish(record.staged_from(), lines, rejections);
                self.metrics.committing.time(Activity::Sink(index), publish)
            };
            let rules = self.rejection_rules.as_ref().expect("only a job has staged output");
            rules.collect(&record.target, self.last.id, publish)
        })
    }

    /// Deletes the manifests and objects that earlier commits have left unneeded.
    pub fn clean_up(&mut self) -> Result<()> {
        self.pins.retain(|pin| pin.strong_count() > 0);
        let pins: Vec<_> = self.pins.iter().filter_map(Weak::upgrade).collect();
        let needed: BTreeSet<_> = self.last.snapshot.objects().map(|object| &object.path).collect();
        let pinned = pins.iter().flat_map(|pin| pin.manifest.snapshot.objects());
        let pinned: BTreeSet<_> = pinned.map(|object| &object.path).collect();
        let mut paths: Vec<_> = self.old_manifests.drain(..).map(|id| self.store.manifest_path(id)).collect();
        for path in self.garbage.drain(..).filter(|path| !needed.contains(path)) {
            if pinned.contains(&path) || self.runtime_control.get().keeps_objects {
                self.retired.push(path)
            } else {
                paths.push(path)
            }
        }
        if paths.is_empty() {
            return Ok(());
        }
        self.recheck_owner()?;
        self.store.delete_all(&paths)
    }
}
