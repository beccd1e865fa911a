//! `tidemill build`: runs each operator's `build` command.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use indexmap::IndexSet;
use tidemill_core::error::At;
use tidemill_core::{Error, Result};
use tidemill_pipeline::Pipeline;

use super::PipelineArgument;
use crate::console::{is_json, say};
use crate::toolchains;

#[derive(clap::Args)]
pub struct Build {
    #[command(flatten)]
    pipeline: PipelineArgument,
}

impl Build {
    pub fn execute(self) -> Result<()> {
        let pipeline = self.pipeline.read()?;
        if pipeline.builds().next().is_none() {
            say("no operator has a `build` command, so there is nothing to build");
        }
        build(&pipeline)
    }
}

pub fn build(pipeline: &Pipeline) -> Result<()> {
    let folder = pipeline.folder();
    let mut done = IndexSet::new();
    for (name, command, module) in pipeline.builds() {
        if done.insert(command) {
            say(&format!("building `{name}`: {command}"));
            let status = run(command, &folder).at("/bin/sh")?;
            if !status.success() {
                let cause = toolchains::missing_for(command, &folder)
                    .unwrap_or(format!("its `build` ended with {status}; its output is above"));
                return Err(Error::Refused(format!("operator `{name}` did not build: {cause}")));
            }
        }
        if !module.is_file() {
            return Err(Error::Refused(format!(
                "operator `{name}`: its `build` did not write {}; correct `build` or `module`",
                module.display()
            )));
        }
    }
    Ok(())
}

/// Runs a build command. It gets neither standard input nor standard output, which are for the job's data.
fn run(command: &str, folder: &Path) -> io::Result<ExitStatus> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", command]).current_dir(folder).stdin(Stdio::null());
    if !is_json() {
        return shell.stdout(io::stderr()).status();
    }
    let (printed, pipe) = io::pipe()?;
    let mut child = shell.stdout(pipe.try_clone()?).stderr(pipe).spawn()?;
    drop(shell);
    BufReader::new(printed)
        .split(b'\n')
        .map_while(io::Result::ok)
        .for_each(|line| say(&String::from_utf8_lossy(&line)));
    child.wait()
}
