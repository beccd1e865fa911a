//! Finds one key's timers and held records. They are stored by time, so this has to scan the timer tables.

use std::ops::ControlFlow;

use tidemill_core::error::Result;
use tidemill_core::store::{Direction, layout};
use tidemill_core::time::Clock;
use tidemill_dataflow::state::TimerKey;

use super::entries::{Entry, Raw, Selection, State, Table};

/// A running job's flushes wait while a slice is scanned. This much takes some tens of milliseconds.
const SLICE_BYTES_MAX: usize = 8 << 20;
/// What an entry costs to scan besides its own bytes.
const ENTRY_BYTES: usize = 64;

/// The stored key at which a scan of the timer tables resumes. The default is their start.
#[derive(Default)]
pub struct QueuePosition(Vec<u8>);

/// See [`State::visit_queued`].
pub(super) fn visit_queued(
    state: State<'_>,
    selection: &Selection,
    from: &QueuePosition,
    mut visit: impl FnMut(Entry) -> ControlFlow<()>,
) -> Result<Option<QueuePosition>> {
    let Some(key) = &selection.key else { return Ok(None) };
    let operators = state.snapshot.operators.iter();
    let mut queues: Vec<_> =
        operators.flat_map(|operator| Clock::BOTH.map(|clock| (operator, Table::Timers(clock)))).collect();
    queues.retain(|(operator, table)| selection.covers(operator, *table));
    queues.sort_by_key(|(operator, table)| table.id(operator));

    let mut scanned_bytes = 0;
    for (operator, table) in queues {
        let keys = table.id(operator).keys();
        let start = keys.start.as_slice().max(&from.0);
        if start >= keys.end.as_slice() {
            continue;
        }
        let mut outcome = ControlFlow::Continue(());
        state.store.scan(start..&keys.end, Direction::Ascending, &mut |stored_key, stored| {
            if scanned_bytes > SLICE_BYTES_MAX {
                outcome = ControlFlow::Break(Some(QueuePosition(stored_key.into())));
                return ControlFlow::Break(());
            }
            scanned_bytes += ENTRY_BYTES + stored_key.len() + stored.len();
            if *TimerKey::from_element(layout::split_key(stored_key).1).parts().0 != *key.as_bytes() {
                return ControlFlow::Continue(());
            }
            let raw = Raw { stored_key: stored_key.into(), stored: stored.into() };
            let flow = visit(raw.entry(operator, table));
            outcome = flow.map_break(|()| None);
            flow
        })?;
        if let ControlFlow::Break(next) = outcome {
            return Ok(next);
        }
    }
    Ok(None)
}
