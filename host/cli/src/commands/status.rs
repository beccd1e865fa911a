//! `tidemill status`: asks a running job how it is doing, or reads that from its store.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use tidemill_cluster::Cluster;
use tidemill_connectors::print_failure;
use tidemill_core::{Error, Result};
use tidemill_pipeline::Pipeline;
use tidemill_server::observe::{self, status, text};
use tidemill_server::socket::{Client, Request};

use super::PipelineArgument;
use super::target::no_checkpoint;
use crate::console::say_error;

const REFRESH: Duration = Duration::from_secs(1);
/// Moves to the top of the screen, and clears it.
const CLEAR: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    pipeline: PipelineArgument,
    /// Print one JSON object on one line
    #[arg(long)]
    json: bool,
    /// Print it again every second, until interrupted
    #[arg(long)]
    watch: bool,
}

impl Status {
    pub fn execute(self) -> Result<()> {
        let mut out = std::io::stdout();
        loop {
            let status = match self.find() {
                // Keep watching: the job may still start, or its store may come back.
                Err(error) if self.watch && !matches!(error, Error::Pipeline(_)) => {
                    say_error(&error);
                    std::thread::sleep(REFRESH);
                    continue;
                }
                status => status?,
            };
            let shown = match (self.json, self.watch) {
                (true, _) => serde_json::to_string(&status).expect("a status is plain data"),
                (false, true) if out.is_terminal() => format!("{CLEAR}{}", text::render(&status)),
                (false, true) => format!("{}\n", text::render(&status)),
                (false, false) => text::render(&status),
            };
            writeln!(out, "{shown}").map_err(print_failure)?;
            if !self.watch {
                return Ok(());
            }
            std::thread::sleep(REFRESH);
        }
    }

    fn find(&self) -> Result<status::Status> {
        let connect = || Pipeline::find_home(&self.pipeline.pipeline).map_or(Ok(None), |home| Client::connect(&home));
        match connect()?.map(|job| job.ask(&Request::Status)) {
            // The job may have ended between the connection and the answer.
            Some(Err(Error::Io { .. })) if connect()?.is_none() => {}
            Some(answer) => return answer,
            None => {}
        }
        let pipeline = self.pipeline.read()?;
        if let Some(cluster) = Cluster::of(&pipeline)? {
            return cluster.status();
        }
        Ok(observe::of_stopped(&pipeline.last_checkpoint()?.ok_or_else(|| no_checkpoint(&pipeline))?.manifest))
    }
}
