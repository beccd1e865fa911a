//! Turns a block of a source's bytes into records with times and keys. Runs on any worker.

use std::sync::Arc;

use parking_lot::Mutex;
use tidemill_core::buffer::Padded;
use tidemill_core::connector::{Block, Framed, Locator, Message, Position, ShuffleInfo};
use tidemill_core::json::{self, Field, Found};
use tidemill_core::plan::SourcePlan;
use tidemill_core::record::{DeadLetter, LetterKind, Origin, Routed, Router, Row, Run, Span, Stage};
use tidemill_core::time::Timestamp;

use super::PartitionId;
use super::time_formats::ParsedTime;
use super::timestamp::{first_time_problem, read_time};

/// Where a change in Debezium's form may have its time field, in order: in the new row, the old row or the envelope.
const CHANGE_PREFIXES: [&str; 6] = ["after.", "payload.after.", "before.", "payload.before.", "", "payload."];
/// The time of every record of an unordered source that names no time field.
const FIXED_TIME: Timestamp = Timestamp(0);

pub struct Decoder {
    pub plan: SourcePlan,
    router: Router,
    time_field: Option<Field>,
    /// For a changelog, the time field under each of `CHANGE_PREFIXES`.
    change_time_fields: Vec<Field>,
}

pub struct Chunk {
    pub partition: PartitionId,
    pub run: Arc<Run>,
    /// Whether every record that is not rejected has been found to be JSON.
    pub is_json: bool,
    pub shuffle: Option<ShuffleInfo>,
    /// The decoder that last routed the chunk, and the result if that is not `run`. After a swap,
    /// operators may select other fields from chunks that were read ahead.
    routed: Mutex<(Arc<Decoder>, Option<Arc<Run>>)>,
    framed: Vec<Framed>,
    /// Each row's origin, if the rows are replayed dead letters.
    origins: Vec<Origin>,
    /// Rows that are dead letters, in rising order.
    rejected: Vec<(usize, Rejection)>,
    /// Rows that no reader can key, in rising order. They do not move the watermark.
    unkeyed: Vec<usize>,
    /// Rows whose local time is ambiguous, in rising order, with the later instant.
    repeats: Vec<(usize, Timestamp)>,
    /// Why a source should not start with this chunk's first time, if that time looks misread.
    pub first_time_problem: Option<String>,
    position_after: Box<dyn Fn(usize) -> Position + Send + Sync>,
}

struct Rejection {
    cause: String,
    /// Whether the connector could not turn the input into a record.
    is_unread: bool,
    message_time: Timestamp,
}

impl Decoder {
    pub fn new(plan: SourcePlan, mut router: Router) -> Self {
        let time_field = plan.time.as_ref().and_then(|time| Some(router.add_field(time.field.as_ref()?)));
        let mut change_time_fields = Vec::new();
        if let Some(field) = time_field.as_ref().filter(|_| plan.is_changelog) {
            change_time_fields
                .extend(CHANGE_PREFIXES.map(|prefix| router.add_field(&format!("{prefix}{}", field.path))));
        }
        Self { plan, router, time_field, change_time_fields }
    }

