//! Finds a sequence of conditions among a key's records, within a time.
//!
//! Every record that meets the first condition starts an attempt, and an attempt takes the next
//! record that meets its next condition, skipping others. The operator must be run with
//! `order = "event-time"`.

use crate::timeline::Timeline;
use crate::{Clock, Duration, Fired, Record, Result, Setup, State, Stored, Timed, Timer, Timestamp, ensure};

type Condition<E> = Box<dyn Fn(&E) -> bool>;

/// The records that an attempt has taken, one for each condition that it has met.
pub type Taken<E> = Vec<Timed<E>>;

/// Describes a pattern over records of `E`.
pub struct Pattern<E> {
    first: Condition<E>,
    /// Each later condition, and those that end an attempt while it waits for that one.
    steps: Vec<(Condition<E>, Vec<Condition<E>>)>,
    forbidden: Vec<Condition<E>>,
}

impl<E: Stored + Clone> Pattern<E> {
    /// Starts with a record that meets `condition`.
    pub fn begin(condition: impl Fn(&E) -> bool + 'static) -> Self {
        Self { first: Box::new(condition), steps: Vec::new(), forbidden: Vec::new() }
    }

    /// Continues with the next record that meets `condition`.
    pub fn then(mut self, condition: impl Fn(&E) -> bool + 'static) -> Self {
        let forbidden = std::mem::take(&mut self.forbidden);
        self.steps.push((Box::new(condition), forbidden));
        self
    }

    /// Drops an attempt, without reporting a timeout, if a record meets `condition` before the next step is met.
    pub fn unless(mut self, condition: impl Fn(&E) -> bool + 'static) -> Self {
        self.forbidden.push(Box::new(condition));
        self
    }

    /// Declares the state and the timer. A match's last record is at most `within` after its first.
    pub fn declare(self, setup: &mut Setup, state: impl Into<State<E>>, within: Duration) -> Result<Matcher<E>> {
        ensure!(!self.steps.is_empty(), "a pattern needs a `then`");
        ensure!(self.forbidden.is_empty(), "a pattern's `unless` needs a `then` after it");
        let state = state.into();
        state.refuse_ttl()?;
        let name = state.name();
        let steps = self.steps.into_iter().zip(1..).map(|((condition, forbidden), met)| {
            let state = state.inside(format!("{name}-{met}"), &["*", "value"]);
            Step { condition, forbidden, waiting: Timeline::declare(setup, state) }
        });
        Ok(Matcher {
            steps: steps.collect(),
            first: self.first,
            within: within.above_zero("within")?,
            timeout: setup.timer(&format!("{name}-timeout"), Clock::EventTime),
        })
    }
}

/// One step of a pattern. Attempts are stored under the step that they await, so a record reads only the attempts that
/// it affects.
struct Step<E> {
    condition: Condition<E>,
    forbidden: Vec<Condition<E>>,
    /// The attempts that await this step, ordered by timeout.
    waiting: Timeline<Taken<E>>,
}

/// The attempts in progress for each key.
pub struct Matcher<E> {
    first: Condition<E>,
    steps: Vec<Step<E>>,
    within: Duration,
    timeout: Timer,
}

impl<E: Stored + Clone> Matcher<E> {
    /// Takes a record, and calls `matched` with each attempt that it completes, oldest first.
    pub fn add(&self, record: &Record<E>, mut matched: impl FnMut(Taken<E>) -> Result<()>) -> Result<()> {
        record.require_order()?;
        let event = || Timed::new(record.time, record.value.clone());
        let running = || record.time + Duration::TICK..=Timestamp::MAX;
        // Last step first, so that one record moves an attempt by one step.
        for (index, step) in self.steps.iter().enumerate().rev() {
            if (step.condition)(&record.value) {
                step.waiting.drain(running(), |deadline, mut taken| {
                    taken.push(event());
                    match self.steps.get(index + 1) {
                        Some(next) => next.waiting.push(deadline, &taken),
                        None => matched(taken),
                    }
                })?;
            } else if step.forbidden.iter().any(|ends| ends(&record.value)) {
                step.waiting.drain(running(), |_, _| Ok(()))?;
            }
        }
        if (self.first)(&record.value) {
            let deadline = record.time + self.within + Duration::TICK;
            self.steps[0].waiting.push(deadline, &[event()])?;
            self.timeout.set(deadline);
        }
        Ok(())
    }

    /// Calls `timed_out` with each attempt that has run out of time. Other timers are ignored.
    pub fn on_timer(&self, fired: &Fired, mut timed_out: impl FnMut(Taken<E>) -> Result<()>) -> Result<()> {
        if !fired.is(&self.timeout) {
            return Ok(());
        }
        let mut steps = self.steps.iter().rev();
        steps.try_for_each(|step| step.waiting.expire(fired.time, &mut timed_out))
    }
}
