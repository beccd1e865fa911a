//! Stops a job early when a source or operator is misconfigured, as opposed to meeting some bad records.

use tidemill_core::error::{Error, Result};
use tidemill_core::limits::FAIL_FAST_RECORDS;
use tidemill_core::record::DeadLetter;

use super::view::Outcome;

#[derive(Clone, Default)]
pub struct FailFast {
    /// Whether a record has succeeded. From then on, the source or operator is trusted.
    pub has_succeeded: bool,
    /// Whether a record has had a key. From then on, only the guest's own failures count.
    found_key: bool,
    /// Set during a trial, which checks the failures itself, and during a replay. Only a success is noted then.
    pub is_on_trial: bool,
    failures: u32,
    first: Option<DeadLetter>,
}

impl FailFast {
    pub fn new(has_succeeded: bool) -> Self {
        Self { has_succeeded, ..Self::default() }
    }

    pub(crate) fn observe(&mut self, outcome: Outcome, letter: impl FnOnce() -> DeadLetter) -> Result<()> {
        match outcome {
            _ if self.has_succeeded => {}
            Outcome::Passed => *self = Self::new(true),
            _ if self.is_on_trial => {}
            Outcome::Withheld if !self.found_key => *self = Self { found_key: true, ..Self::default() },
            Outcome::Unkeyed if self.found_key => {}
            Outcome::Withheld | Outcome::Timer => {}
            Outcome::Failed | Outcome::Unkeyed => {
                self.failures += 1;
                self.first.get_or_insert_with(letter);
            }
        }
        if self.failures < FAIL_FAST_RECORDS { Ok(()) } else { self.check() }
    }

    /// Fails if there have been failures and no success.
    pub fn check(&self) -> Result<()> {
        let Some(first) = &self.first else { return Ok(()) };
        let which = match self.failures {
            1 => "its only record".into(),
            FAIL_FAST_RECORDS => format!("each of its first {FAIL_FAST_RECORDS} records"),
            count => format!("each of its {count} records"),
        };
        Err(Error::Refused(format!(
            "{} failed on {which}. This usually means a wrong key, field or config; fix it and run again. First failure:\n  {first}",
            first.stage
        )))
    }
}
