//! Turns a block of a source's bytes into records with times and keys. Runs on any worker.

use std::sync::Arc;

use parking_lot::Mutex;

use super::PartitionId;
use super::timestamp::read_time;
use crate::cluster::Relayed;
use crate::connector::{Block, Framed, Locator, Message, Position};
use crate::json::{self, Field, Found};
use crate::plan::SourcePlan;
use crate::record::{DeadLetter, Origin, Padded, Routed, Router, Row, Run, Span, Stage};
use crate::time::Timestamp;

pub(crate) struct Decoder {
    pub plan: SourcePlan,
    router: Router,
    time_field: Option<Field>,
}

pub(crate) struct Chunk {
    pub partition: PartitionId,
    pub run: Arc<Run>,
    /// Whether every record that is not rejected has been found to be JSON.
    pub is_json: bool,
    pub relayed: Option<Relayed>,
    /// The same, as it was last routed. A swap may select other fields from what was read ahead.
    routed: Mutex<(Arc<Decoder>, Arc<Run>)>,
    framed: Vec<Framed>,
    /// Rows that are dead letters, in rising order, with the cause.
    rejected: Vec<(usize, String)>,
    position_after: Box<dyn Fn(usize) -> Position + Send + Sync>,
}

impl Decoder {
    pub fn new(plan: SourcePlan, mut router: Router) -> Self {
        let time_field = plan.time.as_ref().and_then(|time| Some(router.add_field(time.field.as_ref()?)));
        Self { plan, router, time_field }
    }

    pub fn decode(self: &Arc<Self>, block: Block, partition: PartitionId, now: Timestamp) -> Chunk {
        let mut rows = Vec::with_capacity(block.records.len());
        let mut routes: Vec<Routed> = self.router.start(block.records.len());
        let (mut rejected, mut found) = (Vec::new(), Found::default());
        let mut refused = block.refused.into_iter().peekable();
        let latest = self.plan.time.as_ref().map_or(Timestamp::END, |time| now.plus(time.max_ahead));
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
            let time = match refused.next_if(|(row, _)| *row == index) {
                Some((_, cause)) => Err(cause),
                None => self.read(value, found, message, latest),
            };
            match time {
                Ok(time) => {
                    row.time = time;
                    self.router.route(&row, &block.data, found, &mut routes);
                }
                Err(cause) => {
                    rejected.push((index, cause));
                    Router::skip(&mut routes);
                }
            }
            rows.push(row);
        }
        let run = Arc::new(Run { data: block.data, rows, routes });
        let routed = Mutex::new((self.clone(), run.clone()));
        let (is_json, framed) = (self.plan.is_json, block.records);
        let (position_after, relayed) = (block.position_after, block.relayed);
        Chunk { partition, run, is_json, relayed, routed, framed, rejected, position_after }
    }

    /// The time is `NONE` if the source has none, and for a tombstone, which has no time field.
    #[inline(always)]
    fn read(
        &self,
        value: Option<Padded<'_>>,
        found: Option<&Found>,
        message: Option<&Message>,
        latest: Timestamp,
    ) -> Result<Timestamp, String> {
        if let Some(value) = value.filter(|_| found.is_none() && (self.plan.is_json || self.time_field.is_some())) {
            return Err(json::explain(value.get()));
        }
        let Some(plan) = &self.plan.time else { return Ok(Timestamp::NONE) };
        let time = match (&self.time_field, value.zip(found)) {
            (Some(field), Some((value, found))) => read_time(
                found.get(field, value).ok_or_else(|| field.missing("time", value.get()))?.get(),
                &field.path,
                plan,
            )?,
            (Some(_), None) => return Ok(Timestamp::NONE),
            (None, _) => message
                .and_then(|message| message.time)
                .ok_or("the message has no time of its own; name a `field` in the source's `time`")?,
        };
        if time > latest {
            return Err(format!(
                "its time, {time}, is too far ahead of the wall clock; if it is right, raise `max_ahead` in the \
                 source's `time`"
            ));
        }
        Ok(time)
    }
}

impl Chunk {
    pub fn len(&self) -> usize {
        self.framed.len()
    }

    pub fn routed_by(&self, decoder: &Arc<Decoder>) -> Arc<Run> {
        let mut routed = self.routed.lock();
        if !Arc::ptr_eq(&routed.0, decoder) {
            let (data, rows) = (self.run.data.clone(), self.run.rows.clone());
            *routed = (decoder.clone(), Arc::new(Run { routes: decoder.router.route_all(&rows, &data), data, rows }));
        }
        routed.1.clone()
    }

    /// How many of these rows are dead letters.
    pub fn rejections(&self, rows: std::ops::Range<u32>) -> usize {
        let before = |end: u32| self.rejected.partition_point(|(row, _)| *row < end as usize);
        before(rows.end) - before(rows.start)
    }

    #[inline]
    pub fn rejection(&self, row: u32) -> Option<&str> {
        let index = self.rejected.binary_search_by_key(&(row as usize), |(row, _)| *row).ok()?;
        Some(&self.rejected[index].1)
    }

    pub fn record_bytes(&self, row: usize) -> usize {
        self.framed[row].value.len()
    }

    pub fn origin(&self, row: u32) -> Origin {
        let line = self.framed[row as usize].line;
        match self.partition.locator.clone() {
            Locator::File(file) => Origin::Line { file, line },
            Locator::Topic(topic, partition) => Origin::Offset { topic, partition, offset: line },
            Locator::Task(task) => (self.relayed.as_ref().and_then(|relayed| relayed.origin(row, &self.run.data)))
                .unwrap_or_else(|| Origin::Offset { topic: "(relay)".into(), partition: task as i32, offset: line }),
        }
    }

    pub fn dead_letter(&self, row: u32, source: &str, cause: &str) -> DeadLetter {
        DeadLetter::new(self.origin(row), Stage::Source(source.into()), cause, self.run.value(row))
    }

    pub fn position_after(&self, row: u32) -> Position {
        (self.position_after)(row as usize)
    }
}
