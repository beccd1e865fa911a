//! Tests stages and the shuffle: a pipeline that is split into tasks must behave as it does on one host.

mod log;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tidemill_core::declaration::StateKind;
use tidemill_core::limits::Budget;
use tidemill_core::plan::{SourcePlan, TimePlan};
use tidemill_core::record::KeyPlan;
use tidemill_core::task::{Task, place_of};
use tidemill_core::time::{Clock, Timestamp};
use tidemill_dataflow::graph::{Graph, Plan};
use tidemill_dataflow::operator::OperatorPlan;
use tidemill_runtime::job::{Control, Ending, Started};
use tidemill_runtime::shuffle::{Bundler, ShuffleSink, ShuffleSource, Stages, received};

use self::log::{Messages, PARTITION, Sender};
use crate::doubles::{Fuse, INJECTED, MemorySource, Native, What, declare};
use crate::rig::*;

/// An operator that emits each item with its watermark, and sets a timer shortly after each record.
fn witness() -> Native {
    Native::new(declare(&[(StateKind::Value, None)], &[("soon", Clock::EventTime)]), |given, cursor| {
        let is_record = matches!(given.what, What::Record { .. });
        if is_record {
            cursor.timer_set(0, Timestamp(given.time + 3))?;
        }
        let key = String::from_utf8_lossy(&given.key);
        Ok(cursor.emit(0, format!("[{key:?},{is_record},{},{}]", given.time, given.watermark).as_bytes())?)
    })
}

fn timed(input: &Arc<MemorySource>) -> SourcePlan {
    let time = TimePlan { max_delay: Duration::from_millis(5), ..crate::rig::time() };
    SourcePlan { time: Some(time), ..source("in", input) }
}

/// A pipeline with one change of key, split into a sending and a receiving stage for each task.
struct Split {
    senders: Vec<Rig>,
    receivers: Vec<Rig>,
    log: Vec<Messages>,
    fuse: Arc<Fuse>,
}

impl Split {
    fn new(whole: &Plan, inputs: &[Arc<MemorySource>], spool_bytes: usize) -> Self {
        let stages = Stages::split(&Graph::new(whole.clone()).unwrap(), &[]);
        let count = inputs.len() as u32;
        let log: Vec<_> = inputs.iter().map(|_| Messages::default()).collect();
        let fuse: Arc<Fuse> = Arc::default();
        let rigs = (0..count).zip(inputs).map(|(number, input)| {
            let task = Task { number, count };
            let mut sender = Rig { until_idle: true, ..Rig::new(stages.plan(whole, 0, task, vec![timed(input)])) };
            let writer = Box::new(Sender { partitions: log.clone(), fuse: fuse.clone() });
            sender.shuffle = Some(Arc::new(ShuffleSink { bundler: Bundler::new(writer), task }));
            let log = Arc::new(log[number as usize].clone());
            let spool_folder = sender.scratch.path().into();
            let shuffle = ShuffleSource {
                log,
                partition: PARTITION.into(),
                position_at: crate::doubles::position_at,
                senders: count,
                parked: Default::default(),
                spool_folder,
                spool_bytes,
            };
            (sender, Rig::new(stages.plan(whole, 1, task, vec![stages.edges[0].source_plan(Arc::new(shuffle))])))
        });
        let (senders, receivers) = rigs.unzip();
        Self { senders, receivers, log, fuse }
    }

    fn is_drained(&self, receiver: &Rig) -> bool {
        let sent: Vec<_> = self.senders.iter().map(|sender| sender.committed().sinks[0].end).collect();
        let done = receiver.committed();
        received(&done, "in", sent.len() as u32) == sent && !done.clocks.is_rising()
    }

    /// Runs a receiver until it has processed everything that was sent. Returns false if a fault stopped it first.
    fn receive(&self, receiver: &Rig) -> bool {
        let control = Control::default();
        let Ok(Started::Running(mut job)) = receiver.start(control.clone()) else { return false };
        let running = std::thread::spawn(move || job.run());
        wait_until("the shuffle drains", || running.is_finished() || self.is_drained(receiver));
        control.stop();
        running.join().unwrap().inspect_err(|error| assert!(error.to_string().contains(INJECTED), "{error}")).is_ok()
    }
}

