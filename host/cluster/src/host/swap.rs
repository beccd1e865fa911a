//! Swaps a host's tasks to a new version, one stage at a time. Each stage's swap is atomic.

use std::sync::Arc;
use std::time::Duration;

use tidemill_core::error::list_names;
use tidemill_core::{Error, Result};
use tidemill_dataflow::graph::Graph;
use tidemill_runtime::job::{Control, Swapped};
use tidemill_runtime::metrics::Phase;
use tidemill_runtime::upgrade::{empty_snapshot, has_same_operators};
use tidemill_server::observe::status::TaskPhase;
use tidemill_server::running::SwapRequest;
use tidemill_storage::Store;

use super::Host;
use super::runner::Runner;
use crate::history::History;
use crate::version::Version;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

impl Host {
    pub(super) fn swap_tasks(&self, request: SwapRequest) -> Result<Swapped> {
        let busy = || Error::Refused("another swap of this host is in progress; wait for it to end".into());
        let _alone = self.swapping.try_lock().ok_or_else(busy)?;
        let old = self.version();
        let new = Arc::new(
            Version::new(Arc::new(request.pipeline), request.graph, request.drop_state)?
                .with_drops_bound_to(&self.cluster)?,
        );
        self.cluster.spec().check_layout(new.layout())?;
        // Check every stage's declarations before any task changes.
        for runner in self.runners().iter().filter(|runner| runner.problem().is_none()) {
            let plan = |control: &Control, graph| control.plan_swap(graph, new.drops_of(runner.stage));
            self.ask(runner, &runner.observer().control, &new, plan)?;
        }
        let place = request.savepoint.map_or_else(|| new.pipeline().new_savepoint_place(), |place| place.open())?;
        let mut all = Swapped { trial: request.trial, ..Swapped::default() };
        let mut swapped = Vec::new();
        let was_outdated = History::read(self.cluster.folder())?.is_outdated(&new.stage_versions());
        let was_parked = self.runners().iter().any(|runner| runner.phase() == TaskPhase::Parked);
        self.swap_the_rest(&new, &place, request.trial, (&mut all, &mut swapped))?;
        // Only now do arriving tasks get the new version. A second pass catches those that arrived during the first.
        *self.version.lock() = new.clone();
        self.swap_the_rest(&new, &place, request.trial, (&mut all, &mut swapped))?;

        if !swapped.is_empty() {
            all.upgraded.changes.push(format!("on host {}: {}", self.name, swapped.join(", ")));
            all.upgraded.savepoint =
                Some(format!("{}, in one part for each; they can be read, but not restored", place.label));
        } else if !has_same_operators(&empty_snapshot(old.graph()), new.graph()) {
            all.upgraded.changes.push(format!("host {} takes the new version for the tasks that it starts", self.name));
        }
        let drops = new.drops_in_effect();
        if !drops.is_empty() {
            let names = list_names(&drops);
            all.upgraded
                .changes
                .push(format!("host {} drops {names} from tasks that start with another version", self.name));
        }
        if let Some(name) = new.drop_state().first().filter(|_| all.upgraded.changes.is_empty()) {
            return Err(Error::Refused(format!(
                "`--drop-state {name}` drops nothing: no task has that under another version; correct it, or leave it out"
            )));
        }
        self.make_latest(&new)?;
        if was_outdated {
            all.upgraded.changes.push("the cluster goes back to an earlier version of the pipeline".into());
        }
        if was_parked {
            all.upgraded.changes.push(format!("host {} starts its parked tasks again", self.name));
        }
        Ok(all)
    }

    fn make_latest(&self, version: &Version) -> Result<()> {
        History::update(self.cluster.folder(), |history| history.note_swap(&version.stage_versions())).map(drop)
    }

    fn swap_the_rest(
        &self,
        new: &Arc<Version>,
        place: &Store,
        trial: Duration,
        (all, swapped): (&mut Swapped, &mut Vec<String>),
    ) -> Result<()> {
        // Skip a runner that is waiting to restart: it takes the host's version when it does.
        let is_old = |runner: &Arc<Runner>| {
            !Arc::ptr_eq(&runner.attempt().0, new) && runner.problem().is_none() && !runner.is_done()
        };
        while let Some(runner) = self.runners().into_iter().find(is_old) {
            let attempt = runner.attempt().1;
            let is_first = swapped.is_empty();
            let folder = runner.folder_name(self);
            let swap = |control: &Control, graph| {
                control.swap(graph, new.drops_of(runner.stage), trial, || Ok(place.within(&folder)))
            };
            match self
                .ask(&runner, &attempt.control, new, swap)
                .map_err(|error| self.partial_swap_error(&format!("{}: {error}", runner.name), new, swapped))?
            {
                Some(one) => {
                    tracing::info!("{} is swapped", runner.name);
                    add(all, one);
                    swapped.push(runner.name.clone());
                }
                None => std::thread::sleep(POLL_INTERVAL),
            }
            runner.note_swapped(&attempt, new);
            // From its first stage on, a swap must not be undone by a host with the old version.
            if is_first && !swapped.is_empty() {
                self.make_latest(new).map_err(|error| self.partial_swap_error(&error.to_string(), new, swapped))?;
            }
        }
        if self.is_ending() {
            return Err(self.partial_swap_error(
                &format!("host {} stops, which ends the swap", self.name),
                new,
                swapped,
            ));
        }
        Ok(())
    }

    fn partial_swap_error(&self, why: &str, new: &Arc<Version>, swapped: &[String]) -> Error {
        if swapped.is_empty() {
            return Error::Refused(format!("{why}\n  this swap changed no task"));
        }
        let given = if Arc::ptr_eq(&self.version(), new) { "new" } else { "old" };
        let mut text = format!("{why}\n  swapped before it: {}; any others keep their version", swapped.join(", "));
        if !self.is_ending() {
            text += &format!(
                "\n  until this host stops, a task that starts on it gets the {given} version or is refused, so \
                 fix the cause and finish the upgrade"
            );
        }
        Error::Refused(text)
    }

    /// Calls `ask` with the stage's new graph. `None` if the stage has nothing to change, or has stopped cleanly.
    fn ask<T>(
        &self,
        runner: &Runner,
        control: &Control,
        new: &Version,
        ask: impl FnOnce(&Control, Arc<Graph>) -> Result<T>,
    ) -> Result<Option<T>> {
        let graph =
            new.stage_graph(self.cluster.spec(), runner.task, runner.stage, &self.settings.home, &self.parked)?;
        if control.plan_swap(graph.clone(), Vec::new()).is_ok_and(|changes| changes.is_empty()) {
            return Ok(None);
        }
        let has_failed = || {
            control.metrics.phase() == Phase::Stopped
                && !matches!(control.wait(), Ok(()) | Err(Error::Fenced | Error::Unavailable { .. }))
        };
        match ask(control, graph) {
            Err(_) if control.metrics.phase() != Phase::Running && !has_failed() => Ok(None),
            answer => answer.map(Some),
        }
    }
}

fn add(all: &mut Swapped, one: Swapped) {
    let new: Vec<_> =
        one.upgraded.changes.into_iter().filter(|change| !all.upgraded.changes.contains(change)).collect();
    all.upgraded.changes.extend(new);
    all.upgraded.migrated_values += one.upgraded.migrated_values;
    all.pause = all.pause.max(one.pause);
    all.trial = all.trial.min(one.trial);
    all.trial_records += one.trial_records;
}
