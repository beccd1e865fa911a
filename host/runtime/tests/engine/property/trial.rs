//! Runs a case on the real engine, either without faults or with random settings, swaps and crashes.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tidemill_core::Error;
use tidemill_core::limits::Budget;
use tidemill_core::plan::{SourcePlan, TimePlan};
use tidemill_core::time::Timestamp;
use tidemill_dataflow::operator::OperatorPlan;
use tidemill_runtime::job::{Control, Ending};

use super::Reached;
use super::case::{Case, PHASE_MILLIS, REARMS_MAX};
use super::script::Script;
use super::swaps::keep_swapping;
use crate::doubles::{Counter, Fuse, INJECTED, MemorySource, Native};
use crate::rig::{self, Rig};

pub struct Trial<'a> {
    case: &'a Case,
    /// How many items the case has.
    items: u64,
    rig: Rig,
    sources: Vec<Arc<MemorySource>>,
    tripwires: Arc<Tripwires>,
}

/// Ends a run from inside a step, after a chosen number of items.
#[derive(Default)]
struct Tripwires {
    control: Mutex<Control>,
    stop: Fuse,
    kill: Fuse,
    items: Counter,
    /// Slows items down, so that swaps happen in the middle of the input.
    is_slowed: AtomicBool,
    /// How many versions of the modules have been made for swaps.
    versions: Counter,
}

/// Unwinds the job with no chance to checkpoint.
struct Killed;

impl<'a> Trial<'a> {
    pub fn new(case: &'a Case, items: usize) -> Self {
        let sources: Vec<_> = case.sources.iter().map(|_| Arc::default()).collect();
        let tripwires: Arc<Tripwires> = Arc::default();
        let source_plans = case.sources.iter().zip(&sources).map(|(source, lines)| SourcePlan {
            time: Some(TimePlan { max_delay: Duration::from_millis(source.max_delay as u64), ..rig::time() }),
            preload: source.preload,
            ..rig::source(&source.name, lines)
        });
        let operators = case.operators.iter().map(|operator| {
            let module = tripwires.module(&operator.script);
            let inputs = operator.inputs.clone();
            let order = operator.order;
            OperatorPlan { inputs, order, rearms_max: REARMS_MAX, ..rig::operator(&operator.name, &[], module) }
        });
        let sinks = case.sinks.iter().enumerate().map(|(index, inputs)| {
            rig::sink(&format!("out-{index}"), &inputs.iter().map(String::as_str).collect::<Vec<_>>())
        });
        let rig = Rig::new(rig::plan(source_plans.collect(), operators.collect(), sinks.collect()));
        Self { case, items: items as u64, rig, sources, tripwires }
    }

    pub fn run_without_faults(mut self) -> Rig {
        self.rig.workers = 1;
        self.rig.plan.checkpoint_interval = Duration::MAX;
        self.each_phase(|trial, ending| assert_eq!(trial.rig.run().unwrap(), ending));
        self.rig
    }

    pub fn run_with_faults(mut self, random: &mut Rng, reached: &mut Reached) -> Rig {
        let mut restarts = 0;
        self.each_phase(|trial, ending| {
            for _ in 0..random.u8(..5) {
                trial.shuffle_settings(random);
                trial.crash(random, reached);
                restarts += 1;
            }
            trial.shuffle_settings(random);
            assert_eq!(trial.rig.run().unwrap(), ending);
        });
        let probe = &self.rig.backend.0;
        reached.note("items undone at a cut", restarts == 0 && self.tripwires.items.get() > self.items);
        reached.note("values read from the store", probe.hits.get());
        reached.note("collections read through", probe.deep_scans.get());
        reached.note("collections read through backwards", probe.descending_hits.get());
        reached.note("timers read from the store", probe.timers_read.get());
        reached.note("collections wiped", probe.range_deletes.get());
        reached.note("entries dropped at the horizon", probe.expired.get());
        self.rig
    }

    fn each_phase(&mut self, mut run: impl FnMut(&mut Self, Ending)) {
        for phase in 0..self.case.phases {
            for (source, lines) in self.case.sources.iter().zip(&self.sources) {
                for partition in &source.partitions {
                    let arriving = partition.lines.iter().filter(|(_, arrives)| *arrives == phase);
                    lines.append(&partition.name, arriving.map(|(line, _)| line.clone()));
                }
            }
            self.rig.until_idle = phase + 1 < self.case.phases;
            run(self, if self.rig.until_idle { Ending::Idle } else { Ending::Finished });
            self.rig.clock.advance(PHASE_MILLIS);
        }
    }

