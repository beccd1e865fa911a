//! The test harness: a job's environment, which outlives its runs, and shorthands for plans.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures::{FutureExt, TryStreamExt};
use object_store::ObjectStore;
use object_store::memory::InMemory;
use serde_json::Value;
use tempfile::TempDir;
use tidemill_core::Result;
use tidemill_core::connector::Sink;
use tidemill_core::declaration::StateKind;
use tidemill_core::limits::{Budget, Caps};
use tidemill_core::plan::{Delivery, ErrorPolicy, InputPlan, Order, SinkPlan, SourcePlan, TimePlan, TimeUnit};
use tidemill_core::record::KeyPlan;
use tidemill_dataflow::graph::{Graph, Plan};
use tidemill_dataflow::operator::OperatorPlan;
use tidemill_runtime::job::{self, Control, Ending, Setup, Started};
use tidemill_storage::{Snapshot, Store};

use crate::doubles::{Backend, FakeClock, MemorySink, MemorySource, Native, declare};

/// A job and its environment. Clones share everything but their settings, like two processes of one job.
#[derive(Clone)]
pub struct Rig {
    pub plan: Plan,
    /// The plan's sinks, then the dead letters.
    pub sinks: Vec<Arc<MemorySink>>,
    /// If present, replaces the first of `sinks`.
    pub shuffle: Option<Arc<dyn Sink>>,
    pub backend: Backend,
    pub clock: Arc<FakeClock>,
    pub objects: Arc<InMemory>,
    pub scratch: Arc<TempDir>,
    pub workers: usize,
    pub budget: Budget,
    pub until_idle: bool,
}

impl Rig {
    pub fn new(plan: Plan) -> Self {
        Self {
            sinks: (0..=plan.sinks.len()).map(|_| Arc::default()).collect(),
            plan,
            shuffle: None,
            backend: Backend::default(),
            clock: Arc::default(),
            objects: Arc::default(),
            scratch: Arc::new(TempDir::new().unwrap()),
            workers: 2,
            budget: Budget::split(64 << 20),
            until_idle: false,
        }
    }

    pub fn start(&self, control: Control) -> Result<Started> {
        let sinks = self.sinks.iter().skip(self.shuffle.iter().len()).map(|sink| sink.clone() as Arc<dyn Sink>);
        job::start(Setup {
            graph: Arc::new(Graph::new(self.plan.clone())?),
            sinks: self.shuffle.iter().cloned().chain(sinks).collect(),
            checkpoints: self.checkpoints(),
            backend: Arc::new(self.backend.clone()),
            scratch: self.scratch.path().join("scratch"),
            workers: self.workers,
            shared: None,
            budget: self.budget,
            clock: self.clock.clone(),
            control,
            fresh: false,
            until_idle: self.until_idle,
            savepoints: Arc::new(|| Ok(Store::new(Arc::new(InMemory::new()), "savepoint"))),
            from_savepoint: None,
            rewind: false,
            drop_state: Vec::new(),
        })
    }

    pub fn run_with(&self, control: Control) -> Result<Ending> {
        match self.start(control)? {
            Started::Running(mut job) => job.run(),
            Started::AlreadyFinished(_) => Ok(Ending::Finished),
        }
    }

    pub fn run(&self) -> Result<Ending> {
        self.run_with(Control::default())
    }

    pub fn run_until_idle(&self) {
        assert_eq!(Self { until_idle: true, ..self.clone() }.run().unwrap(), Ending::Idle);
    }

    /// Takes over the job, and then runs it on another thread with its own scratch folder.
    pub fn spawn(&self) -> Running {
        let rig = Self { scratch: Arc::new(TempDir::new().unwrap()), ..self.clone() };
        let control = Control::default();
        let Started::Running(mut job) = rig.start(control.clone()).unwrap() else { panic!("it has finished") };
        Running { control, thread: thread::spawn(move || job.run()), _scratch: rig.scratch }
    }

    pub fn checkpoints(&self) -> Store {
        Store::new(self.objects.clone(), "memory")
    }

    pub fn committed(&self) -> Snapshot {
        self.checkpoints().latest().unwrap().unwrap().snapshot
    }

    /// The path of everything in the checkpoint store.
    pub fn objects(&self) -> Vec<String> {
        let paths = self.objects.list(None).map_ok(|found| found.location.to_string());
        paths.try_collect().now_or_never().expect("memory answers at once").unwrap()
    }

