//! Swaps a host's tasks, one stage after another. Each swap is whole, or leaves that stage as it was.

use std::sync::Arc;

use tidemill_engine::checkpoint::Snapshot;
use tidemill_engine::graph::Graph;
use tidemill_engine::job::{Control, Swapped};
use tidemill_engine::meters::Phase;
use tidemill_engine::{Error, Result};

use super::runner::Runner;
use super::{Host, Version};
use crate::running::SwapOrder;

impl Host {
    pub(super) fn swap_tasks(
        &self,
        SwapOrder { pipeline, graph, drop_state, trial, savepoint }: SwapOrder,
    ) -> Result<Swapped> {
        let busy = || Error::Refused("another swap of this host is in progress; wait for it to end".into());
        let _alone = self.swapping.try_lock().ok_or_else(busy)?;
        let (old, new) = (self.version(), Arc::new(Version::new(Arc::new(pipeline), graph, drop_state)?));
        self.cluster.charter.check_layout(&new.layout)?;
        // What declarations alone refuse is found before any task changes.
        for runner in self.runners() {
            self.ask(&runner, &new, |control, graph| control.plan_swap(graph, new.drops_of(runner.stage)))?;
        }
        let place = savepoint.map_or_else(|| new.pipeline.new_savepoint_place(), |place| place.open())?;
        let (mut all, mut swapped) = (Swapped { trial, ..Swapped::default() }, Vec::new());
        loop {
            let is_old = |runner: &Arc<Runner>| !Arc::ptr_eq(&runner.attempt().0, &new) && runner.problem().is_none();
            let Some(runner) = self.runners().into_iter().find(is_old) else {
                // A task that began to start just now has the old version yet.
                if Arc::ptr_eq(&std::mem::replace(&mut *self.version.lock(), new.clone()), &new) {
                    break;
                }
                continue;
            };
            let (before, folder) = (runner.attempt().0, runner.folder_name(self));
            let swap = |control: &Control, graph| {
                control.swap(graph, new.drops_of(runner.stage), trial, || Ok(place.within(&folder)))
            };
            if let Some(one) = self.ask(&runner, &new, swap).map_err(|error| tell_how_far(error, &runner, &swapped))? {
                // From the first that has proved it, tasks that arrive get the new version too.
                *self.version.lock() = new.clone();
                add(&mut all, one);
                swapped.push(runner.name.clone());
            }
            runner.note_swapped(&before, &new);
        }
        if !swapped.is_empty() {
            all.upgraded.savepoint = Some(place.label);
            all.upgraded.changes.push(format!("on host {}: {}", self.name, swapped.join(", ")));
        } else if !new.graph.is_that_of(&Snapshot::empty(&old.graph)) {
            all.upgraded.changes.push(format!("host {} takes the new version for the tasks that it starts", self.name));
        }
        Ok(all)
    }

    /// `None` if the stage has nothing to change, or has stopped and will start with the host's version.
    fn ask<T>(
        &self,
        runner: &Runner,
        new: &Version,
        ask: impl FnOnce(&Control, Arc<Graph>) -> Result<T>,
    ) -> Result<Option<T>> {
        let (_, control) = runner.attempt();
        let graph = new.stage_graph(&self.cluster.charter, runner.task, runner.stage, &self.settings.home)?;
        if control.plan_swap(graph.clone(), Vec::new()).is_ok_and(|changes| changes.is_empty()) {
            return Ok(None);
        }
        match ask(&control, graph) {
            Err(_) if control.meters.phase() != Phase::Running => Ok(None),
            answer => answer.map(Some),
        }
    }
}

fn add(all: &mut Swapped, one: Swapped) {
    let new: Vec<_> =
        one.upgraded.changes.into_iter().filter(|change| !all.upgraded.changes.contains(change)).collect();
    all.upgraded.changes.extend(new);
    all.upgraded.migrated_values += one.upgraded.migrated_values;
    (all.pause, all.trial) = (all.pause.max(one.pause), all.trial.min(one.trial));
    all.trial_records += one.trial_records;
}

fn tell_how_far(error: Error, runner: &Runner, swapped: &[String]) -> Error {
    let so_far = if swapped.is_empty() { "none".into() } else { swapped.join(", ") };
    Error::Refused(format!("{}: {error}\n  swapped before it: {so_far}; the others keep the old version", runner.name))
}
