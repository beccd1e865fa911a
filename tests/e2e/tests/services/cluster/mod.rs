//! `run --cluster`: several processes on loopback, each in its own folder, compared with one host's results.

mod brokers;
mod compatibility;
mod containment;
mod hosts;
mod outputs;
mod queries;
mod query_failover;
mod query_tables;
mod query_upgrades;
mod refusals;
mod repairs;
mod savepoint_parts;
mod savepoints;
mod standbys;
mod tables;
mod time;
mod topics;
mod upgrades;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use crate::support::*;

const CLUSTER: &[&str] = &["--cluster", "--workers", "2", "--memory", "64MiB"];
const COUNT: &str = r#"config = { kind = "tumbling", size = "100ms", aggregates = { n = "count", s = "sum(n)" } }"#;

struct Host {
    process: Process,
    job: Job,
}

impl Host {
    /// Whether `name` is this host's name in `status`.
    fn is_named(&self, name: &Value) -> bool {
        name.as_str().is_some_and(|name| name.ends_with(&format!(":{}", self.process.id())))
    }

    fn tasks_in(&self, status: &Value) -> Vec<u64> {
        let own = tasks(status).iter().filter(|task| self.is_named(&task["host"]) && task["phase"] == "running");
        own.map(|task| task["task"].as_u64().unwrap()).collect()
    }

    fn stop(self) -> Outcome {
        self.process.stop().succeeds()
    }
}

fn tasks(status: &Value) -> &[Value] {
    status["tasks"].as_array().map_or(&[], Vec::as_slice)
}

/// A job that reads `input` and writes `output`, and a folder that no host runs from.
struct Scene {
    bucket: Bucket,
    input: Topic,
    output: Topic,
    pipeline: Pipeline,
    desk: Job,
    fed: AtomicI64,
}

