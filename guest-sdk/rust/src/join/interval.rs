//! Joins records whose times lie within fixed bounds of one another.

use serde::{Deserialize, Serialize};

use super::Pair;
use crate::timeline::Timeline;
use crate::{
    Clock, Duration, Fired, Outcome, Record, Result, Setup, State, Stored, Timed, Timer, Timestamp, Ttl, ensure,
};

#[derive(Serialize, Deserialize)]
struct Left<L> {
    /// Whether a left join must report this record unless a match arrives.
    unmatched: bool,
    value: L,
}

/// Pairs records with `lower <= right.time - left.time <= upper`.
///
/// A late record is not joined, as its partners may be gone. Records expire through a TTL once
/// the watermark rules out another match.
pub struct IntervalJoin<L, R> {
    lower: Duration,
    upper: Duration,
    lefts: Timeline<Left<L>>,
    rights: Timeline<R>,
    /// The timer that reports unmatched records. Only a left join has one.
    deadline: Option<Timer>,
}

impl<L: Stored, R: Stored> IntervalJoin<L, R> {
    /// An inner join, which needs no timers.
    pub fn inner(
        setup: &mut Setup,
        left: impl Into<State<L>>,
        right: impl Into<State<R>>,
        lower: Duration,
        upper: Duration,
    ) -> Result<Self> {
        ensure!(lower <= upper, "`lower` ({lower}) is above `upper` ({upper})");
        let (left, right) = (left.into(), right.into());
        left.refuse_ttl()?;
        right.refuse_ttl()?;
        // Add one tick for the inclusive bound, and one for the deadline that follows it.
        let ttl = |reach: Duration| Ttl::event_time(reach.max(Duration::ZERO) + Duration::TICK * 2);
        let left = left.inside(left.name().to_owned(), &["value"]);
        Ok(Self {
            lower,
            upper,
            lefts: Timeline::declare(setup, left.ttl(ttl(upper))),
            rights: Timeline::declare(setup, right.ttl(ttl(-lower))),
            deadline: None,
        })
    }

    /// A left join: [`on_timer`](Self::on_timer) also gives each left record that found no match.
    pub fn left_outer(
        setup: &mut Setup,
        left: impl Into<State<L>>,
        right: impl Into<State<R>>,
        lower: Duration,
        upper: Duration,
    ) -> Result<Self> {
        let left = left.into();
        // A timer finds its records by subtracting `upper`, so the name includes `upper`: the timers are invalid under
        // another bound.
        let timer = format!("{}-until-{upper}", left.name());
        let mut join = Self::inner(setup, left, right, lower, upper)?;
        join.deadline = Some(setup.timer(&timer, Clock::EventTime));
        Ok(join)
    }

    /// Adds a left record, and calls `emit` with each stored right record that it matches.
    pub fn add_left(&self, left: &Record<L>, mut emit: impl FnMut(Pair<L, R>) -> Result<()>) -> Result<Outcome> {
        if left.is_late() {
            return Ok(Outcome::Late);
        }
        let last_chance = left.time + self.upper;
        let mut deadline = self.deadline.as_ref();
        for entry in self.rights.during(left.time + self.lower..=last_chance) {
            let ((time, _), right) = entry?;
            deadline = None;
            emit(Pair::new(left.time, &left.value, time, &right))?;
        }
        if let Some(timer) = deadline {
            timer.set(last_chance + Duration::TICK);
        }
        let unmatched = deadline.is_some();
        if unmatched || last_chance >= left.watermark {
            let value = &left.value;
            self.lefts.push(left.time, &Left { unmatched, value })?;
        }
        Ok(Outcome::Taken)
    }

    /// Adds a right record, and calls `emit` with each stored left record that it matches.
    pub fn add_right(&self, right: &Record<R>, mut emit: impl FnMut(Pair<L, R>) -> Result<()>) -> Result<Outcome> {
        if right.is_late() {
            return Ok(Outcome::Late);
        }
        let last_chance = right.time - self.lower;
        for entry in self.lefts.during(right.time - self.upper..=last_chance) {
            let (position, mut left) = entry?;
            if std::mem::take(&mut left.unmatched) {
                self.lefts.replace(position, &left)?;
            }
            emit(Pair::new(position.0, &left.value, right.time, &right.value))?;
        }
        if last_chance >= right.watermark {
            self.rights.push(right.time, &right.value)?;
        }
        Ok(Outcome::Taken)
    }

    /// In a left join, calls `unmatched` with each left record that can no longer find a match.
    /// Other timers are ignored.
    pub fn on_timer(&self, fired: &Fired, mut unmatched: impl FnMut(Timed<L>) -> Result<()>) -> Result<()> {
        if !self.deadline.iter().any(|timer| fired.is(timer)) {
            return Ok(());
        }
        let time: Timestamp = fired.time - Duration::TICK - self.upper;
        self.lefts.drain(time..=time, |_, left| match left.unmatched {
            true => unmatched(Timed::new(time, left.value)),
            false => Ok(()),
        })
    }
}
