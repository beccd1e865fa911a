//! Each use works with just the rights that docs/guides/kafka.md lists for it, and a missing one is named.

use crate::support::Operation::{DescribeConfigs, Read, Write};
use crate::support::*;

fn recent(count: i64) -> impl Iterator<Item = Value> {
    let time = now();
    ones(time..time + count)
}

#[test]
fn a_source_needs_only_to_read_its_topic_and_for_lag_tools_its_group() {
    let (topic, group) = (Topic::usual(2), "tidemill-test-in");
    topic.feed(0, recent(3));
    let reading = |rights: &[_]| Job::new(totals().reading(&User::with(rights).line(&topic)));
    reading(&[]).run(UNTIL_IDLE).exits(1).says("Read on a source's topic").never_says("is unavailable");

    let job = reading(&[(Read, Resource::Topic, &topic.name)]);
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || job.output().len() == 3);
    process.wait_for("a finding", || job.tidemill(&["status"]).stdout.contains("grant this user Read on the group"));
    process.stop().succeeds().never_says("is unavailable");

    let job = reading(&[(Read, Resource::Topic, &topic.name), (Read, Resource::Group, group)]);
    job.run(UNTIL_IDLE).succeeds().never_says("WARN");
    assert_eq!(topic.offsets_of(group), [Some(3), Some(0)]);
}

#[test]
fn an_at_least_once_sink_starts_every_time_with_only_rights_to_its_topic() {
    const STARTS: i64 = 8;
    let topic = Topic::usual(1);
    let user = User::with(&[(Write, Resource::Topic, &topic.name), (DescribeConfigs, Resource::Topic, &topic.name)]);
    let job = Job::new(totals().writing(&user.line(&topic)).sink(AT_LEAST_ONCE));
    for start in 0..STARTS {
        job.feed(recent(1));
        job.run(if start == 0 { &["--until-idle", "--fresh"] } else { UNTIL_IDLE }).succeeds().never_says("WARN");
    }
    assert_eq!(column(&topic.rows(), "count"), counted_to(STARTS));
}

#[test]
fn a_sink_that_cannot_read_its_topics_settings_assumes_the_default_retention() {
    let topic = Topic::usual(1);
    let user = User::with(&[(Write, Resource::Topic, &topic.name)]);
    let job = Job::new(totals().writing(&user.line(&topic)).sink(AT_LEAST_ONCE));
    job.feed(ones(0..3));
    job.run(UNTIL_IDLE).exits(1).says("7days").says("DescribeConfigs");
    job.feed(recent(1));
    job.run(UNTIL_IDLE).succeeds().says("DescribeConfigs");
    assert_eq!(column(&topic.rows(), "count"), counted_to(4));
}

#[test]
fn an_exactly_once_sink_needs_each_of_its_rights_and_no_other() {
    const NEEDED: [(Operation, Resource, &str); 4] = [
        (Write, Resource::Topic, "Write on a sink's"),
        (Read, Resource::Topic, "with Read too"),
        (Read, Resource::Group, "Read on that group"),
        (Write, Resource::TransactionalId, "Write on the transactional id"),
    ];
    for withheld in NEEDED.into_iter().map(Some).chain([None]) {
        let topic = Topic::usual(1);
        let group = format!("tidemill-test-{}", topic.name);
        let named = |(operation, resource, _)| {
            (operation, resource, if resource == Resource::Topic { &*topic.name } else { &*group })
        };
        let rights =
            NEEDED.into_iter().filter(|right| Some(*right) != withheld).chain([(DescribeConfigs, Resource::Topic, "")]);
        let job = Job::new(totals().writing(&User::with(&rights.map(named).collect::<Vec<_>>()).line(&topic)));
        job.feed(recent(3));
        let outcome = job.run(&[]).never_says("is unavailable");
        if let Some((.., way_out)) = withheld {
            outcome.exits(1).says(way_out);
        } else {
            outcome.succeeds().never_says("WARN");
            assert_eq!(column(&topic.rows(), "count"), counted_to(3));
        }
    }
}
