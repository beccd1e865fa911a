//! One object as a partition. An object that has been read to its end is not opened again unless it changes.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use object_store::{GetOptions, ObjectMeta};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidemill_core::Result;
use tidemill_core::connector::{Found, Locator, Partition, Position, Quiet, Read, lost};
use tidemill_core::time::Timestamp;
use tidemill_storage::Store;

use crate::format::{Filled, Format, Input, Next, Records, StreamPosition};

const VERSION: u32 = 2;
/// The least and the most that the read-ahead asks for in one request. Even a small request is slow.
const REQUEST_BYTES: (usize, usize) = (16 << 10, 8 << 20);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ObjectPosition {
    stream: StreamPosition,
    /// The `version` of the object that was read.
    version: String,
    pub is_finished: bool,
}

impl ObjectPosition {
    pub fn read(position: &Position, url: &str) -> Result<Self> {
        match position.version() {
            1 => Ok(Self { stream: StreamPosition::from_version_1(position, url)?.0, ..Self::default() }),
            _ => position.read(VERSION, url),
        }
    }

    fn write(&self) -> Position {
        Position::new(VERSION, self, self.stream.offset)
    }
}

/// A text that changes whenever the object's bytes do.
pub fn version(object: &ObjectMeta) -> String {
    object.e_tag.clone().unwrap_or_else(|| format!("{} at {}", object.size, object.last_modified))
}

/// An object's metadata in the last listing. `None` once the object is no longer listed.
pub type Listed = Arc<Mutex<Option<ObjectMeta>>>;

/// What all of a source's objects share during one run.
pub struct Session {
    pub store: Store,
    pub format: Arc<Format>,
    pub source: String,
    pub skip_lost: bool,
    pub is_watched: bool,
}

struct Reader {
    session: Arc<Session>,
    url: String,
    listed: Listed,
    position: ObjectPosition,
    request_bytes: usize,
    /// The open reader, and the object that it reads.
    records: Option<(Records, ObjectMeta)>,
}

impl Session {
    /// `share` is the object's share of the read-ahead.
    pub fn partition(
        self: &Arc<Self>,
        url: &str,
        object: ObjectMeta,
        position: ObjectPosition,
        share: usize,
    ) -> Result<(Found, Listed)> {
        let listed = Arc::new(Mutex::new(Some(object.clone())));
        let request_bytes = share.clamp(REQUEST_BYTES.0, REQUEST_BYTES.1);
        let mut reader = Reader {
            session: self.clone(),
            url: url.into(),
            listed: listed.clone(),
            position,
            request_bytes,
            records: None,
        };
        let end = self.format.is_verbatim(url).then_some(object.size);
        // Check a replaced object now, so that the run is refused before it takes the job over.
        if reader.position.stream.offset > 0 && reader.position.version != version(&object) {
            reader.open(object)?;
        }
        let found = Found {
            name: url.into(),
            locator: Locator::File(url.into()),
            from: (reader.position.is_finished || reader.position.stream.offset > 0).then(|| reader.position.write()),
            end,
            lag: Arc::new(move |done| Some(end?.saturating_sub(done))),
            partition: Box::new(reader),
        };
        Ok((found, listed))
    }
}

impl Reader {
    fn open(&mut self, object: ObjectMeta) -> Result<()> {
        let Session { store, format, source, skip_lost, .. } = &*self.session;
        let request_bytes = self.request_bytes as u64;
        let input = ObjectInput {
            store: store.clone(),
            object: object.clone(),
            offset: 0,
            fetched: Bytes::new(),
            request_bytes,
        };
        let mut records = format.records(&self.url, Box::new(input))?;
        let Ok(stream) = records.seek(&self.position.stream, self.position.version == version(&object))? else {
            let what = format!("{} has been replaced since line {} was read", self.url, self.position.stream.line);
            lost(source, *skip_lost, what, "put it back as it was, ")?;
            self.position = ObjectPosition::default();
            return self.open(object);
        };
        self.position = ObjectPosition { stream, version: version(&object), is_finished: false };
        self.records = Some((records, object));
        Ok(())
    }
}

impl Partition for Reader {
    fn read(&mut self, bytes: usize) -> Result<Read> {
        if self.records.is_none() {
            let listed = self.listed.lock().clone();
            match listed {
                Some(object) if !self.position.is_finished || self.position.version != version(&object) => {
                    self.open(object)?
                }
                Some(_) => return Ok(if self.session.is_watched { Read::Dormant } else { Read::End }),
                None if self.position.is_finished => return Ok(Read::Gone),
                None => {
                    let what = format!("{} was deleted before it had been read", self.url);
                    return lost(&self.session.source, self.session.skip_lost, what, "put it back, ")
                        .map(|()| Read::Gone);
                }
            }
        }
        let (records, object) = self.records.as_mut().expect("it was just opened");
        let Next::Piece(piece) = records.read(bytes)? else {
            self.records = None;
            self.position.is_finished = true;
            return Ok(Read::Moved(self.position.write()));
        };
        self.position.stream = piece.end();
        self.position.is_finished = self.session.format.is_verbatim(&self.url)
            && !records.is_open()
            && self.position.stream.offset == object.size;
        self.records.take_if(|_| self.position.is_finished);
        let last = self.position.clone();
        Ok(Read::Block(piece.into_block(move |stream| {
            let is_finished = last.is_finished && stream.offset == last.stream.offset;
            ObjectPosition { stream, is_finished, version: last.version.clone() }.write()
        })))
    }

    /// An object never grows, so while following it is idle at once. Otherwise, as for a file, its age suggests how
    /// soon the next run may find another.
    fn quiet(&self) -> Quiet {
        let written = self.listed.lock().as_ref().map(|object| Timestamp(object.last_modified.timestamp_millis()));
        Quiet { since: written.filter(|_| !self.session.is_watched).or(Some(Timestamp::NONE)), unfinished_line: None }
    }
}

struct ObjectInput {
    store: Store,
    object: ObjectMeta,
    /// The offset of the first byte that has not been requested.
    offset: u64,
    fetched: Bytes,
    request_bytes: u64,
}

impl Input for ObjectInput {
    fn fill(&mut self, buffer: &mut Vec<u8>, bytes: usize) -> io::Result<Filled> {
        if self.fetched.is_empty() {
            let range = self.offset..self.object.size.min(self.offset + self.request_bytes.max(bytes as u64));
            if range.is_empty() {
                self.fetched = Bytes::new();
                return Ok(Filled::End);
            }
            let options =
                GetOptions { range: Some(range.into()), if_match: self.object.e_tag.clone(), ..GetOptions::default() };
            let path = &self.object.location;
            let fetched = self
                .store
                .request(path.as_ref(), async |objects| objects.get_opts(path, options.clone()).await?.bytes().await);
            self.fetched = fetched.map_err(io::Error::other)?;
            self.offset += self.fetched.len() as u64;
        }
        buffer.extend_from_slice(&self.fetched.split_to(bytes.min(self.fetched.len())));
        Ok(Filled::Some)
    }

    fn jump(&mut self, bytes: u64) -> io::Result<u64> {
        let held = self.fetched.split_to((bytes as usize).min(self.fetched.len())).len() as u64;
        let unfetched = (bytes - held).min(self.object.size - self.offset);
        self.offset += unfetched;
        Ok(held + unfetched)
    }
}
