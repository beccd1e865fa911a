//! Runs one operator's part of a step on all workers, and merges their results into the total order.

use std::sync::Arc;
use std::time::Duration;

use rayon::prelude::*;
use tidemill_core::buffer::Padded;
use tidemill_core::error::Result;
use tidemill_core::record::{DeadLetter, Run, worker_of};
use tidemill_core::time::{WallClock, start_timing};

use super::expectation::Expectation;
use super::fail_fast::FailFast;
use super::order::SequenceNumber;
use super::view::{Dead, Entry, Fired, FiredTimers, Outcome, Stream, Subject, View, Work};
use super::worker::Worker;
use crate::metrics::{Counts, Sampling};
use crate::operator::Node;

/// A running operator.
pub struct Operator {
    pub node: Arc<Node>,
    pub workers: Vec<Worker>,
    /// How many records the operator has taken over the job's life.
    pub arrivals: u64,
    pub counters: Vec<u64>,
    pub fail_fast: FailFast,
    pub expectations: Vec<Expectation>,
    pub sampling: Sampling,
}

/// What an operator did in a step. Only the part before the step's frontier is committed.
pub(crate) struct Attempt {
    /// The earliest point at which a worker, or an earlier operator, stopped.
    pub frontier: SequenceNumber,
    pub fired: Arc<FiredTimers>,
    pub parallel: Duration,
    view: Arc<View>,
    works: Vec<Work>,
    /// Every invocation of every worker, in the total order.
    order: Vec<Ordered>,
}

#[derive(Clone, Copy)]
struct Ordered {
    seq: SequenceNumber,
    worker: u16,
    invocation: u32,
}

/// A dead letter with its sequence number.
#[derive(Clone)]
pub struct Rejected {
    pub(crate) seq: SequenceNumber,
    pub letter: DeadLetter,
    /// Whether the record went to a `late` output that nothing reads.
    pub is_late: bool,
}

impl Rejected {
    pub(crate) fn by_host(seq: SequenceNumber, letter: DeadLetter) -> Self {
        Self { seq, letter, is_late: false }
    }

    fn by_operator(at: &Ordered, dead: Dead) -> Self {
        Self { seq: at.seq, letter: dead.letter, is_late: dead.is_late }
    }
}

impl Operator {
    /// Runs the operator without committing anything, and adds its output to `runs` and `streams`.
    pub(crate) fn attempt(
        &mut self,
        view: View,
        clock: &dyn WallClock,
        runs: &mut Vec<Arc<Run>>,
        streams: &mut [Stream],
    ) -> Result<Attempt> {
        let view = Arc::new(view);
        let (owners, shares) = self.assign_records(&view);
        let began = start_timing();
        let done =
            self.workers.par_iter_mut().zip(shares).map(|(worker, assigned)| worker.run(view.clone(), assigned, clock));
        let (mut works, outputs): (Vec<_>, Vec<_>) = done.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let parallel = began.elapsed();

        let (timers, numbered) = number_timers(&mut works);
        let seq_of = |worker: usize, subject| match subject {
            Subject::Record(record) => view.records[record as usize].seq,
            Subject::Timer(timer) => numbered[worker][timer as usize],
        };
        let stops = works.iter().enumerate().filter_map(|(worker, work)| Some(seq_of(worker, work.stopped_at?)));
        let frontier = stops.fold(view.frontier, SequenceNumber::min);
        let order = merge_invocations(&view, &owners, &timers, &works, frontier);

        let first_run = runs.len();
        runs.extend(outputs.into_iter().flatten().map(Arc::new));
        for (port, stream) in self.node.ports.iter().map(|port| port.stream).enumerate() {
            let run_of = |worker: usize| first_run + worker * self.node.ports.len() + port;
            streams[stream.0] = Arc::new(merge_output(&order, &works, port, run_of, runs));
        }
        let timers = timers.into_iter().map(|(fired, _)| fired).collect();
        Ok(Attempt {
            frontier,
            parallel,
            fired: Arc::new(FiredTimers { node: self.node.clone(), timers }),
            view,
            works,
            order,
        })
    }

