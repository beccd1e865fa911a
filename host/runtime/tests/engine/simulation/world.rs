//! The environment that outlives each simulated process, and the script that runs processes in it.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::{FutureExt, TryStreamExt};
use object_store::ObjectStore;
use object_store::memory::InMemory;
use parking_lot::Mutex;
use tempfile::TempDir;
use tidemill_core::Result;
use tidemill_core::connector::Sink;
use tidemill_core::limits::Budget;
use tidemill_dataflow::graph::Graph;
use tidemill_runtime::job::{Control, Setup};
use tidemill_runtime::saved::{Selection, State, restore};
use tidemill_storage::{Manifest, Saved, Store};

use super::faults::{Action, Fault, Gate, Network, POINTS, PlannedFault, Stage};
use super::faulty::{self, Disk, Gated};
use super::process::Process;
use super::{Reached, operator};
use crate::doubles::{Backend, FakeClock, MemorySource, RejectingSink};
use crate::rig::{self, wait_until};

pub struct World<'a> {
    input: Arc<MemorySource>,
    fed: u64,
    has_lived: bool,
    /// The version of the module that the pipeline file names.
    version: u32,
    from_savepoint: Option<Saved>,
    objects: Arc<InMemory>,
    savepoints: Arc<Mutex<Vec<Arc<InMemory>>>>,
    /// The output, and the dead letters.
    disks: [Arc<Disk>; 2],
    clock: Arc<FakeClock>,
    network: Arc<Network>,
    scratch: Arc<TempDir>,
    /// Processes that were suspended. Some may have resumed since.
    sleepers: Vec<Process>,
    reached: &'a Reached,
}

impl<'a> World<'a> {
    pub fn new(reached: &'a Reached) -> Self {
        let input = Arc::new(MemorySource::followed());
        input.append("p", [operator::record(0, &mut Rng::with_seed(0))]);
        Self {
            input,
            fed: 1,
            has_lived: false,
            version: 1,
            from_savepoint: None,
            objects: Arc::default(),
            savepoints: Arc::default(),
            disks: Default::default(),
            clock: Arc::default(),
            network: Arc::default(),
            scratch: TempDir::new().unwrap().into(),
            sleepers: Vec::new(),
            reached,
        }
    }

    /// Returns a fresh world with the same input and pipeline file.
    pub fn fresh_copy(&self) -> Self {
        Self { input: self.input.clone(), fed: self.fed, version: self.version, ..Self::new(self.reached) }
    }

    pub fn restored(&self, savepoint: Saved) -> Self {
        Self { from_savepoint: Some(savepoint), ..self.fresh_copy() }
    }

    /// Returns the savepoints that open, and asserts that each is complete, whatever happened to its writer.
    pub fn whole_savepoints(&self) -> Vec<Saved> {
        let open = |objects: &Arc<InMemory>| Saved::savepoint(&Store::new(objects.clone(), "savepoint")).ok();
        let opened: Vec<_> = self.savepoints.lock().iter().filter_map(open).collect();
        opened.iter().for_each(|saved| assert!(saved.verify().is_empty(), "{:?}", saved.verify()));
        opened
    }

    fn graph(&self, gate: &Arc<Gate>) -> Arc<Graph> {
        let operators = vec![rig::operator("op", &["in"], operator::module(self.version, gate))];
        let plan = rig::plan(vec![rig::source("in", &self.input)], operators, vec![rig::sink("out", &["op"])]);
        Graph::new(plan).unwrap().into()
    }

    fn savepoint_places(&self, gate: &Arc<Gate>) -> impl Fn() -> Result<Store> + Send + Sync + use<> {
        let savepoints = self.savepoints.clone();
        let gate = gate.clone();
        move || Ok(faulty::store(savepoints.lock().push_mut(Arc::default()), &gate))
    }