    #[inline(always)]
    fn find_time<'a>(&self, field: &Field, found: &Found, value: Padded<'a>) -> Option<Padded<'a>> {
        if self.plan.is_changelog { self.find_time_of_change(found, value) } else { found.get(field, value) }
    }

    #[inline(never)]
    fn find_time_of_change<'a>(&self, found: &Found, change: Padded<'a>) -> Option<Padded<'a>> {
        let scanned = self.change_time_fields.iter().filter_map(|field| found.get_scanned(field, change));
        let searched = self.change_time_fields.iter().filter_map(|field| found.get(field, change));
        scanned.chain(searched).find(|time| time.get() != b"null")
    }

    pub fn decode(self: &Arc<Self>, block: Block, partition: PartitionId, now: Timestamp) -> Chunk {
        let mut rows = Vec::with_capacity(block.records.len());
        let mut routes: Vec<Routed> = self.router.start(block.records.len());
        let mut rejected = Vec::new();
        let mut found = Found::default();
        let mut refused = block.refused.into_iter().peekable();
        let mut repeats = Vec::new();
        let mut first_time_problem = None;
        let latest = self.latest(now);
        for (index, framed) in block.records.iter().enumerate() {
            let mut row = Row { time: Timestamp::NONE, key: Span::ABSENT, value: framed.value.clone().into() };
            let message = block.messages.get(index);
            if let Some(message) = message {
                row.key = message.key.clone().map_or(Span::ABSENT, Span::from);
                row.value = if message.is_tombstone { Span::ABSENT } else { row.value };
            }
            let value = row.value.padded(&block.data);
            let is_json = value.is_some_and(|value| self.router.scan(value, &mut found));
            let found = is_json.then_some(&found);
            let refusal = refused.next_if(|(row, _)| *row == index);
            let is_unread = refusal.is_some();
            let time = match refusal {
                Some((_, cause)) => Err(cause),
                None if self.plan.normalizer.is_some() => self.read_partial_change(value, found, now, latest),
                None => self.read(value, found, message, now, latest),
            };
            match time {
                Ok(ParsedTime { time, repeat }) => {
                    row.time = time;
                    repeats.extend(repeat.map(|repeat| (index, repeat)));
                    if index == rejected.len() {
                        first_time_problem = self.first_time_problem(value, found, time);
                    }
                    self.router.route(&row, &block.data, found, &mut routes);
                }
                Err(cause) => {
                    let message_time = message.and_then(|message| message.time).unwrap_or(Timestamp::NONE);
                    rejected.push((index, Rejection { cause, is_unread, message_time }));
                    Router::skip(&mut routes);
                }
            }
            rows.push(row);
        }
        let unkeyed = Routed::unkeyed_by_all(&routes);
        let run = Arc::new(Run { data: block.data, rows, routes });
        let routed = Mutex::new((self.clone(), None));
        let is_json = self.plan.is_json;
        let framed = block.records;
        let position_after = block.position_after;
        let shuffle = block.shuffle;
        Chunk {
            partition,
            run,
            is_json,
            shuffle,
            routed,
            framed,
            origins: Vec::new(),
            rejected,
            unkeyed,
            repeats,
            first_time_problem,
            position_after,
        }
    }

    /// A normalizer must see every change to a table, so one with no usable time passes with none, as a tombstone does.
    /// The exception is a row that lacks the time field, which is then misspelt.
    #[inline(never)]
    fn read_partial_change(
        &self,
        value: Option<Padded<'_>>,
        found: Option<&Found>,
        now: Timestamp,
        latest: Timestamp,
    ) -> Result<ParsedTime, String> {
        self.read(value, found, None, now, latest).or_else(|cause| {
            let Some((change, found)) = value.zip(found) else { return Err(cause) };
            let has_field = self.change_time_fields.iter().any(|field| found.get(field, change).is_some());
            let is_row = json::find_path(change.get(), "after").is_some();
            if is_row && !has_field { Err(cause) } else { Ok(Timestamp::NONE.into()) }
        })
    }

    fn latest(&self, now: Timestamp) -> Timestamp {
        self.plan.time.as_ref().map_or(Timestamp::END, |time| now.plus(time.max_ahead))
    }

    fn first_time_problem(&self, value: Option<Padded<'_>>, found: Option<&Found>, time: Timestamp) -> Option<String> {
        let field = self.time_field.as_ref()?;
        first_time_problem(self.find_time(field, found?, value?)?.get(), &field.path, self.plan.time.as_ref()?, time)
    }

    /// Gives the keys and fields of records that have been read already to all of the source's consumers.
    pub fn router(&self) -> &Router {
        &self.router
    }

    /// The time that the decoder would give this JSON value, if it came in a message with its own timestamp.
    pub fn time_of(&self, value: &[u8], now: Timestamp) -> Result<Timestamp, String> {
        let mut found = Found::default();
        let message = Message { key: None, time: Some(now), is_tombstone: false };
        let is_json = self.router.scan(value.into(), &mut found);
        let read = self.read(Some(value.into()), is_json.then_some(&found), Some(&message), now, self.latest(now));
        read.map(|parsed| parsed.time)
    }

    /// The time is `NONE` if the source has none, and for a tombstone, which has no time field.
    #[inline(always)]
    fn read(
        &self,
        value: Option<Padded<'_>>,
        found: Option<&Found>,
        message: Option<&Message>,
        now: Timestamp,
        latest: Timestamp,
    ) -> Result<ParsedTime, String> {
        if let Some(value) = value.filter(|_| found.is_none() && (self.plan.is_json || self.time_field.is_some())) {
            return Err(json::explain(value.get()));
        }
        let Some(plan) = &self.plan.time else { return Ok(Timestamp::NONE.into()) };
        let parsed = match (&self.time_field, value.zip(found)) {
            (Some(field), Some((value, found))) => read_time(
                self.find_time(field, found, value).ok_or_else(|| field.missing("time", value.get()))?.get(),
                &field.path,
                plan,
                now,
            )?,
            (Some(_), None) => return Ok(Timestamp::NONE.into()),
            (None, _) => message
                .and_then(|message| message.time)
                .or(plan.is_unordered().then_some(FIXED_TIME))
                .ok_or("the message has no time of its own; name a `field` in the source's `time`")?
                .into(),
        };
        let time = parsed.time;
        if time > latest {
            return Err(format!(
                "its time, {time}, is too far ahead of the wall clock; if it is right, raise `max_ahead` in the \
                 source's `time`"
            ));
        }
        Ok(parsed)
    }
}

