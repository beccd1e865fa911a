//! Reads dead letters back: from where the job has written them, or from a file of corrected ones.

use std::time::Duration;

use serde_json::value::RawValue;
use tidemill_connectors::connector::{OutputFiles, Share};
use tidemill_core::connector::{Block, Locator, Outages, Positions, Read, Reading};
use tidemill_core::error::At;
use tidemill_core::limits::Caps;
use tidemill_core::plan::TimePlan;
use tidemill_core::record::{DeadLetter, LetterId};
use tidemill_core::time::Timestamp;
use tidemill_core::{Error, Result};

use crate::tables::SourceTable;
use crate::{Pipeline, STDIO};

const SOURCE_NAME: &str = "dead-letters";
const BLOCK_BYTES: usize = 1 << 20;
const READ_AHEAD_BYTES: usize = 16 << 20;
const PAUSE: Duration = Duration::from_millis(2);
/// How long a broker may send nothing.
const WAIT_MAX: Duration = Duration::from_secs(60);

/// A letter that has been read, which always has an id.
pub struct ReadLetter {
    pub letter: DeadLetter,
    /// Where it is, for messages.
    pub place: String,
    /// When a topic got the letter. Partitions are read one after another, so their order does not show that.
    pub written_at: Timestamp,
}

impl ReadLetter {
    pub fn id(&self) -> &LetterId {
        self.letter.replay.id.as_ref().expect("the reader gives each letter an id")
    }
}

/// A source's table, and how to take what it reads.
struct LetterSource {
    table: toml::Table,
    /// Whether the job wrote the letters, as opposed to the user.
    is_own: bool,
    is_csv: bool,
    /// If the letters are in one file, its path as the pipeline file spells it.
    file: Option<String>,
}

fn at_path(path: String) -> toml::Table {
    toml::Table::from_iter([("path".into(), path.into())])
}

impl Pipeline {
    /// Whether the dead letters go to a file, a folder or a topic.
    pub fn can_read_dead_letters(&self) -> Result<bool> {
        Ok(self.file.errors.kafka.is_some() || self.outputs()?.last().is_some_and(|output| output.files().is_some()))
    }

    /// Visits every letter that the job has published.
    pub fn read_dead_letters(&self, is_cluster: bool, visit: impl FnMut(ReadLetter) -> Result<()>) -> Result<()> {
        let output = if is_cluster { self.shared_outputs() } else { self.outputs() }?.pop().expect("they come last");
        let topic = self.tables.get("errors").and_then(|errors| errors.get("kafka")?.as_table());
        let mut table = match (output.files(), topic) {
            (Some(OutputFiles::File(path)), _) if !path.exists() => return Ok(()),
            (Some(OutputFiles::File(path)), _) => {
                at_path(glob::Pattern::escape(&std::path::absolute(&path).at(path.display())?.to_string_lossy()))
            }
            (Some(OutputFiles::Folder { folder, .. }), _) => {
                if !folder.exists() || !folder.open()?.list("")?.iter().any(|path| path.contains("part-")) {
                    return Ok(());
                }
                let folder = glob::Pattern::escape(&folder.absolute()?.to_string());
                at_path(format!("{}/**/part-*", folder.trim_end_matches('/')))
            }
            (None, Some(topic)) => {
                let mut topic = topic.clone();
                topic.retain(|key, _| ["brokers", "topic", "properties"].contains(&key));
                toml::Table::from_iter([("kafka".into(), topic.into())])
            }
            (None, None) => {
                return Err(Error::Refused(format!(
                    "the dead letters go to {}, which Tidemill cannot read back; save them as JSON Lines, and give \
                     that file with `--from`",
                    self.show(&output.plan.target)
                )));
            }
        };
        let is_csv = output.is_csv();
        table.insert("format".into(), if is_csv { "csv" } else { "jsonl" }.into());
        let file = matches!(output.files(), Some(OutputFiles::File(_))).then_some(output.plan.target);
        self.read_letters(&LetterSource { table, is_own: true, is_csv, file }, visit)
    }

    /// Visits the letters in a file that the user names, which may also be a URL or standard input.
    pub fn read_given_letters(&self, file: &str, visit: impl FnMut(ReadLetter) -> Result<()>) -> Result<()> {
        let path = match file == STDIO || file.contains("://") {
            true => file.into(),
            false => {
                std::fs::metadata(file).at(file)?;
                glob::Pattern::escape(&std::path::absolute(file).at(file)?.to_string_lossy())
            }
        };
        self.read_letters(&LetterSource { table: at_path(path), is_own: false, is_csv: false, file: None }, visit)
    }

