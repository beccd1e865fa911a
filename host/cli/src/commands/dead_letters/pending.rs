//! Collects the dead letters that have not been replayed, in a temporary file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};

use tidemill_core::error::At;
use tidemill_core::record::{DeadLetter, Ledger, LetterId};
use tidemill_core::time::Timestamp;
use tidemill_core::{Error, Result};
use tidemill_pipeline::{Pipeline, ReadLetter};

const PLACE: &str = "a temporary file";

/// A copy, since the job adds to its own letters during a replay.
pub struct Pending {
    file: File,
    /// For each id, the time and the line of its latest version. A letter that fails again is written again.
    latest: HashMap<LetterId, (Timestamp, u64)>,
    /// How many of the letters that were read had been replayed.
    pub replayed: u64,
}

/// Where letters are read from.
#[derive(Clone, Copy)]
pub enum Letters<'a> {
    Published { is_cluster: bool },
    Given(&'a str),
}

impl Pending {
    pub fn read(pipeline: &Pipeline, from: Letters<'_>, ledger: &Ledger) -> Result<Self> {
        let mut out = BufWriter::new(tempfile::tempfile().at(PLACE)?);
        let mut latest = HashMap::new();
        let mut lines = 0;
        let mut replayed = 0;
        let visit = |ReadLetter { letter, place, written_at }| {
            let id = letter.replay.id.clone().expect("the reader gives each an id");
            if !ledger.knows(&id) {
                let Letters::Given(_) = from else { return Ok(()) };
                return Err(Error::Refused(format!(
                    "{place}: the job has no dead letter {id}; it may be from another job, or from before a restore or \
                     `--fresh`. Start again from `tidemill dead-letters export`"
                )));
            }
            if ledger.is_replayed(&id) {
                replayed += 1;
                return Ok(());
            }
            let version = latest.entry(id).or_default();
            *version = (written_at, lines).max(*version);
            lines += 1;
            serde_json::to_writer(&mut out, &letter).at(PLACE)?;
            out.write_all(b"\n").at(PLACE)
        };
        match from {
            Letters::Published { is_cluster } => pipeline.read_dead_letters(is_cluster, visit)?,
            Letters::Given(file) => pipeline.read_given_letters(file, visit)?,
        }
        Ok(Self { file: out.into_inner().at(PLACE)?, latest, replayed })
    }

    pub fn count(&self) -> u64 {
        self.latest.len() as u64
    }

    /// How many of the job's pending letters were not among those read. Letters with no id cannot be accounted for.
    pub fn missing(&self, ledger: &Ledger) -> u64 {
        if self.latest.keys().any(LetterId::is_place) { 0 } else { ledger.pending().saturating_sub(self.count()) }
    }

    pub fn for_each(&mut self, mut visit: impl FnMut(DeadLetter) -> Result<()>) -> Result<()> {
        self.file.rewind().at(PLACE)?;
        for (number, line) in (0..).zip(BufReader::new(&self.file).lines()) {
            let letter: DeadLetter = serde_json::from_str(&line.at(PLACE)?).at(PLACE)?;
            if letter.replay.id.as_ref().is_some_and(|id| self.latest[id].1 == number) {
                visit(letter)?;
            }
        }
        Ok(())
    }
}
