//! Reads an object, or each object of a glob or a prefix as a partition.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};
use tidemill_engine::checkpoint::Store;
use tidemill_engine::connector::{Found, Locator, Opened, Outages, Position, Reading, Source, Watcher};
use tidemill_engine::error::At;
use tidemill_engine::{Error, Result};

use super::location::Remote;
use crate::file::GLOB;
use crate::format::{Filled, Format, Input};

const LIST_INTERVAL: Duration = Duration::from_secs(2);
/// A request takes long whatever its size, so each asks for at least this much, and at most that.
const REQUEST_BYTES: (usize, usize) = (16 << 10, 8 << 20);

pub struct ObjectSource {
    objects: Objects,
    follow: bool,
    /// What was there when it was first opened until idle, so that a second run agrees.
    present: OnceLock<BTreeMap<String, ObjectMeta>>,
}

#[derive(Clone)]
struct Objects {
    remote: Remote,
    is_prefix: bool,
    format: Arc<Format>,
}

impl ObjectSource {
    /// With `is_prefix` it reads all that lies under the URL.
    pub fn new(remote: Remote, is_prefix: bool, format: Arc<Format>, follow: bool) -> Self {
        Self { objects: Objects { remote, is_prefix, format }, follow, present: OnceLock::new() }
    }

    /// Whether a source with this URL would read `object`.
    pub fn covers(read: &Remote, is_prefix: bool, object: &Remote) -> bool {
        let glob = glob::Pattern::new(&pattern(read, is_prefix));
        read.root() == object.root() && glob.is_ok_and(|glob| glob.matches_with(&object.key, GLOB))
    }
}

fn pattern(remote: &Remote, is_prefix: bool) -> String {
    if is_prefix { format!("{}/**/*", remote.key).trim_start_matches('/').into() } else { remote.key.clone() }
}

impl Objects {
    fn store(&self) -> Result<Store> {
        Ok(Store::remote(self.remote.bucket()?, self.remote.root()))
    }

    /// By URL.
    fn list(&self, store: &Store) -> Result<BTreeMap<String, ObjectMeta>> {
        let key = &self.remote.key;
        let pattern = pattern(&self.remote, self.is_prefix);
        let found: Vec<ObjectMeta> = match pattern.find(['*', '?', '[']) {
            None => {
                let path = Path::parse(key).at(store.place(key))?;
                store.request(key, async |objects| match objects.head(&path).await {
                    Err(object_store::Error::NotFound { .. }) => Ok(Vec::new()),
                    found => found.map(|found| vec![found]),
                })?
            }
            Some(wild) => {
                let glob = glob::Pattern::new(&pattern).at(store.place(key))?;
                let folder = Path::parse(pattern[..wild].rsplit_once('/').map_or("", |(folder, _)| folder))
                    .at(store.place(key))?;
                // Other writers leave empty markers such as `_SUCCESS`, which hold no record.
                let is_wanted = |found: &ObjectMeta| found.size > 0 && glob.matches_with(found.location.as_ref(), GLOB);
                let list = async |objects: &dyn object_store::ObjectStore| {
                    let all = objects.list(Some(&folder));
                    all.filter(|found| std::future::ready(found.as_ref().map_or(true, is_wanted))).try_collect().await
                };
                store.request(key, list)?
            }
        };
        Ok(found.into_iter().map(|found| (store.place(found.location.as_ref()), found)).collect())
    }

    fn absence(&self) -> Error {
        let (root, key) = (self.remote.root(), &self.remote.key);
        Error::Refused(format!("{root}/{key}: no object matches; name one, a glob, or a prefix that ends in `/`"))
    }