    /// Returns each record's worker, and each worker's records.
    fn assign_records(&self, view: &View) -> (Vec<u16>, Vec<Vec<u32>>) {
        /// Fewer records than this are not worth waking another worker for.
        const SHARE_MIN: usize = 64;
        let workers = self.workers.len();
        let is_keyed = self.node.is_keyed();
        let share = view.records.len().div_ceil(workers).max(SHARE_MIN);
        let owner = |(record, entry): (usize, &Entry)| {
            let route = self.node.inputs[usize::from(view.records.input(record as u32))].route;
            worker_of(view.runs[entry.run as usize].routes[route].hash(entry.row), workers) as u16
        };
        let owners: Vec<_> = match is_keyed && workers > 1 {
            true => view.records.iter().enumerate().map(owner).collect(),
            false => (0..workers as u16)
                .flat_map(|worker| std::iter::repeat_n(worker, share))
                .take(view.records.len())
                .collect(),
        };
        let mut shares: Vec<_> = (0..workers).map(|_| Vec::with_capacity(share)).collect();
        owners.iter().zip(0..).for_each(|(&owner, record)| shares[usize::from(owner)].push(record));
        (owners, shares)
    }

    /// Commits what came before `frontier` and undoes the rest. Returns how many invocations were kept,
    /// and how many undone.
    pub(crate) fn commit_up_to(
        &mut self,
        attempt: Attempt,
        frontier: SequenceNumber,
        dead: &mut Vec<Rejected>,
        counts: &mut Counts,
    ) -> Result<(usize, usize)> {
        let Attempt { view, mut works, mut order, .. } = attempt;
        let dead_before = dead.len();
        order.truncate(order.partition_point(|at| at.seq < frontier));
        let mut kept: Vec<_> = works.iter().map(|work| work.invocations.len()).collect();
        if order.len() < kept.iter().sum() {
            kept.fill(0);
            order.iter().for_each(|at| kept[usize::from(at.worker)] += 1);
        }
        for at in &order {
            if self.fail_fast.has_succeeded {
                break;
            }
            let work = &works[usize::from(at.worker)];
            let letter = || work.dead[work.dead.partition_point(|dead| dead.invocation < at.invocation)].letter.clone();
            self.fail_fast.observe(work.invocations[at.invocation as usize].outcome, letter)?;
        }
        for (work, &kept) in works.iter().zip(&kept) {
            counts.late += work.late.partition_point(|&invocation| (invocation as usize) < kept) as u64;
        }
        if works.iter().any(|work| !work.dead.is_empty()) {
            let mut letters: Vec<_> = works.iter_mut().map(|work| work.dead.drain(..).peekable()).collect();
            for at in &order {
                let letters = &mut letters[usize::from(at.worker)];
                while let Some(found) = letters.next_if(|dead| dead.invocation == at.invocation) {
                    dead.push(Rejected::by_operator(at, found));
                }
            }
        }
        let undone = works.iter().map(|work| work.invocations.len()).sum::<usize>() - order.len();
        for ((worker, work), kept) in self.workers.iter_mut().zip(works).zip(kept) {
            if let Some(first_undone) = work.invocations.get(kept) {
                worker.state_mut().undo_to(first_undone.undo_mark);
            }
            worker.state_mut().commit();
        }
        for worker in &mut self.workers {
            for (total, count) in self.counters.iter_mut().zip(&mut worker.state_mut().counts) {
                *total = total.wrapping_add(std::mem::take(count));
            }
        }
        let records = view.records.partition_point(|entry| entry.seq < frontier);
        for expectation in &mut self.expectations {
            expectation
                .observe(&self.node.plan.name, (0..records as u32).filter_map(|record| view.whole_value(record)))?;
        }
        self.count(&view, records, order.len(), counts);
        counts.dead += (dead.len() - dead_before) as u64;
        Ok((order.len(), undone))
    }

    fn count(&mut self, view: &View, records: usize, invocations: usize, counts: &mut Counts) {
        self.arrivals += records as u64;
        counts.records += records as u64;
        counts.timers += (invocations - records) as u64;
        for (lookups, misses) in self.workers.iter_mut().map(|worker| std::mem::take(&mut worker.state_mut().lookups)) {
            counts.lookups += lookups;
            counts.misses += misses;
        }
        if self.node.is_keyed() {
            self.sampling.observe(records, |record| view.keyed(&self.node, record as u32).ok()?.key.map(Padded::get));
        }
    }
}

impl Attempt {
    pub fn has_failed(&self) -> bool {
        self.works.iter().any(|work| !work.dead.is_empty())
    }

    fn dead_at(&self, at: &Ordered) -> &[Dead] {
        let dead = &self.works[usize::from(at.worker)].dead;
        &dead[dead.partition_point(|dead| dead.invocation < at.invocation)
            ..dead.partition_point(|dead| dead.invocation <= at.invocation)]
    }

