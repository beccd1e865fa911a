//! `tidemill swap`: asks the running job to switch to the operators that its pipeline file now has.

use std::time::Duration;

use indicatif::HumanCount;
use tidemill_core::error::At;
use tidemill_core::{Error, Result};
use tidemill_pipeline::{Pipeline, stores};
use tidemill_runtime::job::Swapped;
use tidemill_server::socket::{Client, Request};

use super::target::running;
use super::{DropStateArgument, PipelineArgument, TrialArgument, summary};
use crate::console::say;

#[derive(clap::Args)]
pub struct Swap {
    #[command(flatten)]
    pipeline: PipelineArgument,
    #[command(flatten)]
    trial: TrialArgument,
    /// Where to put the savepoint that is taken first [default: beside the job's checkpoints]
    #[arg(long, value_name = "URL")]
    savepoint: Option<String>,
    #[command(flatten)]
    drop_state: DropStateArgument,
}

impl Swap {
    pub fn execute(self) -> Result<()> {
        let pipeline = self.pipeline.read()?;
        let processes = running(&pipeline, "`tidemill run` starts it with the file's operators, by the same rules")?;
        processes.iter().try_for_each(|process| self.swap(process, &pipeline))
    }

    fn swap(&self, job: &Client, pipeline: &Pipeline) -> Result<()> {
        let Swapped { upgraded, pause, trial, trial_records } = job
            .ask(&Request::Swap {
                pipeline: std::path::absolute(pipeline.path()).at(pipeline.path().display())?,
                drop_state: self.drop_state.names.clone(),
                trial: self.trial.length,
                savepoint: self.savepoint.as_ref().map(|url| stores::locate(url)?.absolute()).transpose()?,
            })
            .map_err(with_revert_advice)?;
        if upgraded.changes.is_empty() {
            say(&format!(
                "`{}` already runs the file's queries, modules and config, so there is nothing to swap; new `limits` alone need a restart",
                pipeline.name()
            ));
            return Ok(());
        }
        let cut_short =
            if trial < self.trial.length { ", when memory for holding it back ran out or the job ended" } else { "" };
        let trial = match self.trial.length {
            Duration::ZERO => "no trial".into(),
            _ if trial_records == 0 => format!("trial: no record came in {} ms, so none was tried", trial.as_millis()),
            _ => format!("trial: {} records passed in {} ms{cut_short}", HumanCount(trial_records), trial.as_millis()),
        };
        let name = pipeline.name();
        let what = summary::upgraded(&upgraded);
        say(&format!("`{name}` is swapped\n  {what}\n  pause: {} ms\n  {trial}", pause.as_millis()));
        Ok(())
    }
}

/// Adds advice to a refusal: revert the pipeline file, since a restart would try the same change.
fn with_revert_advice(error: Error) -> Error {
    let Error::Refused(why) = error else { return error };
    Error::Refused(format!("{why}\n  put the pipeline file back, or the job's next start will try the same change"))
}
