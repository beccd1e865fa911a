//! Reads, decodes and merges the sources: on a thread of its own, one batch ahead of the steps, or between the steps.

mod inline;
mod merge;
mod open;
mod partition_reader;
mod watermarks;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TryRecvError, bounded, never, unbounded};
pub(crate) use inline::InlineReader;
pub(crate) use merge::{Merger, ReaderContext};
pub(crate) use open::{Opened, Sources, open, positions};
use tidemill_core::error::{At, Result};
use tidemill_dataflow::graph::Graph;
use tidemill_dataflow::input::{Batch, Decoder};

/// The pause between polls of quiet sources doubles from the first of these up to the second.
const PAUSE_MIN: Duration = Duration::from_micros(250);
const PAUSE_MAX: Duration = Duration::from_millis(10);

pub(crate) enum Feed {
    Batch(Batch),
    /// Nothing more will be read in this run.
    End,
}

/// Any reading thread ends soon after this is dropped.
pub(crate) struct SourceReader {
    /// What the reading thread has read. This channel's bound is the backpressure on the sources.
    pub feed: Receiver<Result<Feed>>,
    /// Takes the place of the thread.
    pub inline: Option<InlineReader>,
    decoders: Sender<Vec<Arc<Decoder>>>,
}

impl SourceReader {
    /// A job that `shares_cores` with many others gains nothing by reading ahead, so it starts no thread if it can.
    pub fn start(mut merger: Merger, shares_cores: bool) -> Result<Self> {
        let (decoders, changed) = unbounded();
        let (waker, woken) = inline::new_waker();
        if shares_cores && merger.set_waker(waker) {
            return Ok(Self { feed: never(), inline: Some(InlineReader::new(merger, woken, changed)), decoders });
        }
        let (send, feed) = bounded(0);
        thread::Builder::new()
            .name("source-reader".into())
            .spawn(move || pump(merger, &send, &changed))
            .at("a new thread")?;
        Ok(Self { feed, inline: None, decoders })
    }

    /// Decodes all further input for the operators of `graph`, which must have the same sources.
    pub fn decode_for(&self, graph: &Graph) {
        // If the input has ended there is nothing left to decode.
        drop(self.decoders.send(graph.sources.clone()));
    }
}

fn pump(mut merger: Merger, send: &Sender<Result<Feed>>, decoders: &Receiver<Vec<Arc<Decoder>>>) {
    let mut pause = PAUSE_MIN;
    loop {
        match decoders.try_recv() {
            Ok(decoders) => merger.decode_with(decoders),
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return,
        }
        let feed = merger.next().transpose();
        let had_records = matches!(&feed, Some(Ok(Feed::Batch(batch))) if !batch.chunks.is_empty());
        if let Some(feed) = feed {
            let is_last = !matches!(feed, Ok(Feed::Batch(_)));
            if send.send(feed).is_err() || is_last {
                return;
            }
        }
        if had_records {
            pause = PAUSE_MIN;
        } else {
            thread::sleep(pause);
            pause = (pause * 2).min(PAUSE_MAX);
        }
    }
}