impl Scene {
    /// A running total keyed by the messages' own keys, so there is no shuffle.
    fn in_place(partitions: i32) -> Self {
        Self::of(partitions, totals().operator(r#"key = "@key""#))
    }

    /// The same running total, then windows by a second key, and then windows of those by a third.
    fn three_stages(partitions: i32) -> Self {
        let pipeline = totals()
            .operator(r#"key = "@key""#)
            .table("operators.groups", &format!("module = \"window.wasm\"\ninputs = [\"in\"]\nkey = \"g\"\n{COUNT}"))
            .table("operators.all", &format!("module = \"window.wasm\"\ninputs = [\"groups\"]\nkey = []\n{COUNT}"))
            .sink(r#"inputs = ["op", "groups", "all"]"#);
        Self::of(partitions, pipeline)
    }

    fn of(partitions: i32, pipeline: Pipeline) -> Self {
        let (bucket, input, output) = (Bucket::new(), Topic::new(partitions), Topic::new(2));
        let pipeline = pipeline
            .reading(&input.line(""))
            .writing(&output.line(""))
            .without("errors", "path")
            .table("checkpoints", &format!("{}\ninterval = \"300ms\"", bucket.checkpoints()));
        Self { desk: bucket.job(&pipeline), bucket, input, output, pipeline, fed: 0.into() }
    }

    fn change(&mut self, change: impl FnOnce(Pipeline) -> Pipeline) {
        self.pipeline = change(self.pipeline.clone());
        self.desk.set_pipeline(&self.pipeline);
    }

    fn failing_over_after(mut self, span: &str) -> Self {
        self.change(|pipeline| pipeline.table("cluster", &format!("failover_after = {span:?}")));
        self
    }

    fn host(&self, flags: &[&str]) -> Host {
        let job = self.bucket.job(&self.pipeline);
        Host { process: job.spawn(&[CLUSTER, flags].concat()), job }
    }

    /// Runs one host until it has processed all the input.
    #[track_caller]
    fn run_all(&self, flags: &[&str]) -> Outcome {
        self.host(&[UNTIL_IDLE, flags].concat()).process.wait()
    }

    /// The tag in the names of the current cluster's topics and folders.
    fn tag(&self) -> String {
        let spec = self.bucket.get(&self.bucket.list("checkpoints/cluster/charters").pop().unwrap()).unwrap();
        serde_json::from_slice::<Value>(&spec).unwrap()["id"].as_str().unwrap()[..8].into()
    }

    /// The cluster's status, which is null until the cluster has been bootstrapped.
    fn status(&self) -> Value {
        self.desk.tidemill(&["status", "--json"]).rows().pop().unwrap_or_default()
    }

    #[track_caller]
    fn status_when(&self, what: &str, hosts: &mut [&mut Host], is_so: impl Fn(&Value, &[&mut Host]) -> bool) -> Value {
        let mut status = Value::Null;
        wait_for(what, || {
            assert!(hosts.iter_mut().all(|host| host.process.is_running()), "a host ended before {what}");
            status = self.status();
            is_so(&status, hosts) || (std::thread::sleep(Duration::from_millis(200)), false).1
        });
        status
    }

    /// Waits until exactly these hosts run all the tasks, in even shares.
    #[track_caller]
    fn shared_by(&self, hosts: &mut [&mut Host]) -> Value {
        self.status_when("the tasks to be shared out", hosts, |status, hosts| {
            let (all, counts) = (tasks(status).len(), hosts.iter().map(|host| host.tasks_in(status).len()));
            all > 0
                && counts.clone().sum::<usize>() == all
                && counts.into_iter().all(|count| count >= all / hosts.len())
        })
    }

    /// Waits for the same even shares, and then until every task has read more.
    #[track_caller]
    fn working_on(&self, hosts: &mut [&mut Host]) -> Value {
        let before = self.shared_by(hosts);
        self.status_when("every task to read on", hosts, |status, _| {
            tasks(status).iter().zip(tasks(&before)).all(|(now, then)| now["read"].as_u64() > then["read"].as_u64())
        })
    }

    /// Records a millisecond apart, partitioned by key as Java's client does.
    fn feed(&self, count: i64) {
        let first = self.fed.fetch_add(count, SeqCst);
        self.feed_to(&self.input, first..first + count);
    }

    fn feed_to(&self, topic: &Topic, times: Range<i64>) {
        let messages = times.map(|time| {
            let record = json!({"g": format!("g{}", time % 7), "ts": time, "n": time % 5});
            Message::json(record).keyed(format!("k{}", time * 13 % 61)).to(-1)
        });
        topic.send_with(&[("partitioner", "murmur2_random"), ("max.in.flight", "1")], messages);
    }

    fn under_load<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Ends<'a>(&'a AtomicBool);
        impl Drop for Ends<'_> {
            fn drop(&mut self) {
                self.0.store(true, SeqCst);
            }
        }
        let has_ended = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !has_ended.load(SeqCst) {
                    self.feed(100);
                    std::thread::sleep(Duration::from_millis(100));
                }
            });
            let _ends = Ends(&has_ended);
            work()
        })
    }

    /// The sorted output of a single host that reads all the input so far.
    fn one_hosts_output(&self) -> Vec<String> {
        let alone = self.pipeline.clone().without("checkpoints", "url").without("sinks.out", "kafka");
        let job = Job::new(alone.sink(r#"path = "out.jsonl""#));
        job.run(UNTIL_IDLE).succeeds();
        sorted(job.output())
    }

    /// Waits until the topic has as many committed records as a single host would write, and compares them.
    #[track_caller]
    fn assert_output(&self, expected: &[String]) {
        assert!(!expected.is_empty());
        wait_for("all the output", || self.output.read("read_committed").len() >= expected.len());
        let found = sorted(self.output.rows());
        let difference = found.iter().zip(expected).find(|(found, expected)| found != expected);
        assert_eq!((found.len(), difference), (expected.len(), None));
    }
}