    /// The dead letters, in the total order.
    pub fn dead_letters(&self) -> impl Iterator<Item = Rejected> {
        self.order.iter().flat_map(|at| self.dead_at(at).iter().map(|dead| Rejected::by_operator(at, dead.clone())))
    }

    /// Each invocation's outcome, in the total order. A late record is left out, and a timer that fails
    /// counts as a failed record.
    pub fn outcomes(&self) -> impl Iterator<Item = (SequenceNumber, Outcome)> {
        self.order.iter().filter_map(|at| {
            let work = &self.works[usize::from(at.worker)];
            let dead = self.dead_at(at);
            let has_failed = dead.iter().any(|dead| !dead.is_late);
            match work.invocations[at.invocation as usize].outcome {
                Outcome::Timer if has_failed => Some((at.seq, Outcome::Failed)),
                Outcome::Passed if !dead.is_empty() => None,
                outcome => Some((at.seq, outcome)),
            }
        })
    }
}

/// Completes the timers' sequence numbers. Returns all workers' timers in order, each with its worker,
/// and also each worker's sequence numbers.
fn number_timers(works: &mut [Work]) -> (Vec<(Fired, u16)>, Vec<Vec<SequenceNumber>>) {
    let mut timers = Vec::with_capacity(works.iter().map(|work| work.fired.len()).sum());
    for (worker, work) in works.iter_mut().enumerate() {
        timers.extend(work.fired.drain(..).map(|fired| (fired, worker as u16)));
    }
    // A stable sort finds the workers' sorted runs, and only merges them.
    timers.sort_by(|(a, _), (b, _)| (a.seq, &a.timer).cmp(&(b.seq, &b.timer)));
    let mut seqs = vec![Vec::new(); works.len()];
    for (number, (fired, worker)) in timers.iter_mut().enumerate() {
        fired.seq = fired.seq.numbered(number);
        seqs[usize::from(*worker)].push(fired.seq);
    }
    (timers, seqs)
}

/// Puts all workers' invocations in the total order. Every record and timer before the frontier has
/// exactly one invocation, so the workers' logs need not be compared.
fn merge_invocations(
    view: &View,
    owners: &[u16],
    timers: &[(Fired, u16)],
    works: &[Work],
    frontier: SequenceNumber,
) -> Vec<Ordered> {
    let mut order = Vec::with_capacity(owners.len() + timers.len());
    let mut invocations = vec![0; works.len()];
    let mut ordered = |seq, worker: u16| {
        let invocation = &mut invocations[usize::from(worker)];
        Ordered { seq, worker, invocation: std::mem::replace(invocation, *invocation + 1) }
    };
    let mut records = &view.records[..view.records.partition_point(|entry| entry.seq < frontier)];
    let mut owners = owners.iter();
    let timers = timers.iter().take_while(|(fired, _)| fired.seq < frontier);
    for timer in timers.map(Some).chain([None]) {
        let count =
            timer.map_or(records.len(), |(fired, _)| records.iter().take_while(|entry| entry.seq < fired.seq).count());
        let before = records.split_off(..count).expect("they were counted");
        order.extend(before.iter().zip(&mut owners).map(|(entry, &owner)| ordered(entry.seq, owner)));
        order.extend(timer.map(|(fired, worker)| ordered(fired.seq, *worker)));
    }
    order
}

fn merge_output(
    order: &[Ordered],
    works: &[Work],
    port: usize,
    run_of: impl Fn(usize) -> usize,
    runs: &[Arc<Run>],
) -> Vec<Entry> {
    let rows: usize = works.iter().map(|work| work.outputs[port].invocations.len()).sum();
    let output = |worker| {
        (run_of(worker) as u32, &runs[run_of(worker)].rows[..], &works[worker].outputs[port].invocations[..], 0)
    };
    let mut stream = Vec::with_capacity(rows);
    let mut outputs = (0..works.len()).map(output).collect::<Vec<_>>();
    for at in order.iter().take_while(|_| rows > 0) {
        let (run, rows, invocations, row) = &mut outputs[usize::from(at.worker)];
        while invocations.get(*row) == Some(&at.invocation) {
            stream.push(Entry { seq: at.seq, time: rows[*row].time, run: *run, row: *row as u32 });
            *row += 1;
        }
    }
    stream
}