    /// `None` if `from` is no position in the object.
    fn open(
        &self,
        store: &Store,
        url: &str,
        object: &ObjectMeta,
        from: Position,
        share: usize,
    ) -> Result<Option<Found>> {
        let request_bytes = share.clamp(REQUEST_BYTES.0, REQUEST_BYTES.1) as u64;
        let input = ObjectInput {
            store: store.clone(),
            object: object.clone(),
            offset: 0,
            fetched: Bytes::new(),
            request_bytes,
        };
        let mut records = self.format.records(url, Box::new(input))?;
        let end = self.format.is_verbatim(url).then_some(object.size);
        let lag = Arc::new(move |done: Position| Some(end?.saturating_sub(done.offset)));
        let found = |records| Found {
            name: url.into(),
            locator: Locator::File(url.into()),
            from,
            end,
            lag,
            partition: Box::new(records),
        };
        Ok(records.seek(from)?.is_ok().then(|| found(records)))
    }
}

impl Source for ObjectSource {
    fn survey(&self) -> Result<Vec<String>> {
        let urls: Vec<_> = self.objects.list(&self.objects.store()?)?.into_keys().collect();
        if urls.is_empty() { Err(self.objects.absence()) } else { Ok(urls) }
    }

    fn open(&self, reading: &Reading<'_>) -> Result<Opened> {
        let (objects, store) = (&self.objects, self.objects.store()?);
        let mut listed = objects.list(&store)?;
        if reading.until_idle {
            listed = self.present.get_or_init(|| listed).clone();
        }
        let way_back = "put it back as it was, ";
        for url in reading.saved.keys().filter(|url| !listed.contains_key(**url)) {
            reading.lost(format!("{url} has gone, or the source's `path` no longer covers it"), way_back)?;
        }
        let is_endless = self.follow && !reading.until_idle;
        if listed.is_empty() && !is_endless {
            return Err(objects.absence());
        }
        let (patient, share) =
            (store.waiting_out(Some(reading.outages)), reading.read_ahead_bytes / listed.len().max(1));
        let mut partitions = Vec::new();
        for (url, object) in &listed {
            let from = reading.position(url).unwrap_or_default();
            let mut found = objects.open(&patient, url, object, from, share)?;
            if found.is_none() {
                reading.lost(format!("{url} has been replaced since line {} was read", from.line), way_back)?;
                found = objects.open(&patient, url, object, Position::default(), share)?;
            }
            partitions.extend(found);
        }
        let watcher = is_endless.then(|| {
            let (known, outages, read_ahead_bytes) =
                (listed.into_keys().collect(), reading.outages.clone(), reading.read_ahead_bytes);
            Box::new(Lister {
                objects: objects.clone(),
                store,
                outages,
                known,
                read_ahead_bytes,
                next: Instant::now() + LIST_INTERVAL,
            }) as _
        });
        Ok(Opened { partitions, watcher })
    }
}

struct Lister {
    objects: Objects,
    store: Store,
    outages: Outages,
    known: HashSet<String>,
    read_ahead_bytes: usize,
    next: Instant,
}

impl Watcher for Lister {
    fn discover(&mut self) -> Result<Vec<Found>> {
        let began = Instant::now();
        if began < self.next {
            return Ok(Vec::new());
        }
        let listed = self.objects.list(&self.store);
        // The other sources wait while it lists.
        self.next = Instant::now() + LIST_INTERVAL.max(began.elapsed() * 4);
        let mut listed = match listed {
            Err(Error::Unavailable { place, cause }) => {
                self.outages.note(&place, &cause);
                return Ok(Vec::new());
            }
            listed => listed?,
        };
        self.outages.end(&self.store.label);
        listed.retain(|url, _| self.known.insert(url.clone()));
        let (store, share) = (self.store.waiting_out(Some(&self.outages)), self.read_ahead_bytes / listed.len().max(1));
        listed
            .iter()
            .filter_map(|(url, object)| self.objects.open(&store, url, object, Position::default(), share).transpose())
            .collect()
    }
}

struct ObjectInput {
    store: Store,
    object: ObjectMeta,
    /// Of the first byte that has not been asked for.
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
