//! `tidemill new`: writes a project that builds, runs and tests as it stands.

use std::fs;
use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use tidemill_core::declaration::check_name;
use tidemill_core::error::At;
use tidemill_core::{Error, Result};

use crate::console::say;
use crate::scaffold::{self, Language};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tidemill new shops --lang sql\n  tidemill new hello --lang python\n  tidemill new hourly --from window"
)]
pub struct New {
    /// A new or empty folder, whose name is also the job's
    name: PathBuf,
    /// The operator's language [default: rust]
    #[arg(long)]
    lang: Option<Language>,
    /// Start from this example, in its own language
    #[arg(long, value_name = "EXAMPLE", value_parser = PossibleValuesParser::new(scaffold::examples()))]
    from: Option<String>,
}

impl New {
    pub fn execute(self) -> Result<()> {
        let folder = tidemill_connectors::resolve(&self.name);
        let shown = self.name.display();
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        check_name(&name).map_err(Error::Pipeline)?;
        let language = self.from.as_deref().map(Language::of_example).or(self.lang).unwrap_or(Language::Rust);
        if let Some(example) = self.from.as_ref().filter(|_| self.lang.is_some_and(|asked| asked != language)) {
            return Err(Error::Pipeline(format!(
                "the example `{example}` is for `--lang {}`; leave out one of the two flags",
                language.name()
            )));
        }
        let files = match &self.from {
            Some(example) => scaffold::from_example(&name, example),
            None => scaffold::from_template(&name, language),
        };
        let is_used = |entry: std::io::Result<fs::DirEntry>| entry.is_ok_and(|entry| entry.file_name() != ".git");
        if folder.exists() && fs::read_dir(&folder).map_or(true, |mut entries| entries.any(is_used)) {
            return Err(Error::Refused(format!(
                "{shown} already exists, and nothing in it is replaced; give another name"
            )));
        }
        for (path, bytes) in files {
            let path = folder.join(path);
            fs::create_dir_all(path.parent().expect("it lies in the folder"))
                .and_then(|()| fs::write(&path, bytes))
                .at(path.display())?;
        }
        let test = language.test_command().map_or(String::new(), |test| format!("\n  {test}"));
        let build = if language == Language::Sql { "" } else { " --build" };
        say(&format!("wrote {shown}. In that folder, run:\n  tidemill run{build}{test}"));
        Ok(())
    }
}