    pub fn output(&self) -> Vec<String> {
        self.sinks[0].lines()
    }

    pub fn dead_letters(&self) -> Vec<Value> {
        self.sinks.last().unwrap().lines().iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub struct Running {
    pub control: Control,
    thread: JoinHandle<Result<Ending>>,
    _scratch: Arc<TempDir>,
}

impl Running {
    pub fn join(self) -> Result<Ending> {
        wait_until("the job ends", || self.thread.is_finished());
        self.thread.join().unwrap()
    }

    pub fn stop(self) {
        self.control.stop();
        assert_eq!(self.join().unwrap(), Ending::Stopped);
    }
}

/// The seeds that `TIDEMILL_FIRST_SEED` and `TIDEMILL_SEEDS` select. By default there are `usual` of them.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect("a number"));
    let first = setting("TIDEMILL_FIRST_SEED", 0);
    first..first + setting("TIDEMILL_SEEDS", usual)
}

/// Polls until `is_so` holds. The timeout exists only to turn a hang into a failure.
#[track_caller]
pub fn wait_until(what: &str, is_so: impl Fn() -> bool) {
    for _ in 0..60_000 {
        if is_so() {
            return;
        }
        thread::sleep(Duration::from_millis(1));
    }
    panic!("gave up waiting until {what}");
}

pub fn source(name: &str, source: &Arc<MemorySource>) -> SourcePlan {
    SourcePlan::new(name, source.clone(), Some(time()))
}

/// Milliseconds in the field `ts`.
pub fn time() -> TimePlan {
    TimePlan { unit: Some(TimeUnit::Milliseconds), ..TimePlan::new(Some("ts")) }
}

/// Keyed by the field `k`.
pub fn operator(name: &str, inputs: &[&str], module: Native) -> OperatorPlan {
    let input = |from: &&str| InputPlan { from: from.to_string(), key: Some(KeyPlan::Single("k".into())) };
    OperatorPlan {
        name: name.into(),
        module: Arc::new(module),
        config: "{}".into(),
        inputs: inputs.iter().map(input).collect(),
        order: Order::Arrival,
        ttl: BTreeMap::new(),
        rearms_max: 3,
    }
}

pub fn sink(name: &str, inputs: &[&str]) -> SinkPlan {
    let inputs = inputs.iter().map(|input| input.to_string()).collect();
    SinkPlan::new(name, inputs, name, Delivery::ExactlyOnce)
}

/// A plan that checkpoints as often as possible, since the fake clock would never reach a longer interval.
pub fn plan(sources: Vec<SourcePlan>, operators: Vec<OperatorPlan>, sinks: Vec<SinkPlan>) -> Plan {
    let name = "job".into();
    let dead_letters = "dead".into();
    Plan {
        name,
        sources,
        operators,
        sinks,
        dead_letters,
        dead_letters_stay_behind: false,
        policy: ErrorPolicy::DeadLetter,
        checkpoint_interval: Duration::ZERO,
        caps: Caps::USUAL,
        share: None,
    }
}

/// The source `in`, through the operator `op`, to the sink `out`.
pub fn chain(input: &Arc<MemorySource>, module: Native) -> Rig {
    Rig::new(plan(vec![source("in", input)], vec![operator("op", &["in"], module)], vec![sink("out", &["op"])]))
}

/// A source with the one partition `p`.
pub fn lines(lines: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Arc<MemorySource> {
    let source = Arc::new(MemorySource::default());
    source.append("p", lines);
    source
}

pub fn record(key: impl std::fmt::Display, time: i64) -> String {
    format!(r#"{{"k":"{key}","ts":{time}}}"#)
}

/// Emits how many records the key has had.
pub fn counter() -> Native {
    Native::new(declare(&[(StateKind::Value, None)], &[]), |_, cursor| {
        let count = cursor.value_get(0)?.map_or(0, |count| u64::from_le_bytes(count.try_into().unwrap())) + 1;
        cursor.value_put(0, &count.to_le_bytes())?;
        Ok(cursor.emit(0, count.to_string().as_bytes())?)
    })
}

pub fn texts(numbers: impl IntoIterator<Item = i64>) -> Vec<String> {
    numbers.into_iter().map(|number| number.to_string()).collect()
}
