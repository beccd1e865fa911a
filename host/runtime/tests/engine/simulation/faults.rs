//! Fault injection: the points where a fault can strike, the kinds of fault, and the gate that every side effect of a
//! process passes through.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use self::Action::*;
use self::Stage::*;

/// What a process is currently doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Start,
    Run,
    Savepoint,
    Swap,
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Item,
    Migrate,
    WriteState,
    SnapshotState,
    ListManifests,
    ListData,
    ReadManifest,
    ReadObject,
    PutState,
    PutModule,
    PutOutput,
    CreateManifest,
    WriteSink,
    SyncSink,
    DeleteManifest,
    DeleteObject,
    SaveObject,
    SaveManifest,
}

pub type Point = (Stage, Action);

#[rustfmt::skip]
pub const POINTS: [Point; 44] = [
    (Start, ListManifests), (Start, ReadManifest), (Start, CreateManifest), (Start, WriteSink), (Start, SyncSink),
    (Start, ListData), (Start, DeleteManifest), (Start, DeleteObject), (Start, ReadObject), (Start, Migrate),
    (Start, SaveObject), (Start, SaveManifest), (Start, PutState), (Start, PutModule),
    (Run, Item), (Run, WriteState), (Run, SnapshotState), (Run, PutState), (Run, PutOutput), (Run, CreateManifest),
    (Run, ListManifests), (Run, WriteSink), (Run, SyncSink), (Run, DeleteManifest), (Run, DeleteObject),
    (Savepoint, CreateManifest), (Savepoint, ReadObject), (Savepoint, SaveObject), (Savepoint, SaveManifest),
    (Savepoint, DeleteObject),
    (Swap, SaveObject), (Swap, SaveManifest), (Swap, Migrate), (Swap, Item), (Swap, WriteState),
    (Swap, SnapshotState), (Swap, PutState), (Swap, PutModule), (Swap, CreateManifest), (Swap, WriteSink),
    (Swap, DeleteObject),
    (Stop, CreateManifest), (Stop, ListManifests), (Stop, DeleteManifest),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    CrashBefore,
    CrashAfter,
    /// The process crashes. Its request to a store takes effect afterwards, or its write to a sink is torn.
    CrashInFlight,
    Fail,
    /// The action succeeds, but reports failure.
    FailAfter,
    /// Like `CrashInFlight`, but the process survives.
    FailInFlight,
    /// This thread waits while the others go on.
    Stall,
    /// The whole process is suspended until another has taken over.
    FreezeBefore,
    FreezeAfter,
}

pub const FAULTS: [Fault; 9] = {
    use Fault::*;
    [CrashBefore, CrashAfter, CrashInFlight, Fail, FailAfter, FailInFlight, Stall, FreezeBefore, FreezeAfter]
};

impl Fault {
    fn is_crash(self) -> bool {
        matches!(self, Self::CrashBefore | Self::CrashAfter | Self::CrashInFlight)
    }
}

/// Sleeps. A savepoint stalls long enough for later checkpoints to replace the files that it has yet to copy.
fn stall(action: Action) {
    std::thread::sleep(Duration::from_millis(if action == SaveObject { 100 } else { 8 }));
}

/// A planned fault. The process passes `point` unharmed `spared` times before the fault strikes.
#[derive(Clone, Copy, Debug)]
pub struct PlannedFault {
    pub point: Point,
    pub fault: Fault,
    pub spared: u32,
}

impl PlannedFault {
    pub fn at(point: Point, random: &mut fastrand::Rng) -> Self {
        let is_passed_once = matches!(point, (_, SaveManifest | PutModule) | (Stop, CreateManifest));
        let spared = if is_passed_once { 0 } else { random.choice([0, 0, 0, 0, 1, 1, 2, 5]).unwrap() };
        Self { point, fault: random.choice(FAULTS).unwrap(), spared }
    }
}

/// Why an effect is reported to have failed.
pub struct Broken {
    pub is_dead: bool,
    pub is_in_flight: bool,
}

type Request = Box<dyn FnOnce() + Send>;

