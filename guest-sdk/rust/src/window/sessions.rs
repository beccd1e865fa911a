//! Session windows. A key's latest session is a plain value, so a record in order costs one read
//! and one write. Sessions before it that are still open wait in a map.

use serde::{Deserialize, Serialize};

use super::{Accumulator, Timing, Triggers, Window};
use crate::{Duration, Fired, Map, Outcome, Result, Setup, State, Timestamp, Value};

#[derive(Serialize, Deserialize)]
struct Session<A> {
    start: Timestamp,
    end: Timestamp,
    /// Whether an early update is owed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    changed: bool,
    /// When the closing timer is due; set only on the latest session. The timer is not moved as the session grows, but
    /// is set again if it fires too early.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    alarm: Option<Timestamp>,
    /// An upper bound on the ends of earlier sessions; set only on the latest session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    earlier_end: Option<Timestamp>,
    value: A,
}

impl<A: Accumulator> Session<A> {
    fn absorb(&mut self, later: Self) -> Result<()> {
        self.end = later.end;
        self.alarm = later.alarm;
        self.earlier_end = later.earlier_end;
        self.value.merge(later.value)
    }

    fn into_window(self, timing: Timing) -> Window<A> {
        Window { start: self.start, end: self.end, value: self.value, timing }
    }
}

pub(super) struct Sessions<A> {
    gap: Duration,
    latest: Value<Session<A>>,
    /// Keyed by end time. Each has a timer for exactly when it closes.
    earlier: Map<Timestamp, Session<A>>,
    triggers: Triggers,
}

impl<A: Accumulator> Sessions<A> {
    pub fn declare(setup: &mut Setup, name: String, state: State<A>, gap: Duration, triggers: Triggers) -> Self {
        Self {
            gap,
            earlier: setup.map(state.inside(format!("{name}-earlier"), &["value"])),
            latest: setup.value(state.inside(name, &["value"])),
            triggers,
        }
    }

    fn closes_at(&self, end: Timestamp) -> Timestamp {
        end + self.triggers.lateness + Duration::TICK
    }

    pub fn add(
        &self,
        time: Timestamp,
        watermark: Timestamp,
        update: impl FnOnce(&mut A) -> Result<()>,
    ) -> Result<Outcome> {
        let end = time + self.gap;
        // A session that has closed is still stored only if its firing failed.
        let open_from = watermark - self.triggers.lateness;
        let mut latest = self.latest.get()?;
        if latest.take_if(|latest| latest.end < open_from).is_some() {
            self.earlier.clear();
        }

        let mut met = None;
        let from = time.max(open_from);
        if latest.iter().any(|latest| latest.earlier_end >= Some(from)) {
            met = self.take_earlier(from, end)?;
        }
        if let Some(latest) = latest.take_if(|latest| latest.start <= end && time <= latest.end) {
            join(&mut met, latest)?;
        }
        let mut session = match met {
            Some(session) => session,
            None if end < open_from => return Ok(Outcome::Late),
            None => Session { start: time, end, changed: false, alarm: None, earlier_end: None, value: A::default() },
        };
        session.start = session.start.min(time);
        session.end = session.end.max(end);
        update(&mut session.value)?;

        if let Some(timer) = &self.triggers.provisional {
            timer.set(session.end + Duration::TICK);
        }
        if let Some(early) = &self.triggers.early {
            session.changed = true;
            early.arm(time, watermark);
        }
        self.store(session, latest)?;
        Ok(Outcome::Taken)
    }

    /// Removes and merges the earlier sessions that reach into `from..=until`.
    fn take_earlier(&self, from: Timestamp, until: Timestamp) -> Result<Option<Session<A>>> {
        let mut met = None;
        // A record bridges at most two sessions, and a third shows that there are no more.
        for entry in self.earlier.range(from..).first_page(3) {
            let (end, session) = entry?;
            if session.start > until {
                break;
            }
            self.earlier.remove(&end);
            self.triggers.close.cancel(self.closes_at(end));
            join(&mut met, session)?;
        }
        Ok(met)
    }

    /// Stores `session`. `other` is the previous latest session, unless it was merged into `session`.
    fn store(&self, session: Session<A>, other: Option<Session<A>>) -> Result<()> {
        let (mut latest, earlier) = match other {
            Some(other) if other.end > session.end => (other, Some(session)),
            other => (session, other),
        };
        if let Some(mut earlier) = earlier {
            if let Some(alarm) = earlier.alarm.take() {
                self.triggers.close.cancel(alarm);
            }
            earlier.earlier_end = None;
            latest.earlier_end = latest.earlier_end.max(Some(earlier.end));
            self.earlier.put(&earlier.end, &earlier)?;
            self.triggers.close.set(self.closes_at(earlier.end));
        }
        if latest.alarm.is_none() {
            self.arm(&mut latest);
        }
        self.latest.put(&latest)
    }

    fn arm(&self, latest: &mut Session<A>) {
        let alarm = latest.alarm.insert(self.closes_at(latest.end));
        self.triggers.close.set(*alarm);
    }

    pub fn on_timer(&self, fired: &Fired, mut emit: impl FnMut(Window<A>) -> Result<()>) -> Result<()> {
        let Some(timing) = self.triggers.timing(fired) else {
            return Ok(());
        };
        let Some(mut latest) = self.latest.get()? else {
            return Ok(());
        };
        let session = match timing {
            Timing::Early => return self.update_early(latest, fired.watermark, emit),
            Timing::Provisional if latest.end + Duration::TICK == fired.time => Some(latest),
            Timing::Provisional => self.earlier.get(&(fired.time - Duration::TICK))?,
            Timing::Final if latest.alarm != Some(fired.time) => {
                let end = fired.time - self.triggers.lateness - Duration::TICK;
                self.earlier.get(&end)?.inspect(|_| self.earlier.remove(&end))
            }
            Timing::Final if fired.time < self.closes_at(latest.end) => {
                self.arm(&mut latest);
                return self.latest.put(&latest);
            }
            Timing::Final => {
                self.latest.clear();
                if latest.earlier_end.is_some() {
                    self.earlier.clear();
                }
                Some(latest)
            }
        };
        session.map_or(Ok(()), |session| emit(session.into_window(timing)))
    }

    fn update_early(
        &self,
        mut latest: Session<A>,
        watermark: Timestamp,
        mut emit: impl FnMut(Window<A>) -> Result<()>,
    ) -> Result<()> {
        if latest.earlier_end >= Some(watermark) {
            for entry in self.earlier.range(watermark..) {
                let (end, mut session) = entry?;
                if std::mem::take(&mut session.changed) {
                    self.earlier.put(&end, &session)?;
                    emit(session.into_window(Timing::Early))?;
                }
            }
        }
        if latest.end >= watermark && std::mem::take(&mut latest.changed) {
            self.latest.put(&latest)?;
            emit(latest.into_window(Timing::Early))?;
        }
        Ok(())
    }
}

fn join<A: Accumulator>(met: &mut Option<Session<A>>, later: Session<A>) -> Result<()> {
    match met {
        Some(met) => met.absorb(later)?,
        None => *met = Some(later),
    }
    Ok(())
}
