//! Finds an operator's commonest keys in a sample of its records, by the Misra-Gries algorithm.

/// Any key that has more than one in this many records is found.
const SLOTS: usize = 8;
/// A step gives about this many samples, or all of its records if it has fewer.
const STEP_SAMPLES: usize = 128;

#[derive(Clone, Default)]
pub struct KeySample {
    slots: [Slot; SLOTS],
    pub samples: u64,
    /// Whether there were more distinct keys than slots.
    pub has_many: bool,
}

#[derive(Clone, Default)]
struct Slot {
    key: Vec<u8>,
    /// The key's samples since it took the slot.
    seen: u64,
    /// `seen`, minus the decrements that other keys caused. At zero the slot is free.
    lead: u64,
}

/// Chooses which records are sampled.
#[derive(Default)]
pub struct Sampling {
    pub keys: KeySample,
    skip: usize,
    seed: u32,
}

impl Sampling {
    /// Samples the next `records` records. `key_at` returns the key of the record at an index, if it has one.
    pub fn observe<'a>(&mut self, records: usize, key_at: impl Fn(usize) -> Option<&'a [u8]>) {
        let gap = records.div_ceil(STEP_SAMPLES);
        while self.skip < records {
            key_at(self.skip).inspect(|key| self.keys.add(key, 1));
            self.keys.samples += 1;
            self.seed = self.seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            // The gap is random, since keys that repeat in a cycle would bias a fixed gap.
            self.skip += 1 + (self.seed >> 16) as usize % (2 * gap - 1);
        }
        self.skip -= records;
    }
}

impl KeySample {
    fn add(&mut self, key: &[u8], count: u64) {
        if let Some(slot) = self.slots.iter_mut().find(|slot| slot.seen > 0 && slot.key == key) {
            slot.seen += count;
            slot.lead += count;
            return;
        }
        let decrement = self.slots.iter().map(|slot| slot.lead).fold(count, u64::min);
        self.slots.iter_mut().for_each(|slot| slot.lead -= decrement);
        self.has_many |= decrement > 0;
        if let Some(slot) =
            self.slots.iter_mut().filter(|slot| slot.lead == 0 && count > decrement).min_by_key(|slot| slot.seen)
        {
            key.clone_into(&mut slot.key);
            slot.seen = count;
            slot.lead = count - decrement;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.commonest().for_each(|(key, count)| self.add(key, count));
        self.samples += other.samples;
        self.has_many |= other.has_many;
    }

    /// The commonest keys, each with a lower bound on its number of samples.
    pub fn commonest(&self) -> impl Iterator<Item = (&[u8], u64)> {
        self.slots.iter().filter(|slot| slot.seen > 0).map(|slot| (&slot.key[..], slot.seen))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keys_share_is_found_however_keys_take_turns() {
        for (period, hot) in [(2, 1), (32, 24), (64, 1), (1000, 900)] {
            let keys: Vec<_> =
                (0..100_000).map(|at| if at % period < hot { "hot".into() } else { at.to_string() }).collect();
            let mut sampling = Sampling::default();
            let mut all = KeySample::default();
            for step in keys.chunks(777) {
                sampling.observe(step.len(), |at| Some(step[at].as_bytes()));
                all.merge(&std::mem::take(&mut sampling.keys));
            }
            let share = all.commonest().map(|(_, count)| count).max().unwrap() as f64 / all.samples as f64;
            assert!(
                all.has_many && (share - f64::from(hot) / f64::from(period)).abs() < 0.05,
                "{hot} in {period}: {share}"
            );
        }
    }
}
