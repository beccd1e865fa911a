//! The thread that serves a command's repairs, for the tasks on this host.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tidemill_core::Result;
use tidemill_core::error::At;
use tidemill_core::record::{DeadLetter, Origin};
use tidemill_core::task::place_of;
use tidemill_core::time::Timestamp;
use tidemill_dataflow::input::Target;
use tidemill_dataflow::replay::{self, Placed};
use tidemill_dataflow::step::Clocks;
use tidemill_runtime::job::{Letters, Repair, Repaired};
use tidemill_runtime::metrics::Phase;
use tidemill_server::observe::status::TaskPhase;
use tidemill_storage::Snapshot;

use super::Host;
use crate::cluster::repair::RequestId;
use crate::objects::now;
use crate::version::Version;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A task's number, and one of its stages.
type StageId = (u32, usize);

/// A request as it applies to each stage of each task.
struct Divided {
    repair: Repair,
    /// For a replay, each stage's letters.
    letters: BTreeMap<StageId, Vec<DeadLetter>>,
    /// The reason for each letter that no stage can take. The first stage of the first task reports these.
    left: Vec<String>,
}

impl Host {
    pub(super) fn start_repairs(self: &Arc<Self>) -> Result<()> {
        let host = self.clone();
        let run = move || {
            let mut answered = BTreeMap::new();
            while !host.is_ending() {
                thread::sleep(POLL_INTERVAL);
                let Some(id) = host.repair_request() else { continue };
                host.delete_departed_tasks();
                // The command waits meanwhile, and the next round tries again.
                if let Err(error) = host.serve_repair(id, &mut answered) {
                    tracing::debug!("a repair waits: {:?}", error.to_string());
                }
            }
        };
        thread::Builder::new().name("repair".into()).spawn(run).map(drop).at("a new thread")
    }

    pub(super) fn repair_request(&self) -> Option<RequestId> {
        let leases = self.leases.lock();
        let live = leases.iter().filter(|lease| lease.until > now());
        let requests = live.filter_map(|lease| Some(RequestId { lease: lease.id, number: lease.repair? }));
        // A command that is still at request 0 is only trying for the lease.
        requests.max_by_key(|id| id.number).filter(|id| id.number > 0)
    }

    fn serve_repair(&self, id: RequestId, answered: &mut BTreeMap<StageId, RequestId>) -> Result<()> {
        let mut runners = self.runners();
        runners.retain(|runner| {
            runner.phase() == TaskPhase::Running && answered.get(&(runner.task.number, runner.stage)) != Some(&id)
        });
        if runners.is_empty() {
            return Ok(());
        }
        let Some(repair) = self.cluster.read_repair(id)? else { return Ok(()) };
        let mut divided = self.divide(repair);
        for runner in runners.into_iter().take_while(|_| self.repair_request() == Some(id)) {
            let at = (runner.task.number, runner.stage);
            let mut repair = divided.repair.clone();
            if let Repair::Replay(own) = &mut repair {
                own.letters = divided.letters.remove(&at).unwrap_or_default();
            }
            let control = runner.observer().control.clone();
            let add_left = |mut repaired: Repaired| {
                divided.left.iter().filter(|_| at == (0, 0)).for_each(|reason| repaired.replayed.leave(reason.clone()));
                repaired
            };
            let answer = match control.repair(repair) {
                // The stage has stopped, so whichever host runs it next answers.
                Err(_) if control.metrics.phase() != Phase::Running => continue,
                outcome => outcome.map(add_left).map_err(|error| format!("{}: {error}", runner.name)),
            };
            self.cluster.answer_repair(id, at, &answer)?;
            answered.insert(at, id);
        }
        Ok(())
    }

    fn divide(&self, mut repair: Repair) -> Divided {
        let version = self.version();
        let mut by_stage = BTreeMap::<_, Vec<_>>::new();
        let mut left = Vec::new();
        if let Repair::Replay(Letters { letters, are_corrected }) = &mut repair {
            // Only the whole graph has the sources, which know how to read a record's time.
            let clocks = Clocks { processing: Timestamp(now()), ..Clocks::default() };
            for letter in std::mem::take(letters) {
                match replay::place(version.graph(), letter, *are_corrected, clocks) {
                    Ok(placed) => by_stage.entry(self.home_of(&placed, &version)).or_default().push(placed.letter),
                    Err(reason) => left.push(reason),
                }
            }
        }
        Divided { repair, letters: by_stage, left }
    }

    /// Where a letter's key has its state. Every host gives the same answer.
    fn home_of(&self, placed: &Placed, version: &Version) -> StageId {
        let spec = self.cluster.spec();
        let plan = &version.graph().plan;
        let stream = match placed.target {
            Target::Source(source) => &plan.sources[source].name,
            Target::Input { rank, .. } | Target::Timer { rank, .. } => &plan.operators[rank].name,
            Target::Sink(sink) => &plan.sinks[sink].inputs[0],
        };
        let stage = version.stages().stage_of(stream);
        // In the first stage the topic's producers have placed the keys, unless a restore has placed them by hash.
        let writer = placed.letter.replay.id.as_ref().and_then(Snapshot::task_of_letter);
        let writer = writer.filter(|task| stage == 0 && !spec.are_keys_hashed() && *task < spec.tasks);
        let by_key = || {
            let key = replay::key_of(version.graph(), placed)?;
            Some(place_of(&key, version.stages().spread(stream, &spec.partitions).min(spec.tasks)))
        };
        let by_origin = || match placed.letter.origin {
            Origin::Offset { partition, .. } if stage == 0 && !spec.are_keys_hashed() => {
                Some(partition as u32 % spec.tasks)
            }
            _ => None,
        };
        (writer.or_else(by_origin).or_else(by_key).unwrap_or(0), stage)
    }
}
