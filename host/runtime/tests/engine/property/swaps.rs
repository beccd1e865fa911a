//! Swaps a running job's operators for ones that behave the same, so its output must not change.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use object_store::memory::InMemory;
use tidemill_dataflow::graph::{Graph, Plan};
use tidemill_runtime::job::Control;
use tidemill_storage::Store;

/// Returns the number of swaps that migrated state, and the number that were rolled back.
pub fn keep_swapping(control: &Control, next_plan: impl Fn() -> Plan, mut random: Rng) -> (u64, u64) {
    let mut kept = 0;
    let mut undone = 0;
    for _ in 0..6 {
        let mut plan = next_plan();
        for operator in &mut plan.operators {
            if random.bool() {
                operator.config = random.u64(..).to_string();
            }
        }
        let trial = if random.bool() { Duration::ZERO } else { Duration::MAX };
        let place = || Ok(Store::new(Arc::new(InMemory::new()), "savepoint"));
        match control.swap(Arc::new(Graph::new(plan).unwrap()), Vec::new(), trial, place) {
            Ok(swapped) => kept += u64::from(swapped.upgraded.migrated_values > 0),
            Err(error) if error.to_string().contains("failed its trial") => undone += 1,
            Err(error) => assert!(!error.to_string().contains("is refused"), "{error}"),
        }
    }
    (kept, undone)
}
