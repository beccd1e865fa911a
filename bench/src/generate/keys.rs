//! Small records over many keys, in an order that no cache can exploit.
//!
//! Every key appears once, and 20% more records repeat keys picked at random. All are shuffled together, so on average
//! a third of the input lies between a key and its repeat.

use std::io::{self, Write};

use super::FIRST_EVENT_MILLIS;

const KEYS_PER_REPEAT: u32 = 5;
const SEED: u64 = 1;

/// Writes each key to only one file, so that its records have the same order however the files are read.
pub fn partition(keys: u32, files: &mut [impl Write]) -> io::Result<()> {
    let mut random = fastrand::Rng::with_seed(SEED);
    let repeats = (0..keys / KEYS_PER_REPEAT).map(|_| random.u32(..keys));
    let mut order: Vec<u32> = (0..keys).chain(repeats).collect();
    random.shuffle(&mut order);
    for (key, time) in order.into_iter().zip(FIRST_EVENT_MILLIS..) {
        let amount = random.u32(1..1000);
        writeln!(files[key as usize % files.len()], r#"{{"k":{key},"ts":{time},"v":{amount}}}"#)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn every_key_keeps_to_one_file_and_repeats_come_long_after() {
        let mut files = [Vec::new(), Vec::new()];
        partition(10_000, &mut files).unwrap();

        let mut last_seen = HashMap::new();
        let mut gaps = Vec::new();
        for (file, bytes) in files.iter().enumerate() {
            for record in serde_json::Deserializer::from_slice(bytes).into_iter::<HashMap<String, u64>>() {
                let record = record.unwrap();
                if let Some((first_file, time)) = last_seen.insert(record["k"], (file, record["ts"])) {
                    assert_eq!(first_file, file);
                    gaps.push(record["ts"] - time);
                }
            }
        }
        assert_eq!((last_seen.len(), gaps.len()), (10_000, 2_000));
        assert!(gaps.iter().sum::<u64>() / 2_000 > 3_000);
    }
}
