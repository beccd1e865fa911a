//! Windows, joins and updating aggregates through the death of a host.

use std::collections::BTreeMap;

use super::*;

const WINDOWS: &str = "SELECT g, window_start, sum(n) AS s, count(DISTINCT n) AS kinds \
                       FROM TABLE(HOP(TABLE `in`, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '2' SECOND)) \
                       GROUP BY g, window_start, window_end";
const PAIRS: &str = "SELECT a.g, a.ts, b.ts AS next FROM `in` a LEFT JOIN `in` b \
                     ON a.g = b.g AND a.n < b.n AND b.ts > a.ts AND b.ts <= a.ts + INTERVAL '0.02' SECOND";
/// A group's size changes with each of its rows, so most upserts are followed by a tombstone.
const SIZES: &str = "WITH sizes AS (SELECT g, count(*) AS size, sum(n) AS s FROM `in` GROUP BY g) \
                     SELECT size, count(*) AS groups, sum(s) AS s FROM sizes GROUP BY size";
const LATE_ROWS: usize = 7;

/// The topics that a job writes.
struct Results {
    windows: Topic,
    pairs: Topic,
    late: Topic,
    sizes: Topic,
}

struct Answer {
    windows: Vec<String>,
    pairs: Vec<String>,
    late: Vec<String>,
    /// What compaction would leave of the upserts.
    sizes: BTreeMap<Vec<u8>, Value>,
}

impl Results {
    fn new() -> Self {
        let [windows, pairs, late, sizes] = [2; 4].map(Topic::new);
        Self { windows, pairs, late, sizes }
    }

    fn attach(&self, pipeline: Pipeline) -> Pipeline {
        let sink = |inputs: &[&str], topic: &Topic| format!("inputs = {inputs:?}\n{}", topic.line(""));
        pipeline
            .table("sinks.out", &sink(&["op"], &self.windows))
            .table("sinks.paired", &sink(&["pairs"], &self.pairs))
            .table("sinks.late", &sink(&["op.late", "pairs.late"], &self.late))
            .table("sinks.sized", &sink(&["sizes"], &self.sizes))
    }

    fn answer(&self) -> Answer {
        let mut sizes = BTreeMap::new();
        for message in self.sizes.read("read_committed") {
            let key = message.key.clone().expect("an upsert has a key");
            match message.value {
                Some(_) => _ = sizes.insert(key, message.row()),
                None => assert!(sizes.remove(&key).is_some(), "a tombstone for an absent row"),
            }
        }
        let rows = |topic: &Topic| sorted(topic.read("read_committed").iter().map(Message::row).collect());
        Answer { windows: rows(&self.windows), pairs: rows(&self.pairs), late: rows(&self.late), sizes }
    }
}

/// The rows are so far behind that they are late however the partitions interleave.
fn feed_late_rows(scene: &Scene, first_time: i64) {
    scene.feed_to(&scene.input, first_time..first_time + LATE_ROWS as i64);
}

#[test]
fn windows_pairs_late_rows_and_upserts_are_one_hosts_after_a_host_is_killed() {
    let pipeline = Pipeline::query(WINDOWS)
        .source(r#"time = { field = "ts", unit = "ms", max_delay = "0s" }"#)
        .table("operators.pairs", &format!("sql = {PAIRS:?}"))
        .table("operators.sizes", &format!("sql = {SIZES:?}"));
    let mut scene = Scene::of(2, pipeline).failing_over_after("6s");
    let results = Results::new();
    scene.change(|pipeline| results.attach(pipeline));
    scene.fed.store(60_000, SeqCst);
    scene.feed(2500);

    let (mut killed, mut survivor) = (scene.host(&[]), scene.host(&[]));
    scene.shared_by(&mut [&mut killed, &mut survivor]);
    wait_for("the first windows", || !results.windows.read("read_committed").is_empty());
    feed_late_rows(&scene, 0);
    scene.under_load(|| {
        scene.working_on(&mut [&mut killed, &mut survivor]);
        feed_late_rows(&scene, 100);
        killed.process.kill();
        feed_late_rows(&scene, 200);
    });
    scene.feed(2500);
    scene.shared_by(&mut [&mut survivor]);

    let alone = Results::new();
    Job::new(alone.attach(scene.pipeline.clone().without("checkpoints", "url"))).run(UNTIL_IDLE).succeeds();
    let expected = alone.answer();
    // Each is late for the windows, and for both sides of the join.
    assert_eq!(expected.late.len(), 3 * 3 * LATE_ROWS);
    assert!(expected.windows.len() >= 4 * 7 && expected.pairs.len() > 5000 && !expected.sizes.is_empty());

    wait_for("all the output", || {
        let found = results.answer();
        found.windows.len() >= expected.windows.len()
            && found.pairs.len() >= expected.pairs.len()
            && found.late.len() >= expected.late.len()
            && found.sizes == expected.sizes
    });
    survivor.stop();
    let found = results.answer();
    assert_eq!(found.windows, expected.windows);
    assert_eq!(found.late, expected.late);
    assert_eq!(found.sizes, expected.sizes);
    assert_same_bytes(&found.pairs.join("\n"), &expected.pairs.join("\n"), "the pairs");
    assert_eq!(scene.bucket.list("checkpoints/dead-letters"), [""; 0]);
}