fn by_key(lines: Vec<String>, is_exact: bool) -> BTreeMap<String, Vec<(bool, i64, i64)>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        let (key, is_record, time, watermark): (String, bool, i64, i64) = serde_json::from_str(&line).unwrap();
        keys.entry(key).or_default().extend((is_exact || is_record).then_some((
            is_record,
            time,
            if is_exact { watermark } else { 0 },
        )));
    }
    keys
}

#[test]
fn every_key_sees_the_records_timers_and_watermarks_of_one_host_through_crashes_and_repeats() {
    let mut crashes = [0, 0];
    let mut opens = 0;
    let mut receivers = 0;
    for seed in seeds(24) {
        println!("seed {seed}");
        let random = &mut Rng::with_seed(seed);
        // With over 16 tasks, senders skip some watermark advances, so only the order of records is exact.
        let tasks = if seed % 8 == 7 { 20 } else { random.usize(1..5) };
        let all: Arc<MemorySource> = Arc::default();
        let inputs: Vec<Arc<MemorySource>> = (0..tasks).map(|_| Arc::default()).collect();
        for (number, input) in inputs.iter().enumerate() {
            let pace = random.i64(1..9);
            let padding = " ".repeat(random.usize(..600));
            let lines = (0..random.i64(1..3000 / tasks as i64))
                .map(|index| record(random.u8(..20), index * pace - random.i64(0..12)) + &padding);
            let lines: Vec<_> = lines.collect();
            all.append(&format!("{number:02}"), lines.clone());
            input.append("p", lines);
        }
        let whole = plan(vec![timed(&all)], vec![operator("op", &["in"], witness())], vec![sink("out", &["op"])]);
        let alone = Rig::new(whole.clone());
        let mut split = Split::new(&whole, &inputs, 1 << random.u32(10..22));
        alone.run_until_idle();
        for rig in split.senders.iter_mut().chain(&mut split.receivers) {
            // Small budgets spill shuffle messages to disk, and put checkpoints in the middle of a message.
            let read_ahead_bytes = 1 << random.u32(10..22);
            let step_items = 1 << random.u32(3..11);
            rig.budget = Budget { read_ahead_bytes, step_items, staging_bytes: 1 << random.u32(12..20), ..rig.budget };
        }
        for sender in &split.senders {
            split.fuse.arm(random.u64(..10));
            crashes[0] += usize::from(sender.run().is_err());
            split.fuse.arm(0);
            assert_eq!(sender.run().unwrap(), Ending::Idle);
        }
        for Messages(messages, _) in &split.log {
            // Imitate a failed delivery: one message arrives early, and then again in its proper order.
            let messages = &mut *messages.lock();
            let at = random.usize(..messages.len());
            let publish = |message: &[u8]| {
                let read = |bytes| rmp_serde::from_slice::<rmpv::Value>(bytes).unwrap();
                let outer = read(message);
                let message = outer[1].as_slice().map_or(outer.clone(), read);
                (message[1].clone(), message[3].clone())
            };
            if at > 0 && publish(&messages[at]) == publish(&messages[at - 1]) {
                messages.insert(at - 1, messages[at].clone());
            }
        }
        for receiver in &split.receivers {
            receiver.sinks[0].sync_fuse.arm(random.u64(..4));
            while !split.receive(receiver) {
                crashes[1] += 1;
            }
        }
        opens += split.log.iter().map(|log| log.1.get() as usize).sum::<usize>();
        receivers += tasks;
        let output = split.receivers.iter().flat_map(Rig::output).collect();
        assert_eq!(by_key(output, tasks <= 16), by_key(alone.output(), tasks <= 16));
    }
    assert!(crashes.iter().all(|count| *count > 0), "{crashes:?}");
    assert!(opens > receivers + crashes[1], "no receiver had to go back in its log");
}

