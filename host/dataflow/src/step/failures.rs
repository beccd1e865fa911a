//! Finds the failure at which a step must stop the job. Under `policy = "stop"` that is the first
//! failure. Otherwise it is the failure that makes too many in a row at one stage.

use tidemill_core::plan::ErrorPolicy;
use tidemill_core::record::Stage;

use super::render::Produced;
use super::streak::Streak;
use crate::graph::Graph;
use crate::operator::order::SequenceNumber;
use crate::operator::parallel::{Attempt, Rejected};
use crate::operator::view::{Merged, Outcome};

/// Sources, then operators, then sinks. A job has a streak for each, in this order.
pub fn stages(graph: &Graph) -> impl Iterator<Item = Stage> {
    let plan = &graph.plan;
    let sources = plan.sources.iter().map(|source| Stage::Source(source.name.clone()));
    let operators = plan.operators.iter().map(|operator| Stage::Operator(operator.name.clone()));
    sources.chain(operators).chain(plan.sinks.iter().map(|sink| Stage::Sink(sink.name.clone())))
}

/// Everything that failed in a step, before anything is committed or undone.
pub(super) struct Failures<'a> {
    pub produced: &'a Produced<'a>,
    pub at_sources: &'a [Rejected],
    pub attempts: &'a [Attempt],
    pub at_sinks: &'a [Rejected],
}

impl Failures<'_> {
    /// Returns each stage's streak at `frontier`, or else the earlier failure that stops the job.
    pub fn check(&self, streaks: &[Streak], frontier: SequenceNumber) -> Result<Vec<Streak>, Box<Rejected>> {
        let has_failed =
            !self.at_sources.is_empty() || !self.at_sinks.is_empty() || self.attempts.iter().any(Attempt::has_failed);
        if !has_failed && streaks.iter().all(|streak| streak.is_empty()) {
            return Ok(streaks.into());
        }
        let graph = self.produced.graph;
        if graph.plan.policy == ErrorPolicy::Stop {
            let at_operators = self.attempts.iter().filter_map(|attempt| attempt.dead_letters().next());
            let firsts =
                self.at_sources.first().cloned().into_iter().chain(at_operators).chain(self.at_sinks.iter().cloned());
            if let Some(first) = firsts.filter(|first| first.seq < frontier).min_by_key(|first| first.seq) {
                return Err(first.into());
            }
        }
        let follow = |(index, (stage, streak)): (usize, (Stage, &Streak))| {
            let outcomes = self.outcomes(index, &stage, frontier).take_while(|(seq, _)| *seq < frontier);
            streak.follow(outcomes, graph.plan.caps.failures).map_err(|seq| (seq, stage))
        };
        let followed: Vec<_> = stages(graph).zip(streaks).enumerate().map(follow).collect();
        let Some((seq, stage)) = followed.iter().filter_map(|stage| stage.as_ref().err()).min_by_key(|(seq, _)| seq)
        else {
            return Ok(followed.into_iter().flatten().collect());
        };
        let at_operators = self.attempts.iter().flat_map(Attempt::dead_letters);
        let mut all = self.at_sources.iter().chain(self.at_sinks).cloned().chain(at_operators);
        Err(all.find(|dead| dead.seq == *seq && dead.letter.stage == *stage).expect("it failed there").into())
    }

    /// The outcomes at one stage, in the total order. `index` is the stage's position in `stages`.
    fn outcomes<'a>(
        &'a self,
        index: usize,
        stage: &'a Stage,
        frontier: SequenceNumber,
    ) -> Box<dyn Iterator<Item = (SequenceNumber, Outcome)> + 'a> {
        let Produced { graph, frame, streams, .. } = *self.produced;
        let outcome = |has_failed| if has_failed { Outcome::Failed } else { Outcome::Passed };
        match stage {
            Stage::Source(_) => Box::new(frame.fed().iter().enumerate().filter_map(move |(number, tick)| {
                let (chunk, row) = tick.record.map(|_| frame.record(number))?;
                (chunk.partition.source == index)
                    .then(|| (SequenceNumber::record(number), outcome(chunk.rejection(row).is_some())))
            })),
            Stage::Operator(_) => Box::new(self.attempts[index - graph.sources.len()].outcomes()),
            Stage::Sink(_) => {
                let inputs = &graph.sink_inputs[index - graph.sources.len() - graph.operators.len()];
                let records = Merged::new(inputs.iter().copied(), streams, frontier);
                let mut dead = self.at_sinks.iter().filter(move |dead| dead.letter.stage == *stage).peekable();
                Box::new((0..records.len()).map(move |record| {
                    let seq = records[record].seq;
                    (seq, outcome(dead.next_if(|dead| dead.seq == seq).is_some()))
                }))
            }
        }
    }
}
