//! `tidemill dead-letters`: lists, exports and replays the records that a job has failed.

mod groups;
mod pending;
mod replay;

use std::io::{self, BufWriter, Write};

use indicatif::HumanCount;
use tidemill_connectors::print_failure;
use tidemill_core::Result;
use tidemill_pipeline::Pipeline;
use tidemill_server::observe::text::{counted, plain};

use self::groups::Groups;
use self::pending::Pending;
use self::replay::Replay;
use super::PipelineArgument;
use super::target::{cluster_of, no_checkpoint};
use crate::console::say;

#[derive(clap::Subcommand)]
pub enum DeadLettersCommand {
    /// Group the dead letters that have not been replayed by stage and cause
    List {
        #[command(flatten)]
        pipeline: PipelineArgument,
        /// Print one JSON object for each group
        #[arg(long)]
        json: bool,
    },
    /// Print the dead letters that have not been replayed as JSON Lines, to be corrected for `replay --from`
    Export {
        #[command(flatten)]
        pipeline: PipelineArgument,
    },
    /// Give each dead letter back, once, to the stage that failed it
    Replay(Replay),
}

impl DeadLettersCommand {
    pub fn execute(self) -> Result<()> {
        let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
        match self {
            Self::List { pipeline, json } => list(&pipeline.read()?, json, &mut out)?,
            Self::Export { pipeline } => {
                read_pending(&pipeline.read()?)?.for_each(|letter| print_json(&letter, &mut out))?
            }
            Self::Replay(replay) => replay.execute()?,
        }
        out.flush().map_err(print_failure)
    }
}

fn print_json(value: &impl serde::Serialize, out: &mut impl Write) -> Result<()> {
    writeln!(out, "{}", serde_json::to_string(value).expect("it is plain data")).map_err(print_failure)
}

fn list(pipeline: &Pipeline, as_json: bool, out: &mut impl Write) -> Result<()> {
    let mut pending = read_pending(pipeline)?;
    let mut groups = Groups::default();
    pending.for_each(|letter| {
        groups.add(letter);
        Ok(())
    })?;
    say(&format!("`{}` has {} to replay", pipeline.name(), counted(pending.count() as usize, "dead letter")));
    groups.sorted().iter().try_for_each(|group| match as_json {
        true => print_json(group, out),
        false => writeln!(out, "{}", plain(&group.to_string())).map_err(print_failure),
    })
}

/// The pending letters as of the last checkpoint. This changes nothing in the job.
fn read_pending(pipeline: &Pipeline) -> Result<Pending> {
    let cluster = cluster_of(pipeline)?;
    let ledger = match &cluster {
        Some(cluster) => cluster.ledger()?,
        None => pipeline.last_checkpoint()?.ok_or_else(|| no_checkpoint(pipeline))?.manifest.snapshot.dead_letters,
    };
    let is_cluster = cluster.is_some();
    let pending = Pending::published(pipeline, is_cluster, &ledger)?;
    warn_of_missing(pipeline, is_cluster, pending.missing(&ledger))?;
    Ok(pending)
}

fn warn_of_missing(pipeline: &Pipeline, is_cluster: bool, missing: u64) -> Result<()> {
    if missing > 0 {
        say(&format!(
            "warning: the job has {} more that are not in {}. They are yet to be published, have expired, or were \
             written elsewhere",
            HumanCount(missing),
            pipeline.show_dead_letters(is_cluster)?
        ));
    }
    Ok(())
}
