//! A sink never writes a record so old that its topic's retention would delete it at once.

use crate::support::*;

const DAY: i64 = 86_400_000;
const CLOCK: &str = r#"timestamp = "clock""#;

fn aged(days: i64, count: i64) -> impl Iterator<Item = Value> {
    let time = now() - days * DAY;
    ones(time..time + count)
}

#[test]
fn output_that_is_wholly_past_the_retention_stops_the_job_until_it_is_stamped_by_the_clock() {
    for delivery in ["", AT_LEAST_ONCE] {
        let topic = Topic::usual(1);
        let job = Job::new(totals().writing(&topic.line("")).sink(delivery));
        job.feed(aged(30, 3));
        for _ in 0..2 {
            job.run(&[]).exits(1).says(&topic.name).says("7days").says(CLOCK);
        }
        assert_eq!(topic.read("read_uncommitted"), []);

        let began = now();
        job.set_pipeline(totals().writing(&topic.line(CLOCK)).sink(delivery));
        job.run(&[]).succeeds();
        assert_eq!(column(&topic.rows(), "count"), counted_to(3));
        assert!(topic.messages().iter().all(|message| message.time >= Some(began)));
    }
}

#[test]
fn a_straggler_keeps_its_time_beside_recent_records_or_after_them_but_a_backfill_stops() {
    let topic = Topic::usual(1);
    let job = Job::new(totals().writing(&topic.line("")).unhurried());
    job.feed(aged(0, 1).chain(aged(30, 1)));
    job.run(UNTIL_IDLE).succeeds();
    job.feed(aged(30, 1));
    job.run(UNTIL_IDLE).succeeds();
    let days_old: Vec<_> = topic.messages().iter().map(|message| (now() - message.time.unwrap()) / DAY).collect();
    assert_eq!(days_old, [0, 30, 30]);

    job.feed(aged(30, 1000));
    job.run(UNTIL_IDLE).exits(1).says(CLOCK);
}

#[test]
fn old_records_go_to_a_topic_that_deletes_nothing_by_their_times() {
    for setting in [("cleanup.policy", "compact"), ("retention.ms", "-1"), ("message.timestamp.type", "LogAppendTime")]
    {
        let topic = Topic::usual_but(1, &[setting]);
        let job = Job::new(totals().writing(&topic.line("")));
        job.feed(aged(30, 3));
        job.run(&[]).succeeds();
        assert_eq!(column(&topic.rows(), "count"), counted_to(3), "{setting:?}");
    }
}

#[test]
fn a_compacted_topic_that_also_deletes_has_a_retention() {
    let topic = Topic::usual_but(1, &[("cleanup.policy", "compact,delete"), ("retention.ms", "3600000")]);
    let job = Job::new(totals().writing(&topic.line("")));
    job.feed(aged(1, 3));
    job.run(&[]).exits(1).says("for 1h").says(CLOCK);
}

#[test]
fn the_dead_letters_of_old_records_are_recent() {
    let topic = Topic::usual(1);
    let job = Job::new(totals().dead_letters(&topic.line("")));
    job.feed([at("a", 1), json!({"k": "a", "ts": 2, "n": "many"})]);
    job.run(&[]).succeeds();
    assert!(topic.messages()[0].time > Some(now() - DAY));
}
