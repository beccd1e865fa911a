//! Collects the dead letters that have not been replayed, in a temporary file.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};

use tidemill_core::error::At;
use tidemill_core::record::{DeadLetter, Ledger, LetterId, Origin};
use tidemill_core::time::Timestamp;
use tidemill_core::{Error, Result};
use tidemill_pipeline::{Pipeline, ReadLetter};

const PLACE: &str = "a temporary file";

/// A copy, since the job adds to its own letters during a replay.
pub struct Pending {
    file: File,
    /// A letter that fails again is written again, and only its latest version counts.
    latest: HashMap<LetterId, Version>,
    /// How many of the letters that were read had been replayed.
    pub replayed: u64,
    /// Whether some letter was written with no id.
    has_bare: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    written_at: Timestamp,
    line: u64,
    origin_hash: u64,
}

fn hash(origin: &Origin) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(origin)
}

impl Pending {
    pub fn published(pipeline: &Pipeline, is_cluster: bool, ledger: &Ledger) -> Result<Self> {
        Self::collect(ledger, |add| {
            pipeline.read_dead_letters(is_cluster, |read| if ledger.knows(read.id()) { add(read) } else { Ok(()) })
        })
    }

    /// The letters in the user's file, all of which must be the job's.
    pub fn given(pipeline: &Pipeline, is_cluster: bool, ledger: &Ledger, file: &str) -> Result<Self> {
        // A job that starts over or goes back to a savepoint uses its numbers again, so compare the origins too.
        let published = pipeline.can_read_dead_letters()?.then(|| Self::published(pipeline, is_cluster, ledger));
        let published = published.transpose()?.map(|published| published.latest).unwrap_or_default();
        let is_known = |read: &ReadLetter| {
            ledger.knows(read.id())
                && published.get(read.id()).is_none_or(|own| own.origin_hash == hash(&read.letter.origin))
        };
        Self::collect(ledger, |add| {
            pipeline.read_given_letters(file, |read| match is_known(&read) {
                true => add(read),
                false => Err(Error::Refused(format!(
                    "{}: the job has no dead letter {} from {}; it may be from another job, or from before a restore or \
                     `--fresh`. Start again from `tidemill dead-letters export`",
                    read.place,
                    read.id(),
                    read.letter.origin
                ))),
            })
        })
    }

    fn collect(
        ledger: &Ledger,
        read: impl FnOnce(&mut dyn FnMut(ReadLetter) -> Result<()>) -> Result<()>,
    ) -> Result<Self> {
        let mut out = BufWriter::new(tempfile::tempfile().at(PLACE)?);
        let mut latest = HashMap::new();
        let mut line = 0;
        let mut replayed = 0;
        let mut has_bare = false;
        read(&mut |read| {
            has_bare |= read.id().is_place();
            if ledger.is_replayed(read.id()) {
                replayed += 1;
                return Ok(());
            }
            let version = latest.entry(read.id().clone()).or_default();
            *version =
                Version { written_at: read.written_at, line, origin_hash: hash(&read.letter.origin) }.max(*version);
            line += 1;
            serde_json::to_writer(&mut out, &read.letter).at(PLACE)?;
            out.write_all(b"\n").at(PLACE)
        })?;
        Ok(Self { file: out.into_inner().at(PLACE)?, latest, replayed, has_bare })
    }

    pub fn count(&self) -> u64 {
        self.latest.len() as u64
    }

    /// How many of the job's pending letters were not among those read. Letters with no id cannot be accounted for.
    pub fn missing(&self, ledger: &Ledger) -> u64 {
        if self.has_bare { 0 } else { ledger.pending().saturating_sub(self.count()) }
    }

    pub fn for_each(&mut self, mut visit: impl FnMut(DeadLetter) -> Result<()>) -> Result<()> {
        self.file.rewind().at(PLACE)?;
        for (number, line) in (0..).zip(BufReader::new(&self.file).lines()) {
            let letter: DeadLetter = serde_json::from_str(&line.at(PLACE)?).at(PLACE)?;
            if letter.replay.id.as_ref().is_some_and(|id| self.latest[id].line == number) {
                visit(letter)?;
            }
        }
        Ok(())
    }
}
