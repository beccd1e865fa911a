//! Enforces a guest's memory limit and its time limit for each item.

use std::time::Duration;

use bytesize::ByteSize;
use nix::time::ClockId;
use tidemill_core::declaration::Fault;
use wasmtime::{Engine, ResourceLimiter};

/// How often a running guest is checked against its time limit.
const TICK: Duration = Duration::from_millis(10);
/// A normal component has a handful of core modules. This cap only stops one that is built to exhaust the host.
const INSTANCES_MAX: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The memory limit of each instance.
    pub memory_bytes: usize,
    /// Processor time for each record or timer, and for each call to `open` or `migrate`.
    pub time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory_bytes: 256 << 20, time: Duration::from_secs(5) }
    }
}

/// Starts a thread that advances the engine's epoch on every tick, until the engine is dropped.
pub fn start_ticking(engine: &Engine) {
    let engine = engine.weak();
    std::thread::spawn(move || {
        while engine.upgrade().map(|engine| engine.increment_epoch()).is_some() {
            std::thread::sleep(TICK);
        }
    });
}

pub struct Limiter {
    limits: Limits,
    memory_bytes: usize,
    /// The item that was running at the last tick, and the thread's CPU time at that item's first tick.
    running: Option<(u64, Duration)>,
}

impl Limiter {
    pub fn new(limits: Limits) -> Self {
        Self { limits, memory_bytes: 0, running: None }
    }

    pub fn restart(&mut self) {
        self.running = None;
    }

    /// Fails if `item` has exceeded its time limit. The limit is on the thread's CPU time, so it includes the host's
    /// work for the guest, but not time spent blocked or suspended.
    pub fn tick(&mut self, item: u64) -> Result<(), Fault> {
        let now = Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("every thread has that clock"));
        self.running.take_if(|(running, _)| *running != item);
        if now - self.running.get_or_insert((item, now)).1 < self.limits.time {
            return Ok(());
        }
        let limit = humantime::format_duration(self.limits.time);
        Err(Fault(format!("it ran past its time limit of {limit}; if it needs longer, raise `limits.time`")))
    }

    fn grow(&mut self, current: usize, desired: usize, maximum: Option<usize>, unit: usize) -> wasmtime::Result<bool> {
        // Growth past the module's own maximum fails anyway, and must not count against the limit.
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        let bytes = (desired - current).saturating_mul(unit);
        if self.memory_bytes.saturating_add(bytes) > self.limits.memory_bytes {
            let limit = ByteSize(self.limits.memory_bytes as u64);
            return Err(Fault(format!(
                "it went past its memory limit of {limit}; if it needs more, raise `limits.memory`"
            ))
            .into());
        }
        self.memory_bytes += bytes;
        Ok(true)
    }
}

/// One limit covers all of an instance's memories and tables.
impl ResourceLimiter for Limiter {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, size_of::<usize>())
    }

    fn instances(&self) -> usize {
        INSTANCES_MAX
    }

    fn memories(&self) -> usize {
        INSTANCES_MAX
    }
}
