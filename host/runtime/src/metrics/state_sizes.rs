//! Estimates each state's entries and bytes in bounded time. A small state is counted exactly, and a large one is
//! extrapolated from its first entries.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use tidemill_core::error::Result;
use tidemill_core::store::layout::{self, TableId};
use tidemill_core::store::{Direction, StateStore};
use tidemill_core::time::{PerClock, Timestamp};

use super::Sample;

const COUNTED_MAX: Size = Size { entries: 50_000, bytes: 16 << 20, is_estimate: false };

#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub entries: u64,
    /// The size of keys and values, before compression.
    pub bytes: u64,
    pub is_estimate: bool,
}

#[derive(Default)]
pub struct StateSizes {
    /// By operator and state.
    pub states: BTreeMap<(String, String), Size>,
    /// The number of timers and held records, by operator.
    pub timers: BTreeMap<String, u64>,
}

impl StateSizes {
    pub(super) fn take(store: &dyn StateStore, sample: &Sample) -> Result<Self> {
        let mut state_sizes = Self::default();
        let measure = |table| measure(store, table, sample.clocks.horizon());
        for operator in &sample.operators {
            for state in &operator.states {
                state_sizes.states.insert((operator.name.clone(), state.declared.name.clone()), measure(state.table)?);
            }
            let timers =
                measure(operator.timer_tables.event)?.entries + measure(operator.timer_tables.processing)?.entries;
            state_sizes.timers.insert(operator.name.clone(), timers);
        }
        Ok(state_sizes)
    }
}

fn measure(store: &dyn StateStore, table: TableId, now: PerClock<Timestamp>) -> Result<Size> {
    let keys = table.keys();
    let mut passed = Size::default();
    let mut live = Size::default();
    let mut first = None;
    let mut next = None;
    store.scan(&keys.start[..]..&keys.end[..], Direction::Ascending, &mut |key, stored| {
        first.get_or_insert_with(|| key.to_vec());
        if passed.entries >= COUNTED_MAX.entries || passed.bytes >= COUNTED_MAX.bytes {
            next = Some(key.to_vec());
            return ControlFlow::Break(());
        }
        for size in [Some(&mut passed), (!layout::is_expired(stored, now)).then_some(&mut live)].into_iter().flatten() {
            size.entries += 1;
            size.bytes += (key.len() + stored.len()) as u64;
        }
        ControlFlow::Continue(())
    })?;
    let (Some(first), Some(next)) = (first, next) else { return Ok(live) };
    // Assume that the rest is like the counted part, byte for byte on the disk. Expired entries count here, because
    // keys that rise with time put all of them at the start.
    let counted = store.disk_bytes_in(&first[..]..&next[..]);
    let all = store.disk_bytes_in(&first[..]..&keys.end[..]);
    let scaled = |count: u64| if counted == 0 { count } else { (count as f64 * all as f64 / counted as f64) as u64 };
    Ok(Size { entries: scaled(passed.entries), bytes: scaled(passed.bytes), is_estimate: true })
}
