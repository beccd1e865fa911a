//! `tidemill dead-letters replay`: sends the pending letters to the job in batches, and reports what became of them.

use std::fs::File;
use std::sync::Arc;

use indicatif::HumanCount;
use tidemill_core::Result;
use tidemill_core::record::Ledger;
use tidemill_pipeline::{Loader, Pipeline};
use tidemill_runtime::job::{self, Control, Job, Repair, Repaired, Replayed, Setup};
use tidemill_server::observe::text::counted;

use super::pending::Pending;
use super::warn_of_missing;
use crate::commands::run::job_setup;
use crate::commands::target::{LiveJob, no_checkpoint};
use crate::commands::{DropStateArgument, MemoryArgument, PipelineArgument, WorkersArgument, summary};
use crate::console::say;

/// Each batch ends with a checkpoint.
const BATCH_LETTERS_MAX: usize = 5000;
const BATCH_BYTES_MAX: usize = 8 << 20;

#[derive(clap::Args)]
pub struct Replay {
    #[command(flatten)]
    pipeline: PipelineArgument,
    /// Replay only these letters: what `export` prints, with each `record` corrected. A file, or - for standard input
    #[arg(long, value_name = "FILE")]
    from: Option<String>,
    #[command(flatten, next_help_heading = "For a stopped job")]
    drop_state: DropStateArgument,
    #[command(flatten)]
    workers: WorkersArgument,
    #[command(flatten)]
    memory: MemoryArgument,
}

enum Receiver {
    Live(LiveJob),
    /// A stopped job, which this process runs without its sources.
    Stopped {
        job: Box<Job>,
        _lock: File,
    },
}

impl Receiver {
    /// The ledger once all letters so far are published.
    fn ledger(&mut self) -> Result<Ledger> {
        match self {
            Self::Live(live) => Ok(live.repair(Repair::Checkpoint)?.ledger),
            Self::Stopped { job, .. } => Ok(job.ledger().clone()),
        }
    }

    fn replay(&mut self, letters: job::Letters) -> Result<Repaired> {
        match self {
            Self::Live(live) => live.repair(Repair::Replay(letters)),
            Self::Stopped { job, .. } => job.replay(letters),
        }
    }
}

impl Replay {
    pub fn execute(self) -> Result<()> {
        let pipeline = Arc::new(self.pipeline.read()?);
        let mut receiver =
            LiveJob::find(&pipeline)?.map_or_else(|| self.start(&pipeline), |live| Ok(Receiver::Live(live)))?;
        let is_cluster = matches!(receiver, Receiver::Live(LiveJob::Cluster(_)));
        let ledger = receiver.ledger()?;
        let mut pending = match &self.from {
            Some(file) => Pending::given(&pipeline, is_cluster, &ledger, file)?,
            None => Pending::published(&pipeline, is_cluster, &ledger)?,
        };
        if self.from.is_none() {
            warn_of_missing(&pipeline, is_cluster, pending.missing(&ledger))?;
        }

        let are_corrected = self.from.is_some();
        let mut all = Repaired::default();
        let mut send = |letters| receiver.replay(job::Letters { letters, are_corrected }).map(|done| all.merge(done));
        // A sink that rejects a whole batch must stay under the limit on failures in a row.
        let letters_max = BATCH_LETTERS_MAX.min(pipeline.caps()?.failures as usize / 2);
        let mut batch = Vec::new();
        let mut bytes = 0;
        pending.for_each(|letter| {
            bytes += letter.bytes();
            batch.push(letter);
            if batch.len() < letters_max && bytes < BATCH_BYTES_MAX {
                return Ok(());
            }
            bytes = 0;
            send(std::mem::take(&mut batch))
        })?;
        if !batch.is_empty() {
            send(batch)?;
        }
        if let Receiver::Stopped { job, .. } = &mut receiver {
            job.close()?;
        }
        say(&report(&pipeline, &all.replayed, if are_corrected { pending.replayed } else { 0 }));
        Ok(())
    }

    /// Starts the stopped job with the operators that its pipeline file has now.
    fn start(&self, pipeline: &Arc<Pipeline>) -> Result<Receiver> {
        pipeline.last_checkpoint()?.ok_or_else(|| no_checkpoint(pipeline))?;
        let _lock = pipeline.lock()?;
        let loader = Loader::new();
        let graph = Arc::new(pipeline.graph(&loader)?);
        let setup = job_setup(pipeline, graph, &loader, Control::default(), self.workers.count(), self.memory.bytes)?;
        let job = job::start_for_replay(Setup { drop_state: self.drop_state.names.clone(), ..setup })?;
        if let Some(upgraded) = &job.upgraded {
            say(&format!("`{}` is upgraded\n  {}", pipeline.name(), summary::upgraded(upgraded)));
            pipeline.note_upgrade(upgraded);
        }
        Ok(Receiver::Stopped { job, _lock })
    }
}

fn report(pipeline: &Pipeline, replayed: &Replayed, repeats: u64) -> String {
    let Replayed { given, failures, first_failure, left } = replayed;
    let mut lines = vec![format!("`{}` has replayed {}", pipeline.name(), counted(*given as usize, "dead letter"))];
    lines.extend((repeats > 0).then(|| format!("{} in the file had been replayed before", HumanCount(repeats))));
    lines.extend(left.iter().map(|(reason, count)| format!("{} left, since {reason}", HumanCount(*count))));
    if *failures > 0 {
        lines.push(format!("{} failed again; see `tidemill dead-letters list`", HumanCount(*failures)));
    }
    lines.extend(first_failure.iter().map(|first| format!("the first: {}", first.replace('\n', "\n  "))));
    lines.join("\n  ")
}
