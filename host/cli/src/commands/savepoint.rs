//! `tidemill savepoint` and `tidemill stop`.

use std::io::Write;

use bytesize::ByteSize;
use indicatif::HumanCount;
use tidemill_cluster::LeaseLevel;
use tidemill_connectors::print_failure;
use tidemill_core::Result;
use tidemill_pipeline::journal::{self, Event};
use tidemill_pipeline::{Pipeline, stores};
use tidemill_server::observe::text::plain;
use tidemill_server::socket::{Client, Request};
use tidemill_storage::{Saved, Store};

use super::PipelineArgument;
use super::target::{PinnedState, cluster_of, running};
use crate::console::say;

#[derive(clap::Args)]
pub struct Savepoint {
    #[command(flatten)]
    pipeline: PipelineArgument,
    /// A new or empty folder, or an object-store URL
    #[arg(long, value_name = "URL", required_unless_present = "list")]
    to: Option<String>,
    /// Take none, and list the savepoints that upgrades have taken
    #[arg(long, conflicts_with = "to")]
    list: bool,
}

impl Savepoint {
    pub fn execute(self) -> Result<()> {
        let pipeline = self.pipeline.read()?;
        let Some(to) = &self.to else { return list(&pipeline) };
        if let Some(cluster) = cluster_of(&pipeline)? {
            return note(&pipeline, &cluster.save(LeaseLevel::Pause, &stores::locate(to)?)?);
        }
        let pinned = PinnedState::job(&pipeline)?;
        save_job(&pipeline, &pinned.saved, &stores::open_vacant(to)?)
    }
}

fn list(pipeline: &Pipeline) -> Result<()> {
    let savepoints = pipeline.automatic_savepoints()?;
    if savepoints.is_empty() {
        say(&format!("no upgrade of `{}` has left a savepoint", pipeline.name()));
    }
    let mut out = std::io::stdout();
    savepoints.iter().try_for_each(|saved| writeln!(out, "{}", plain(&describe(saved)))).map_err(print_failure)
}

#[derive(clap::Args)]
pub struct Stop {
    #[command(flatten)]
    pipeline: PipelineArgument,
    /// Also take a savepoint of where it stopped, into this new or empty folder or object-store URL.
    /// This stops all hosts of a cluster
    #[arg(long, value_name = "URL")]
    savepoint: Option<String>,
}

impl Stop {
    pub fn execute(self) -> Result<()> {
        let pipeline = self.pipeline.read()?;
        if let Some(url) = &self.savepoint
            && let Some(cluster) = cluster_of(&pipeline)?
        {
            let saved = cluster.save(LeaseLevel::Stop, &stores::locate(url)?)?;
            say(&format!("`{}` has stopped on every host", pipeline.name()));
            return note(&pipeline, &saved);
        }
        let processes = running(&pipeline, "`tidemill savepoint` works on a stopped job too")?;
        // Check the destination while the job is still running.
        let to = self.savepoint.as_deref().map(stores::open_vacant).transpose()?;
        // Stop all hosts at once, or the first one's tasks would move to the next.
        let stopping: Vec<_> = processes.into_iter().map(|process| std::thread::spawn(|| stop(process))).collect();
        stopping.into_iter().try_for_each(|stopping| stopping.join().expect("asking does not panic"))?;
        say(&format!("`{}` has stopped", pipeline.name()));
        to.map_or(Ok(()), |to| save_job(&pipeline, &PinnedState::job(&pipeline)?.saved, &to))
    }
}

fn stop(process: Client) -> Result<()> {
    process.ask::<()>(&Request::Stop)?;
    process.wait_for_exit();
    Ok(())
}

fn save_job(pipeline: &Pipeline, saved: &Saved, to: &Store) -> Result<()> {
    note(pipeline, &saved.save_to(to)?)
}

fn note(pipeline: &Pipeline, savepoint: &Saved) -> Result<()> {
    say(&format!("savepoint {}", describe(savepoint)));
    let place = stores::locate(&savepoint.store.label)?.absolute()?.to_string();
    journal::add(&pipeline.home(), Event::Savepoint { place, bytes: savepoint.bytes() });
    Ok(())
}

pub fn save(saved: &Saved, to: &Store) -> Result<()> {
    say(&format!("savepoint {}", describe(&saved.save_to(to)?)));
    Ok(())
}

pub fn describe(saved: &Saved) -> String {
    let job = &saved.manifest.job;
    let records = HumanCount(saved.manifest.snapshot.totals.read);
    format!("{}: `{job}` after {records} records, {}", saved.store.label, ByteSize(saved.bytes()))
}
