//! Decides when enough state has expired to be worth compacting the store.
//!
//! The store drops expired entries as it compacts, but only writes trigger compaction, and event time
//! can pass at any speed. Without this ledger, state that is never touched again would stay on disk.

use serde::{Deserialize, Serialize};
use tidemill_core::store::layout::Expiry;
use tidemill_core::time::{Clock, PerClock, Timestamp};

/// Keeps a manifest small. Merging two neighbouring buckets only delays a compaction a little.
const BUCKETS_MAX: usize = 32;

/// For each clock, buckets of bytes written, sorted by the time at which the whole bucket has expired.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExpiryLedger(PerClock<Vec<(Timestamp, u64)>>);

impl ExpiryLedger {
    pub fn add(&mut self, expiry: Expiry, bytes: u64) {
        let buckets = &mut self.0[expiry.clock];
        buckets.insert(buckets.partition_point(|(time, _)| *time < { expiry.time }), (expiry.time, bytes));
        if buckets.len() > BUCKETS_MAX {
            let delay = |&at: &usize| u128::from(buckets[at].1) * buckets[at + 1].0.since(buckets[at].0).as_millis();
            let cheapest = (0..BUCKETS_MAX).min_by_key(delay).expect("there are lots");
            let (_, bytes) = buckets.remove(cheapest);
            buckets[cheapest].1 += bytes;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for clock in Clock::BOTH {
            other.0[clock].iter().for_each(|&(time, bytes)| self.add(Expiry { clock, time }, bytes));
        }
    }

    /// Whether a third of the store may have expired. This threshold keeps the bytes rewritten
    /// proportional to the bytes written.
    pub fn is_due(&self, now: PerClock<Timestamp>, disk_bytes: u64) -> bool {
        let expired = |clock| self.0[clock].iter().filter(move |(time, _)| *time <= now[clock]).map(|(_, bytes)| bytes);
        let bytes: u64 = Clock::BOTH.into_iter().flat_map(expired).sum();
        bytes > 0 && bytes >= disk_bytes / 3
    }

    pub fn compacted(&mut self, now: PerClock<Timestamp>) {
        for clock in Clock::BOTH {
            self.0[clock].retain(|(time, _)| *time > now[clock]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compaction_is_due_once_a_third_has_expired_and_never_early() {
        let at = |event| PerClock { event: Timestamp(event), processing: Timestamp::END };
        let mut ledger = ExpiryLedger::default();
        for time in 1..=1000 {
            ledger.add(Expiry { clock: Clock::EventTime, time: Timestamp(time) }, 10);
        }
        assert!(!ledger.is_due(at(332), 10_000));
        assert!(ledger.is_due(at(400), 10_000));
        ledger.compacted(at(400));
        assert!(!ledger.is_due(at(400), 0));
        assert!(ledger.is_due(at(1000), 18_000));
    }
}
