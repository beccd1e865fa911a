//! Counts a stage's consecutive failures, to tell a broken configuration or feed from a few bad records.

use serde::{Deserialize, Serialize};

use crate::operator::order::SequenceNumber;
use crate::operator::view::Outcome;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Streak {
    failed: u32,
    /// Counted separately, because a held record shows that keys are found but not that the guest works.
    unkeyed: u32,
}

impl Streak {
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// Counts a stage's outcomes, in order. The error is the sequence number of failure number `limit`.
    pub(super) fn follow(
        mut self,
        outcomes: impl Iterator<Item = (SequenceNumber, Outcome)>,
        limit: u32,
    ) -> Result<Self, SequenceNumber> {
        for (seq, outcome) in outcomes {
            match outcome {
                Outcome::Passed => self = Self::default(),
                Outcome::Withheld => self.unkeyed = 0,
                Outcome::Timer => {}
                Outcome::Failed | Outcome::Unkeyed if self.failed + self.unkeyed + 1 >= limit => return Err(seq),
                Outcome::Failed => self.failed += 1,
                Outcome::Unkeyed => self.unkeyed += 1,
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::{Failed, Passed, Timer, Unkeyed, Withheld};
    use super::*;

    #[test]
    fn only_a_record_that_gets_as_far_ends_a_streak() {
        for (outcomes, stop) in [
            (&[Failed, Unkeyed, Failed][..], Some(2)),
            (&[Failed, Failed, Passed, Failed, Failed], None),
            (&[Failed, Timer, Failed, Withheld, Failed], Some(4)),
            (&[Unkeyed, Unkeyed, Withheld, Unkeyed, Unkeyed], None),
        ] {
            let numbered = outcomes.iter().enumerate().map(|(tick, outcome)| (SequenceNumber::record(tick), *outcome));
            assert_eq!(Streak::default().follow(numbered, 3).err(), stop.map(SequenceNumber::record));
        }
    }
}
