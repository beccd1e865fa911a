//! Reads on the job loop's own thread, from partitions that wake the loop when they have input.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use tidemill_core::error::Result;
use tidemill_core::time::start_timing;
use tidemill_dataflow::input::Decoder;

use super::{Feed, Merger};

/// Quiet partitions are still polled, since time alone can make them idle. The pause grows fourfold between these.
const PAUSE_MIN: Duration = Duration::from_millis(4);
const PAUSE_MAX: Duration = Duration::from_millis(500);

struct Signal(Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let _ = self.0.try_send(());
    }
}

pub(super) fn new_waker() -> (Waker, Receiver<()>) {
    let (signal, woken) = bounded(1);
    (Arc::new(Signal(signal)).into(), woken)
}

pub(crate) struct InlineReader {
    merger: Merger,
    woken: Receiver<()>,
    decoders: Receiver<Vec<Arc<Decoder>>>,
    polled_at: Instant,
    pause: Duration,
}

impl InlineReader {
    pub(super) fn new(merger: Merger, woken: Receiver<()>, decoders: Receiver<Vec<Arc<Decoder>>>) -> Self {
        Self { merger, woken, decoders, polled_at: start_timing(), pause: Duration::ZERO }
    }

    /// Call [`Self::note_woken`] after receiving from this channel.
    pub fn woken(&self) -> Receiver<()> {
        self.woken.clone()
    }

    pub fn note_woken(&mut self) {
        self.pause = Duration::ZERO;
    }

    pub fn time_to_next_poll(&self) -> Duration {
        self.pause.saturating_sub(self.polled_at.elapsed())
    }

    /// `None` if there is nothing new, or it is too soon to look again.
    pub fn read(&mut self) -> Result<Option<Feed>> {
        if self.woken.try_recv().is_ok() {
            self.note_woken();
        }
        if !self.time_to_next_poll().is_zero() {
            return Ok(None);
        }
        self.decoders.try_iter().for_each(|decoders| self.merger.decode_with(decoders));
        let feed = self.merger.next()?;
        let has_moved =
            matches!(&feed, Some(Feed::Batch(batch)) if !batch.chunks.is_empty() || !batch.events.is_empty());
        self.pause = if has_moved { Duration::ZERO } else { (self.pause * 4).clamp(PAUSE_MIN, PAUSE_MAX) };
        self.polled_at = start_timing();
        Ok(feed)
    }
}