    fn shuffle_settings(&mut self, random: &mut Rng) {
        let mut pick = |choices: &[usize]| *random.choice(choices).unwrap();
        self.rig.workers = pick(&[1, 2, 3, 5]);
        self.rig.budget = Budget {
            cache_bytes: pick(&[0, 8 << 10, 64 << 10, 256 << 10, 64 << 20]),
            staging_bytes: pick(&[300, 8 << 10, 4 << 20]),
            read_ahead_bytes: pick(&[1, 64 << 10, 4 << 20]),
            step_bytes: pick(&[1, 2 << 10, 32 << 10, 4 << 20]),
            step_items: pick(&[1, 3, 16, 100, 8192]),
            ..self.rig.budget
        };
        *self.rig.backend.0.lag.lock() = Duration::from_micros(pick(&[0, 0, 0, 100]) as u64);
        self.rig.plan.checkpoint_interval = if random.bool() { Duration::ZERO } else { Duration::MAX };
    }

    /// Runs until an injected fault ends the run, or to completion if the fault is never reached.
    fn crash(&mut self, random: &mut Rng, reached: &mut Reached) {
        let rig = &self.rig;
        let control = Control::default();
        *self.tripwires.control.lock() = control.clone();
        let items = self.items / self.case.phases as u64 / 2;
        let (fuse, uses) = match random.u8(..9) {
            0 | 1 => (&self.tripwires.stop, items),
            2 | 3 => (&self.tripwires.kill, items),
            4 | 5 => (&random.choice(&rig.sinks).unwrap().write_fuse, 6),
            6 | 7 => (&rig.backend.0.fuse, 60),
            _ => return drop(rig.start(control).unwrap()),
        };
        fuse.arm(random.u64(1..=uses));
        let swaps = random.bool().then(|| random.fork());
        self.tripwires.is_slowed.store(swaps.is_some(), SeqCst);
        let next_plan = || {
            let mut plan = rig.plan.clone();
            self.tripwires.versions.bump();
            for (plan, operator) in plan.operators.iter_mut().zip(&self.case.operators) {
                plan.module = Arc::new(self.tripwires.module(&operator.script));
            }
            plan
        };
        let outcome = thread::scope(|threads| {
            let swapper = swaps.map(|random| threads.spawn(|| keep_swapping(&control, next_plan, random)));
            let outcome = catch_unwind(AssertUnwindSafe(|| rig.run_with(control.clone())));
            let (kept, undone) = swapper.map_or((0, 0), |swapper| swapper.join().unwrap());
            reached.note("swaps that migrated state", kept);
            reached.note("swaps that failed their trial", undone);
            outcome
        });
        self.tripwires.is_slowed.store(false, SeqCst);
        fuse.arm(0);
        let fault = match outcome {
            Ok(Ok(Ending::Stopped)) => "stops",
            Ok(Ok(_)) => "",
            Ok(Err(Error::Io { place, cause })) if cause == INJECTED && place == "sink" => "torn publishes",
            Ok(Err(Error::Io { cause, .. })) if cause == INJECTED => "store failures",
            Ok(Err(error)) => panic!("{error}"),
            Err(panic) if panic.is::<Killed>() => "kills",
            Err(panic) => resume_unwind(panic),
        };
        for kind in ["stops", "torn publishes", "store failures", "kills"] {
            reached.note(kind, kind == fault);
        }
        let clocks = rig.committed().clocks;
        reached.note("restarts amid a flood of timers", clocks.is_rising() && clocks.target < Timestamp::END);
        reached.note("restarts amid the last timers", clocks.is_rising() && clocks.target == Timestamp::END);
        // Adopt the swapped config. Otherwise the next run would be an upgrade, which a finished job refuses.
        let committed = rig.committed();
        for record in committed.operators.iter().filter(|_| committed.is_finished()) {
            let mut plans = self.rig.plan.operators.iter_mut();
            plans.find(|plan| plan.name == record.name).unwrap().config.clone_from(&record.config);
        }
    }
}

impl Tripwires {
    /// Builds a module that runs `script`. While it is the baseline for a newer version's trial, it suppresses the
    /// script's failures, so that the same failures in the new version fail the trial.
    fn module(self: &Arc<Self>, script: &Arc<Script>) -> Native {
        let script = script.clone();
        let tripwires = self.clone();
        let version = self.versions.get();
        Native::new(script.declared.clone(), move |given, cursor| {
            tripwires.pass();
            script.run(given, cursor)?;
            let is_baseline = tripwires.is_slowed.load(SeqCst)
                && version != tripwires.versions.get()
                && tripwires.control.lock().metrics.trial_left().is_some();
            script.failure(given).filter(|_| !is_baseline).map_or(Ok(()), Err)
        })
    }

    fn pass(&self) {
        self.items.bump();
        if self.is_slowed.load(SeqCst) && self.items.get().is_multiple_of(8) {
            thread::sleep(Duration::from_micros(50));
        }
        if self.stop.blows() {
            self.control.lock().stop();
        }
        if self.kill.blows() {
            resume_unwind(Box::new(Killed));
        }
    }
}
