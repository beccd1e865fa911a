//! Copies a worker's changes out for the writer, as they stood between two steps.
//!
//! Steps need not wait for all of it. A key that a step is about to use is copied first, and the
//! rest a slice at a time.

use tidemill_core::store::layout::Expiry;
use tidemill_core::time::Clock;

use super::cache::{KeyIndex, Slot};
use super::overlay::Cell;
use super::shard::{Generation, ShardState};
use super::writes::Writes;

/// The flush in progress, or the last one.
#[derive(Default)]
pub(super) struct Flush {
    generation: Generation,
    /// What has been copied since the last slice was taken.
    writes: Writes,
}

fn value(cell: Option<&Cell>) -> Option<(Option<Expiry>, &[u8])> {
    cell.map(|cell| (cell.expiry, &cell.bytes[..]))
}

impl ShardState {
    /// Timers are copied at once. Keys stay in memory until `generation` has been written.
    pub fn begin_flush(&mut self, generation: Generation) {
        self.flush.generation = generation;
        self.cache.begin_flush();
        let mut element = Vec::new();
        for clock in Clock::BOTH.into_iter().filter(|_| self.timers_changed) {
            let timers = &mut self.timers[clock];
            timers.flush(|timer, cell| {
                element.clear();
                timer.write_element(&mut element);
                self.flush.writes.set(self.timer_tables[clock], &[], &element, value(cell));
            });
            if let Some(unread) = timers.unread.clone() {
                timers.forget_from(unread);
            }
        }
        (self.timers_changed, self.changes) = (false, 0);
    }

    /// Copies about `entries` more. Gives all since the last slice, and whether that ends the flush.
    pub fn flush_slice(&mut self, entries: usize) -> (Writes, bool) {
        let (until, mut is_done) = (self.flush.writes.len() + entries, false);
        for _ in 0..entries {
            match self.cache.next_owed() {
                Some(key) => self.copy_out(key),
                None => is_done = true,
            }
            if is_done || self.flush.writes.len() >= until {
                break;
            }
        }
        (std::mem::take(&mut self.flush.writes), is_done)
    }

    #[inline(never)]
    pub(super) fn copy_out(&mut self, key: KeyIndex) {
        let Flush { generation, writes } = &mut self.flush;
        self.cache.copy_out(key, *generation, |key, state, slot| {
            let table = self.states[state].0;
            match slot {
                Slot::Value(cell) if cell.dirty => {
                    writes.set(table, key, &[], value(Some(cell)));
                    (cell.stored, cell.dirty) = (true, false);
                }
                Slot::Removed => {
                    writes.set(table, key, &[], None);
                    *slot = Slot::Empty;
                }
                Slot::Collection(collection) => {
                    if std::mem::take(&mut collection.wiped) {
                        writes.wipe(table.owner(key));
                    }
                    collection.entries.flush(|element, cell| writes.set(table, key, element, value(cell)));
                    if collection.entries.is_blank() {
                        *slot = Slot::Empty;
                    }
                }
                Slot::Unread | Slot::Empty | Slot::Value(_) => {}
            }
        });
    }
}