    fn setup(&self, gate: &Arc<Gate>) -> Setup {
        let sink = |disk: &Arc<Disk>| Arc::new(Gated(disk.clone(), gate.clone())) as Arc<dyn Sink>;
        let is_rejected = |line: &str| line.bytes().map(u32::from).sum::<u32>().is_multiple_of(13);
        Setup {
            graph: self.graph(gate),
            sinks: vec![Arc::new(RejectingSink(sink(&self.disks[0]), is_rejected)), sink(&self.disks[1])],
            checkpoints: faulty::store(&self.objects, gate),
            savepoints: Arc::new(self.savepoint_places(gate)),
            backend: Arc::new(Gated(Backend::default(), gate.clone())),
            scratch: self.scratch.path().join("scratch"),
            workers: 1,
            shared: None,
            budget: Budget::split(64 << 20),
            clock: self.clock.clone(),
            control: Control::default(),
            fresh: false,
            until_idle: false,
            from_savepoint: self.from_savepoint.clone(),
            rewind: false,
            drop_state: Vec::new(),
        }
    }

    fn feed(&mut self, random: &mut Rng) {
        let from = self.fed;
        self.fed += random.u64(1..12);
        self.input.append("p", (from..self.fed).map(|number| operator::record(number, random)));
    }

    /// Waits for a condition. The fake clock advances only here.
    #[track_caller]
    fn wait(&self, what: &str, is_so: impl Fn() -> bool) {
        wait_until(what, || {
            self.clock.advance(1);
            is_so()
        });
    }

    pub fn run_faulty_processes(&mut self, processes: usize, random: &mut Rng) {
        for _ in 0..processes {
            // Fork the generator, so that one process's outcome does not change the next one's random choices.
            self.run_faulty_process(&mut random.fork());
        }
    }

    fn run_faulty_process(&mut self, random: &mut Rng) {
        let mut planned_faults: Vec<_> =
            (0..3).map(|_| PlannedFault::at(random.choice(POINTS).unwrap(), random)).collect();
        // Only a start after a crash has a publish to finish.
        if self.has_lived && random.u8(..8) == 0 {
            planned_faults[0] = PlannedFault::at((Stage::Start, Action::WriteSink), random);
        }
        self.has_lived = true;
        let is_in_upgrade = |planned: &PlannedFault| {
            use Action::{Migrate, PutModule, PutState, SaveManifest, SaveObject};
            matches!(planned.point, (Stage::Start, Migrate | PutModule | PutState | SaveManifest | SaveObject))
        };
        self.version += u32::from(planned_faults.iter().any(is_in_upgrade));
        let mut stages: Vec<_> = planned_faults.iter().map(|planned| planned.point.0).collect();
        stages.insert(0, Stage::Run);

        let gate = Gate::new(planned_faults, self.network.clone(), random.u32(1..40));
        let mut setup = self.setup(&gate);
        setup.workers = random.usize(1..=3);
        setup.budget.cache_bytes = random.choice([0, 64 << 20]).unwrap();
        setup.budget.staging_bytes = random.choice([100, 1 << 20]).unwrap();
        setup.budget.step_items = random.choice([4, 1024]).unwrap();
        setup.checkpoints = setup.checkpoints.with_inline_bytes(random.choice([0, 100, 1 << 20]).unwrap());
        let mut process = Process::spawn(setup, gate.clone(), self.scratch.clone());
        process.has_rival = !self.sleepers.is_empty();
        self.wait("it has started", || process.is_down() || gate.life().stage != Stage::Start);
        for stage in stages {
            self.work(&mut process, stage, &mut random.fork());
        }
        if !process.is_down() {
            gate.enter(Stage::Stop);
        }
        process.control.stop();
        self.wait("it has ended", || process.has_ended() || gate.life().is_frozen);
        if gate.life().is_frozen {
            // The next process runs on another machine, so it gets a new scratch folder.
            self.scratch = TempDir::new().unwrap().into();
            process.has_rival = true;
            return self.sleepers.push(process);
        }
        self.reap(process);
        if gate.life().is_dead && self.sleepers.is_empty() && random.bool() {
            self.disks.iter().for_each(|disk| disk.lose_power());
        }
    }

