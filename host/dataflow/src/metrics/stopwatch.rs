//! Measures where one thread's time goes. The activity in progress counts too, so an endless wait is visible.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tidemill_core::record::hash_key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Running the operator whose name has this hash. Its rank would not do, since a swap may change that.
    Operator(u64),
    /// Writing to the sink with this index in the plan. The dead letters come last.
    Sink(usize),
    /// Waiting for the previous checkpoint.
    Checkpoint,
    /// Waiting for state to reach the local disk.
    WriteBack,
}

impl Activity {
    pub fn operator(name: &str) -> Self {
        Self::Operator(hash_key(name.as_bytes()))
    }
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