#[test]
fn a_shuffle_message_that_is_lost_or_foreign_stops_its_receiver() {
    for (replacement, words) in
        [(None, "are missing before this"), (Some(b"hello".to_vec()), "cannot read the message")]
    {
        let input = lines((0..3000).map(|time| record("a", time)));
        let more = input.clone();
        let split = Split::new(&chain(&input, counter()).plan, &[input], 0);
        split.senders[0].run().unwrap();
        more.append("p", [record("a", 3000)]);
        split.senders[0].run().unwrap();
        split.log[0].0.lock().splice(..1, replacement);
        let error = split.receivers[0].run().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

fn keyed(name: &str, inputs: &[&str], key: Option<&str>, module: Native) -> OperatorPlan {
    let mut plan = operator(name, inputs, module);
    plan.inputs.iter_mut().for_each(|input| input.key = key.map(|key| KeyPlan::Single(key.into())));
    plan
}

fn rekeying(key: &'static str) -> Native {
    Native::new(declare(&[], &[]), move |given, cursor| {
        Ok(cursor.emit_record(0, Some(key.as_bytes()), Some(b"1"), Timestamp(given.time))?)
    })
}

#[test]
fn a_pipeline_is_cut_only_where_records_must_move() {
    let input = lines([""; 0]);
    let operators = vec![
        keyed("filter", &["a"], None, rekeying("x")),
        keyed("own", &["filter"], Some("@key"), counter()),
        keyed("part", &["own"], Some("@key.id"), counter()),
        keyed("same", &["part"], Some("@key"), counter()),
        keyed("told", &["b"], Some("@key"), counter()),
        keyed("union", &["a", "same"], None, rekeying("x")),
    ];
    let graph =
        Graph::new(plan(vec![source("a", &input), source("b", &input)], operators, vec![sink("out", &["union"])]))
            .unwrap();
    let stages = Stages::split(&graph, &["told"]);
    let edges: Vec<_> = stages.edges.iter().map(|edge| (edge.name(), edge.from_stage, edge.to_stage)).collect();
    let expected = [("own to part", 0, 1), ("b to told", 0, 2), ("a to union", 0, 3), ("same to union", 1, 3)];
    assert_eq!(edges, expected.map(|(name, from, to)| (name.to_string(), from, to)));
    assert_eq!(["filter", "own", "same"].map(|name| stages.stage_of(name)), [0, 0, 1]);
    assert_eq!([stages.is_placed("a"), stages.is_placed("b")], [true, false]);
    let partitions = [("a".into(), 2), ("b".into(), 5)].into();
    assert_eq!(stages.count_tasks(&partitions).unwrap(), 5);
    assert_eq!(["own", "part", "told"].map(|name| stages.spread(name, &partitions)), [2, 5, 5]);
}

#[test]
fn a_record_that_is_given_another_key_never_reaches_state_in_the_wrong_task() {
    let input = lines([record("kept", 1), record("other", 2)]);
    let operators =
        vec![operator("first", &["in"], rekeying("kept")), keyed("second", &["first"], Some("@key"), counter())];
    let split = Split::new(&plan(vec![source("in", &input)], operators, vec![sink("out", &["second"])]), &[input], 0);
    split.senders[0].run().unwrap();
    assert!(split.receive(&split.receivers[0]));
    let dead = split.receivers[0].dead_letters();
    assert_eq!((split.receivers[0].output(), dead.len(), &dead[0]["origin"]["line"]), (texts([1]), 1, &2.into()));
    assert!(dead[0]["error"].as_str().unwrap().contains("`repartition = true`"), "{}", dead[0]);
}

#[test]
fn keys_go_where_javas_client_puts_them() {
    // From Kafka's own test of its murmur2, with the sign bit cleared.
    assert_eq!(place_of(b"foobar", u32::MAX), -790_332_482_i32 as u32 & 0x7fff_ffff);
    assert_eq!(place_of(b"abc", u32::MAX), 479_470_107);
}

#[test]
fn a_pause_waits_for_the_lookup_tables_and_then_reads_nothing() {
    let table = lines((0..5000).map(|time| record(time, time)));
    let stream = lines((0..5000).map(|time| record("a", time)));
    let sources = vec![SourcePlan { preload: true, ..source("table", &table) }, source("in", &stream)];
    let mut rig =
        Rig::new(plan(sources, vec![operator("op", &["table", "in"], counter())], vec![sink("out", &["op"])]));
    rig.budget.step_items = 100;
    let control = Control::default();
    control.runtime_control.set(|directives| directives.is_paused = true);
    let Started::Running(mut job) = rig.start(control.clone()).unwrap() else { panic!("it has finished") };
    let running = std::thread::spawn(move || job.run());
    wait_until("it rests", || control.runtime_control.get().is_at_rest);
    let rested = rig.committed();
    assert!((5000..5100).contains(&rested.totals.read) && rested.sinks[0].staged.is_none(), "{rested:?}");
    control.runtime_control.set(|directives| directives.is_paused = false);
    assert_eq!((running.join().unwrap().unwrap(), rig.output().len()), (Ending::Finished, 10_000));
}
