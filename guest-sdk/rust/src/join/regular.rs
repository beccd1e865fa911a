//! Joins every record of one side with every record of the other, for as long as they are kept.

use super::Pair;
use crate::{List, Record, Result, Setup, State, Stored, Timed, Ttl};

/// Pairs each record with those of the other side that have not expired, whatever their times.
pub struct RegularJoin<L, R> {
    lefts: List<Timed<L>>,
    rights: List<Timed<R>>,
}

impl<L: Stored, R: Stored> RegularJoin<L, R> {
    /// Both sides keep their records for `ttl`.
    pub fn new(setup: &mut Setup, left: impl Into<State<L>>, right: impl Into<State<R>>, ttl: Ttl) -> Result<Self> {
        Ok(Self { lefts: side(setup, left.into(), ttl)?, rights: side(setup, right.into(), ttl)? })
    }

    /// Adds a left record, and calls `emit` with each stored right record, oldest first.
    pub fn add_left(&self, left: &Record<L>, mut emit: impl FnMut(Pair<L, R>) -> Result<()>) -> Result<()> {
        for right in self.rights.iter() {
            let right = right?;
            emit(Pair::new(left.time, &left.value, right.time, &right.value))?;
        }
        self.lefts.append_view(&Timed::new(left.time, &left.value))
    }

    /// Adds a right record, and calls `emit` with each stored left record, oldest first.
    pub fn add_right(&self, right: &Record<R>, mut emit: impl FnMut(Pair<L, R>) -> Result<()>) -> Result<()> {
        for left in self.lefts.iter() {
            let left = left?;
            emit(Pair::new(left.time, &left.value, right.time, &right.value))?;
        }
        self.rights.append_view(&Timed::new(right.time, &right.value))
    }
}

fn side<T: Stored>(setup: &mut Setup, state: State<T>, ttl: Ttl) -> Result<List<Timed<T>>> {
    state.refuse_ttl()?;
    Ok(setup.list(state.inside(state.name().to_owned(), &["value"]).ttl(ttl)))
}
