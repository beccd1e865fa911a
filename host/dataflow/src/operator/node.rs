//! One operator as the pipeline describes it, and as it is wired to the streams that it reads and writes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidemill_core::declaration::Declared;
use tidemill_core::limits::Caps;
use tidemill_core::plan::{InputPlan, Order};
use tidemill_core::record::Router;
use tidemill_core::time::Clock;

use super::guest::Module;

#[derive(Clone)]
pub struct OperatorPlan {
    pub name: String,
    pub module: Arc<dyn Module>,
    /// The JSON that `module` was opened with, as checkpoints keep it. See `tidemill_core::config`.
    pub config: String,
    pub inputs: Vec<InputPlan>,
    pub order: Order,
    /// Overrides declared TTLs, by state name.
    pub ttl: BTreeMap<String, Duration>,
    /// How long a chain of timers may grow after the end of input.
    pub rearms_max: u32,
}

/// The index of a stream. Sources come first, by name, then each operator's outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(pub usize);

pub struct Node {
    pub plan: OperatorPlan,
    /// The module's declarations, with the plan's TTLs applied.
    pub declared: Declared,
    /// The digest of the module's code.
    pub digest: String,
    pub rank: u8,
    pub caps: Caps,
    /// Whether every timed source has `max_delay = "all"`, so that there is no delay left to raise.
    pub has_unordered_input: bool,
    pub inputs: Vec<Edge>,
    /// The declared outputs, then `late` if the host needs it and the guest did not declare it.
    pub ports: Vec<Port>,
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub stream: StreamId,
    /// The index of this input's route among the stream's routes.
    pub route: usize,
}

pub struct Port {
    pub name: String,
    pub stream: StreamId,
    pub router: Router,
    pub feeds_sink: bool,
    pub must_be_json: bool,
    /// Whether records must keep their item's key. In a cluster, a record with another key would be in
    /// the wrong task.
    pub must_keep_key: bool,
}

impl Port {
    pub fn is_read(&self) -> bool {
        self.feeds_sink || self.router.routes() > 0
    }
}

impl Node {
    /// Whether the operator's results depend on its records' times.
    pub fn uses_event_time(&self) -> bool {
        let ttls = self.declared.states.iter().filter_map(|state| Some(state.ttl?.clock));
        let mut clocks = self.declared.timers.iter().map(|timer| timer.clock).chain(ttls);
        self.plan.order == Order::EventTime || clocks.any(|clock| clock == Clock::EventTime)
    }

    /// The name of the input at `position`, and how many earlier inputs have that name too.
    pub fn name_input(&self, position: usize) -> (&str, usize) {
        let (earlier, rest) = self.plan.inputs.split_at(position);
        let name = &rest[0].from;
        (name, earlier.iter().filter(|earlier| earlier.from == *name).count())
    }

    /// Whether the input at `position` has rows from another part of the same query, which mean nothing elsewhere.
    pub fn is_internal_input(&self, position: usize) -> bool {
        let from = &self.plan.inputs[position].from;
        self.declared.query.as_ref().is_some_and(|query| from.starts_with(&format!("{query}--")))
    }

    pub fn is_keyed(&self) -> bool {
        self.plan.inputs.iter().any(|input| input.key.is_some())
    }
}