    fn read_letters(&self, source: &LetterSource, mut visit: impl FnMut(ReadLetter) -> Result<()>) -> Result<()> {
        let table: SourceTable = toml::from_str(&source.table.to_string()).at(SOURCE_NAME)?;
        let plan = self.build_source(SOURCE_NAME, &table, Caps::GREATEST, Share::default(), true)?;
        // A survey fails at once where opening would wait for a server to come back.
        plan.source.survey()?;
        let opened = plan.source.open_read_only(&Reading {
            source: SOURCE_NAME,
            saved: Positions::new(),
            orphans: &Positions::new(),
            // The job may be in the middle of a line.
            until_idle: source.is_own,
            idle_after: TimePlan::IDLE_AFTER,
            skip_lost: true,
            read_ahead_bytes: READ_AHEAD_BYTES,
            outages: &Outages::default(),
        })?;
        // A topic's partitions share their fetches, so read them in turn. Files are read one after another.
        let mut partitions = std::collections::VecDeque::from(opened.partitions);
        let mut waited = Duration::ZERO;
        while let Some(mut found) = partitions.pop_front() {
            match found.partition.read(BLOCK_BYTES)? {
                Read::End | Read::Gone => continue,
                Read::Block(block) => {
                    waited = Duration::ZERO;
                    (0..block.records.len())
                        .try_for_each(|row| visit(source.letter(&block, row, &found.locator)?))?;
                }
                Read::Moved(_) => {}
                _ if waited > WAIT_MAX && source.is_own => {
                    return Err(Error::io(&found.locator, "it cannot be read to its end"));
                }
                _ => {
                    std::thread::sleep(PAUSE);
                    waited += PAUSE;
                }
            }
            if matches!(found.locator, Locator::Topic(..)) {
                partitions.push_back(found)
            } else {
                partitions.push_front(found)
            }
        }
        Ok(())
    }
}

impl LetterSource {
    /// A name that stays the same wherever the job runs.
    fn partition_name(&self, locator: &Locator) -> String {
        match (locator, &self.file) {
            (_, Some(file)) => file.clone(),
            (Locator::File(part), None) => part.rsplit('/').take(2).collect::<Vec<_>>().join(" in "),
            _ => locator.to_string(),
        }
    }

    fn letter(&self, block: &Block, row: usize, locator: &Locator) -> Result<ReadLetter> {
        let line = block.records[row].line;
        let range = &block.records[row].value;
        let json = &block.data[range.start as usize..range.end as usize];
        let place =
            format!("{locator}, {} {line}", if matches!(locator, Locator::Topic(..)) { "offset" } else { "line" });
        let refuse = |why: String| {
            let way_out =
                if self.is_own { "" } else { "; edit only the `record` of what `tidemill dead-letters export` prints" };
            Error::Refused(format!("{place} is not a dead letter: {why}{way_out}"))
        };
        if let Some((_, cause)) = block.refused.iter().find(|(refused, _)| *refused == row) {
            return Err(refuse(cause.clone()));
        }
        let parsed = if self.is_csv { from_cells(json) } else { serde_json::from_slice(json) };
        let mut letter: DeadLetter = parsed.map_err(|error| refuse(error.to_string().replace("line 1 ", "")))?;
        if letter.replay.id.is_none() {
            if !self.is_own {
                return Err(refuse("it has no `replay.id`".into()));
            }
            letter.replay.id = Some(LetterId::of_place(&self.partition_name(locator), line));
        }
        let written_at = block.messages.get(row).and_then(|message| message.time).unwrap_or(Timestamp::NONE);
        Ok(ReadLetter { letter, place, written_at })
    }
}

/// Reads a row of CSV, in which `origin` and `record` are text.
fn from_cells(row: &[u8]) -> serde_json::Result<DeadLetter> {
    let mut cells: indexmap::IndexMap<String, Box<RawValue>> = serde_json::from_slice(row)?;
    for (_, cell) in cells.iter_mut().filter(|(name, _)| ["origin", "record"].contains(&name.as_str())) {
        if let Some(json) = serde_json::from_str(cell.get()).ok().and_then(|text| RawValue::from_string(text).ok()) {
            *cell = json;
        }
    }
    serde_json::from_str(&serde_json::to_string(&cells)?)
}
