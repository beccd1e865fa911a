//! Runs `dedup` in the harness.

use serde_json::json;
use tidemill_sdk::testing::{Harness, Pipeline};

use super::*;

const DAY: i64 = 86_400_000;

#[test]
fn a_key_passes_again_once_the_time_is_up() -> Result<()> {
    let mut job = Harness::open::<Dedup>(json!({"within": "100ms"}))?;
    for (key, time) in [("a", 0), ("b", 50), ("a", 99), ("a", 100), ("a", 199)] {
        job.record(key, time, time);
    }
    assert_eq!(job.take_output(), [0, 50, 100]);
    assert_eq!(job.counter("duplicates"), 2);
    job.advance_watermark(350);
    assert_eq!(job.stored_entries(), 0);
    Ok(())
}

#[test]
fn records_days_apart_pass_in_any_order_and_their_repeats_do_not() -> Result<()> {
    let mut job = Pipeline::default().manual_watermark().open::<Dedup>(json!({"within": "1m"}))?;
    for day in [2, 0, 3, 1, 0, 1, 2, 3] {
        job.record("a", day * DAY, day);
    }
    assert_eq!(job.take_output(), [2, 0, 3, 1]);
    Ok(())
}

#[test]
fn a_record_too_late_to_judge_goes_to_late() -> Result<()> {
    let mut job = Harness::open::<Dedup>(json!({"within": "100ms"}))?;
    job.record("a", 0, "first");
    job.advance_watermark(1000);
    job.record("a", 0, "sent again");
    job.record("b", 950, "a little late");
    assert_eq!(job.take_output(), ["first", "a little late"]);
    assert_eq!(job.take_json("late"), ["sent again"]);
    Ok(())
}

#[test]
fn every_record_is_judged_as_if_nothing_were_forgotten_or_is_late() -> Result<()> {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let within = random.i64(1..20);
        let mut job = Pipeline::default().manual_watermark().open::<Dedup>(json!({"within": format!("{within}ms")}))?;
        let mut passed = Vec::new();
        let mut watermark = -50;
        let spread = random.i64(1..80);
        for _ in 0..80 {
            watermark += random.i64(0..8);
            job.advance_watermark(watermark);
            let time = watermark + random.i64(-spread / 2..spread);
            job.record("a", time, time);
            let is_repeat = passed.iter().any(|other: &i64| (time - other).abs() < within);
            let is_too_late = time < watermark - within;
            let passes = job.take_output().len();
            let lates = job.take_json("late").len();
            assert_eq!(passes == 1, !is_repeat && !is_too_late, "seed {seed}");
            assert!(if is_too_late { is_repeat || lates == 1 } else { lates == 0 }, "seed {seed}");
            passed.extend((passes == 1).then_some(time));
        }
        job.advance_watermark(watermark + 1000);
        assert_eq!((job.stored_entries(), job.timers().len()), (0, 0), "seed {seed}");
    }
    Ok(())
}

#[test]
fn a_record_near_the_watermark_costs_one_read_and_one_write_of_an_integer() -> Result<()> {
    let mut job = Pipeline::default().max_delay(Duration::from_secs(5)).open::<Dedup>(json!({"within": "1m"}))?;
    let before = job.host_calls();
    job.record("a", 7, ());
    // `next`, `get`, `put` and `forward`, and the `next` that ends the harness's batch of one.
    assert_eq!(job.host_calls() - before, 5);
    assert_eq!(job.value::<i64>("seen", "a"), Some(7));
    Ok(())
}

/// Stores only the time of a key's last record.
struct LastSeen(Value<Timestamp>);

impl Operator for LastSeen {
    type Config = Config;
    type Input = IgnoredAny;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        Ok(Self(setup.value(State::named("seen").ttl(Ttl::event_time(config.within)))))
    }

    fn on_record(&mut self, record: Record<IgnoredAny>) -> Result<()> {
        self.0.put(&record.time)
    }
}

#[test]
fn a_stored_time_carries_over() -> Result<()> {
    let config = json!({"within": "100ms"});
    let mut job = Harness::open::<LastSeen>(&config)?;
    job.record("a", 0, ());
    job.upgrade::<Dedup>(&config)?;
    job.record("a", 99, 99);
    job.record("a", 100, 100);
    assert_eq!(job.take_output(), [100]);
    Ok(())
}

#[test]
fn any_bytes_and_tombstones_pass_unchanged() -> Result<()> {
    for pipeline in [Pipeline::default(), Pipeline::default().manual_watermark()] {
        let mut job = pipeline.open::<Dedup>(json!({"within": "1s"}))?;
        let bytes = Some(Raw::from(b"{ not JSON \xff".to_vec()));
        let sent = [bytes.clone(), None, bytes];
        for value in &sent {
            job.send(0, "a", 0, value.clone());
        }
        let passed = job.take_records("main").into_iter().map(|record| record.value);
        assert_eq!(passed.collect::<Vec<_>>(), sent);
    }
    Ok(())
}
