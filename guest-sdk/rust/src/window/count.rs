//! Windows of a fixed number of records, in the order in which they are delivered.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Accumulator;
use crate::{Result, Setup, State, Value, ensure};

#[derive(Default, Serialize, Deserialize)]
struct Filling<A> {
    /// The records in the oldest window so far.
    seen: u64,
    /// One pane for each slide since the oldest window began.
    panes: VecDeque<A>,
}

/// Gives a result for every full window of a key's records.
///
/// A window that never fills gives none, and stays in state unless the [`State`] has a TTL.
pub struct CountWindows<A> {
    size: u64,
    slide: u64,
    filling: Value<Filling<A>>,
}

impl<A: Accumulator + Clone> CountWindows<A> {
    /// Windows of `size` records that follow one another.
    pub fn tumbling(setup: &mut Setup, state: impl Into<State<A>>, size: u64) -> Result<Self> {
        Self::sliding(setup, state, size, size)
    }

    /// Windows of `size` records, one starting every `slide` records.
    pub fn sliding(setup: &mut Setup, state: impl Into<State<A>>, size: u64, slide: u64) -> Result<Self> {
        ensure!(size > 0, "`size` must be above zero");
        ensure!((1..=size).contains(&slide), "`slide` must be from 1 to `size`, not {slide}");
        let state = state.into();
        let name = format!("{}-{size}-by-{slide}", state.name());
        let filling = setup.value(state.inside(name, &["panes", "*"]));
        Ok(Self { size, slide, filling })
    }

    /// Counts a record through one call of `update`, and returns the window that it fills.
    pub fn add(&self, update: impl FnOnce(&mut A) -> Result<()>) -> Result<Option<A>> {
        let mut filling = self.filling.get()?.unwrap_or_default();
        let continues = !filling.seen.is_multiple_of(self.slide);
        let current = continues.then(|| filling.panes.pop_back()).flatten();
        let mut pane = current.unwrap_or_default();
        update(&mut pane)?;
        filling.panes.push_back(pane);
        filling.seen += 1;

        let mut full = None;
        if filling.seen == self.size {
            let total = full.insert(filling.panes.pop_front().unwrap_or_default());
            (filling.panes.iter()).try_for_each(|pane| total.merge(pane.clone()))?;
            filling.seen -= self.slide;
        }
        match filling.seen {
            0 => self.filling.clear(),
            _ => self.filling.put(&filling)?,
        }
        Ok(full)
    }
}