impl Chunk {
    /// Records that are routed already, and have no place in any partition. `decoder` is that of `partition`'s source.
    pub(crate) fn of_run(run: Run, decoder: &Arc<Decoder>, partition: PartitionId) -> Self {
        Self {
            partition,
            framed: vec![Framed { value: 0..0, line: 0 }; run.rows.len()],
            run: Arc::new(run),
            is_json: false,
            shuffle: None,
            routed: Mutex::new((decoder.clone(), None)),
            origins: Vec::new(),
            rejected: Vec::new(),
            unkeyed: Vec::new(),
            repeats: Vec::new(),
            first_time_problem: None,
            position_after: Box::new(|_| unreachable!("a replay moves no partition")),
        }
    }

    #[must_use]
    pub(crate) fn with_origins(self, origins: Vec<Origin>) -> Self {
        Self { origins, ..self }
    }

    pub fn len(&self) -> usize {
        self.framed.len()
    }

    pub fn is_empty(&self) -> bool {
        self.framed.is_empty()
    }

    pub fn routed_by(&self, decoder: &Arc<Decoder>) -> Arc<Run> {
        let mut routed = self.routed.lock();
        if !Arc::ptr_eq(&routed.0, decoder) {
            let data = self.run.data.clone();
            let rows = self.run.rows.clone();
            *routed =
                (decoder.clone(), Some(Arc::new(Run { routes: decoder.router.route_all(&rows, &data), data, rows })));
        }
        routed.1.as_ref().unwrap_or(&self.run).clone()
    }

    /// Resolves each local time that occurs twice, as when clocks go back. Picks the instant nearer to
    /// the previous record's, and the later instant on a tie. `previous` is the partition's last time
    /// before this chunk, and is updated to the last time within it.
    pub fn resolve_repeated_times(&mut self, previous: &mut Timestamp) {
        let rows = &mut Arc::get_mut(&mut self.run).expect("it is not shared yet").rows;
        let last_of = |rows: &[Row]| rows.iter().rev().map(|row| row.time).find(|time| !time.is_none());
        for &(index, later) in &self.repeats {
            let before = last_of(&rows[..index]).unwrap_or(*previous);
            if before.0.abs_diff(later.0) <= before.0.abs_diff(rows[index].time.0) {
                rows[index].time = later;
            }
        }
        *previous = last_of(rows).unwrap_or(*previous);
    }

    /// Whether some reader can key the row. A record that no reader can key must not make other records late.
    #[inline]
    pub fn moves_watermark(&self, row: usize) -> bool {
        self.unkeyed.is_empty() || self.unkeyed.binary_search(&row).is_err()
    }

    /// How many rows at the chunk's end are rejected, or have no key.
    pub fn bad_rows_at_end(&self) -> usize {
        (0..self.len())
            .rev()
            .take_while(|&row| self.rejection(row as u32).is_some() || !self.moves_watermark(row))
            .count()
    }

    /// How many of these rows are dead letters.
    pub fn rejections(&self, rows: std::ops::Range<u32>) -> usize {
        let before = |end: u32| self.rejected.partition_point(|(row, _)| *row < end as usize);
        before(rows.end) - before(rows.start)
    }

    #[inline]
    pub fn rejection(&self, row: u32) -> Option<&str> {
        self.find_rejection(row).map(|rejection| &*rejection.cause)
    }

    #[inline]
    fn find_rejection(&self, row: u32) -> Option<&Rejection> {
        let index = self.rejected.binary_search_by_key(&(row as usize), |(row, _)| *row).ok()?;
        Some(&self.rejected[index].1)
    }

    pub fn record_bytes(&self, row: usize) -> usize {
        self.framed[row].value.len()
    }

    pub fn origin(&self, row: u32) -> Origin {
        if let Some(origin) = self.origins.get(row as usize) {
            return origin.clone();
        }
        let line = self.framed[row as usize].line;
        match self.partition.locator.clone() {
            Locator::File(file) => Origin::Line { file, line },
            Locator::Topic(topic, partition) => Origin::Offset { topic, partition, offset: line },
            Locator::Table(table) => Origin::Change { table, lsn: line },
            Locator::Task(task) => (self.shuffle.as_ref().and_then(|shuffle| shuffle.origin(row, &self.run.data)))
                .unwrap_or_else(|| Origin::Offset { topic: "(relay)".into(), partition: task as i32, offset: line }),
        }
    }

    /// The row must have been rejected.
    pub fn dead_letter(&self, row: u32, source: &str) -> DeadLetter {
        let Rejection { cause, is_unread, message_time } = self.find_rejection(row).expect("it was rejected");
        let letter = DeadLetter::new(self.origin(row), Stage::Source(source.into()), cause, self.run.value(row))
            .with_key_and_time(self.run.key(row), *message_time);
        if *is_unread { letter.of_kind(LetterKind::Unread) } else { letter }
    }

    pub fn position_after(&self, row: u32) -> Position {
        (self.position_after)(row as usize)
    }
}