    /// Makes the process commit more input, during a savepoint or swap if `stage` calls for one.
    fn work(&mut self, process: &mut Process, stage: Stage, random: &mut Rng) {
        if process.is_down() {
            return;
        }
        self.feed(random);
        let place = self.savepoint_places(&process.gate);
        match stage {
            Stage::Savepoint => process.begin(stage, move |control| control.pin()?.save_to(&place()?).map(drop)),
            Stage::Swap => {
                self.version += 1;
                let graph = self.graph(&process.gate);
                let trial = Duration::from_millis(random.u64(..3));
                process.begin(stage, move |control| control.swap(graph, Vec::new(), trial, place).map(drop));
            }
            _ => process.gate.enter(Stage::Run),
        }
        if let Some(sleeper) = random.choice(&self.sleepers).filter(|_| random.bool()) {
            sleeper.gate.wake();
        }
        let rounds = random.u8(1..4);
        for round in 0..10 {
            let is_stalled = process.gate.life().struck.contains(&((stage, Action::SaveObject), Fault::Stall));
            if round >= rounds && !(is_stalled && process.has_operation()) {
                break;
            }
            self.feed(random);
            let is_committed = || process.control.progress().committed.read == self.fed;
            self.wait("it has committed", || process.is_down() || is_committed());
        }
        self.wait("its errand is done", || process.is_down() || !process.has_operation());
    }

    fn reap(&self, process: Process) {
        self.wait("it has ended", || process.has_ended());
        process.check_ending().into_iter().for_each(|struck| *self.reached.lock().entry(struck).or_default() += 1);
    }

    /// Runs a fault-free process over all remaining input. Returns each sink's text, and the state.
    pub fn finish(&mut self) -> (Vec<String>, Vec<String>) {
        for sleeper in std::mem::take(&mut self.sleepers) {
            sleeper.gate.wake();
            self.reap(sleeper);
        }
        self.network.drain();
        let gate = Gate::new(Vec::new(), self.network.clone(), 0);
        self.reap(Process::spawn(Setup { until_idle: true, ..self.setup(&gate) }, gate, self.scratch.clone()));
        self.disks.iter().for_each(|disk| disk.lose_power());

        let Saved { store, manifest } = Saved::latest(&Store::new(self.objects.clone(), "memory")).unwrap().unwrap();
        let snapshot = &manifest.snapshot;
        self.check_cleaned_up(manifest.id.0, snapshot.objects().map(|object| object.path.clone()).collect());
        let mut entries = vec![format!("{:?}", snapshot.totals)];
        let copy = self.scratch.path().join("copy");
        let store = restore(&store, snapshot, &Backend::default(), &copy, 0).unwrap();
        let add = |entry: tidemill_runtime::saved::Entry| {
            entries.push(entry.to_string());
            Ok(ControlFlow::Continue(()))
        };
        State { store: &*store, snapshot }.visit(&Selection::default(), add).unwrap();
        (self.disks.iter().map(|disk| disk.file.text()).collect(), entries)
    }

    /// Asserts that the store holds only what the last two manifests need.
    fn check_cleaned_up(&self, last: u64, needed: BTreeSet<String>) {
        let listed = self.objects.list(None).map_ok(|found| found.location.to_string()).try_collect::<Vec<_>>();
        let previous = format!("task-0/manifests/{:020}.json", last - 1);
        let read = async { self.objects.get_opts(&previous.as_str().into(), Default::default()).await?.bytes().await };
        let before = String::from_utf8(read.now_or_never().unwrap().unwrap().into()).unwrap();
        let mut left = listed.now_or_never().unwrap().unwrap();
        left.retain(|path| !needed.contains(path) && !before.contains(path));
        assert!(!Manifest::decode(before.as_bytes(), &previous).unwrap().snapshot.has_inline_output());
        assert_eq!(left, [previous, format!("task-0/manifests/{last:020}.json")]);
    }
}
