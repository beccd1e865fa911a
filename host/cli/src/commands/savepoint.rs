//! `tidemill savepoint` and `tidemill stop`.

use bytesize::ByteSize;
use indicatif::HumanCount;
use tidemill_engine::Result;
use tidemill_engine::checkpoint::{Saved, Store};

use super::PipelineArgument;
use super::target::{Held, running};
use crate::console::say;
use crate::journal::{self, Event};
use crate::pipeline::Pipeline;
use crate::socket::Request;
use crate::stores;

#[derive(clap::Args)]
pub struct Savepoint {
    #[command(flatten)]
    pipeline: PipelineArgument,
    /// A new or empty folder, or an object-store URL
    #[arg(long, value_name = "URL")]
    to: String,
}

impl Savepoint {
    pub fn execute(self) -> Result<()> {
        let pipeline = self.pipeline.read()?;
        let held = Held::job(&pipeline)?;
        save_job(&pipeline, &held.saved, &stores::open_vacant(&self.to)?)
    }
}

#[derive(clap::Args)]
pub struct Stop {
    #[command(flatten)]
    pipeline: PipelineArgument,
    /// Also take a savepoint of where it stopped, into this new or empty folder or object-store URL
    #[arg(long, value_name = "URL")]
    savepoint: Option<String>,
}

impl Stop {
    pub fn execute(self) -> Result<()> {
        let pipeline = self.pipeline.read()?;
        let job = running(&pipeline, "`tidemill savepoint` works on a stopped job too")?;
        // A place that will not do must be found out while the job still runs.
        let to = self.savepoint.as_deref().map(stores::open_vacant).transpose()?;
        job.ask::<()>(&Request::Stop)?;
        job.wait_for_exit();
        say(&format!("`{}` has stopped", pipeline.name()));
        to.map_or(Ok(()), |to| save_job(&pipeline, &Held::job(&pipeline)?.saved, &to))
    }
}

fn save_job(pipeline: &Pipeline, saved: &Saved, to: &Store) -> Result<()> {
    save(saved, to)?;
    journal::add(
        &pipeline.home(),
        Event::Savepoint { place: stores::locate(&to.label)?.absolute()?.to_string(), bytes: saved.bytes() },
    );
    Ok(())
}

pub fn save(saved: &Saved, to: &Store) -> Result<()> {
    say(&format!("savepoint {}", describe(&saved.save_to(to)?)));
    Ok(())
}

pub fn describe(saved: &Saved) -> String {
    let (job, records) = (&saved.manifest.job, HumanCount(saved.manifest.snapshot.totals.read));
    format!("{}: `{job}` after {records} records, {}", saved.store.label, ByteSize(saved.bytes()))
}