/// Requests in flight, each with the number of side effects, by any process, that happen before it arrives.
#[derive(Default)]
pub struct Network(Mutex<Vec<(u32, Request)>>);

impl Network {
    fn tick(&self) {
        let mut requests = self.0.lock();
        requests.iter_mut().for_each(|(wait, _)| *wait -= 1);
        requests.extract_if(.., |(wait, _)| *wait == 0).for_each(|(_, request)| request());
    }

    pub fn drain(&self) {
        self.0.lock().drain(..).for_each(|(_, request)| request());
    }
}

pub struct Gate {
    life: Mutex<Life>,
    woken: Condvar,
    network: Arc<Network>,
    /// How many effects overtake a request that is in flight.
    delay: u32,
}

#[derive(Clone)]
pub struct Life {
    pub stage: Stage,
    pub is_dead: bool,
    pub is_frozen: bool,
    pub struck: Vec<(Point, Fault)>,
    planned_faults: Vec<PlannedFault>,
}

impl Life {
    fn strike(&mut self, action: Action) -> Option<Fault> {
        let index = self.planned_faults.iter().position(|planned| planned.point == (self.stage, action))?;
        if let Some(spared) = self.planned_faults[index].spared.checked_sub(1) {
            self.planned_faults[index].spared = spared;
            return None;
        }
        let PlannedFault { point, fault, .. } = self.planned_faults.remove(index);
        self.struck.push((point, fault));
        Some(fault)
    }
}

impl Gate {
    pub fn new(planned_faults: Vec<PlannedFault>, network: Arc<Network>, delay: u32) -> Arc<Self> {
        let life = Life { stage: Start, is_dead: false, is_frozen: false, struck: Vec::new(), planned_faults };
        Arc::new(Self { life: life.into(), woken: Condvar::new(), network, delay })
    }

    pub fn life(&self) -> Life {
        self.life.lock().clone()
    }

    pub fn enter(&self, stage: Stage) {
        self.life.lock().stage = stage;
    }

    /// Resumes a suspended process, and cancels its remaining faults so that it can finish.
    pub fn wake(&self) {
        let mut life = self.life.lock();
        life.is_frozen = false;
        life.planned_faults = Vec::new();
        self.woken.notify_all();
    }

    /// Runs `effect`, subject to any fault that is due. It runs under the lock, so that no effect can follow a crash or
    /// a suspension.
    pub fn pass<T>(&self, action: Action, effect: impl FnOnce() -> T) -> Result<T, Broken> {
        let mut life = self.life.lock();
        self.woken.wait_while(&mut life, |life| life.is_frozen);
        let fault = if life.is_dead { None } else { life.strike(action) };
        match fault {
            Some(Fault::Stall) => parking_lot::MutexGuard::unlocked(&mut life, || stall(action)),
            Some(Fault::FreezeBefore) => life.is_frozen = true,
            _ => {}
        }
        self.woken.wait_while(&mut life, |life| life.is_frozen);
        let is_in_flight = matches!(fault, Some(Fault::CrashInFlight | Fault::FailInFlight));
        let is_lost = life.is_dead || is_in_flight || matches!(fault, Some(Fault::CrashBefore | Fault::Fail));
        let outcome = (!is_lost).then(|| {
            self.network.tick();
            effect()
        });
        life.is_dead |= fault.is_some_and(Fault::is_crash);
        life.is_frozen = fault == Some(Fault::FreezeAfter);
        self.woken.wait_while(&mut life, |life| life.is_frozen);
        let broken = Broken { is_dead: life.is_dead, is_in_flight };
        outcome.filter(|_| !life.is_dead && fault != Some(Fault::FailAfter)).ok_or(broken)
    }

    /// Like `pass`, for a request that can outlive its sender.
    pub fn send<T>(&self, action: Action, request: impl FnOnce() -> T + Send + 'static) -> Result<T, Broken> {
        let mut request = Some(request);
        let outcome = self.pass(action, || request.take().unwrap()());
        if let Some(request) = request.filter(|_| matches!(outcome, Err(Broken { is_in_flight: true, .. }))) {
            self.network.0.lock().push((self.delay, Box::new(|| drop(request()))));
        }
        outcome
    }
}
