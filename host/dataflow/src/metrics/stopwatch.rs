//! Where one thread's time goes. What it is doing now counts too, so a wait without end shows.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// By rank.
    Operator(usize),
    /// By place in the plan; the dead letters come last.
    Sink(usize),
    /// Waiting for the checkpoint before.
    Checkpoint,
    /// Waiting for state to reach the local disk.
    WriteBack,
}

#[derive(Clone, Default)]
pub struct Times(BTreeMap<Activity, Duration>);

impl Times {
    pub fn spent(&self, activity: Activity) -> Duration {
        self.0.get(&activity).copied().unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Stopwatch(Mutex<(Times, Option<(Activity, Instant)>)>);

impl Stopwatch {
    /// Calls do not nest.
    pub fn time<T>(&self, activity: Activity, work: impl FnOnce() -> T) -> T {
        self.0.lock().1 = Some((activity, Instant::now()));
        let outcome = work();
        let (times, running) = &mut *self.0.lock();
        *times.0.entry(activity).or_default() += running.take().map_or(Duration::ZERO, |(_, began)| began.elapsed());
        outcome
    }

    pub fn read(&self) -> Times {
        let (times, running) = &*self.0.lock();
        let mut times = times.clone();
        running.inspect(|(activity, began)| *times.0.entry(*activity).or_default() += began.elapsed());
        times
    }
}
