//! `tidemill inspect`: what a built module is, what it asks of the host, and what it declares.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use serde_json::json;
use tidemill_connectors::print_failure;
use tidemill_core::config::digest;
use tidemill_core::{Error, Result};
use tidemill_pipeline::{Loader, MODULE_BYTES_USUAL, Pipeline, read_module};
use tidemill_server::observe::text::plain;
use tidemill_wasm::{Binding, Limits};

use super::check::declarations;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tidemill inspect build/hello.wasm\n  tidemill inspect dedup.wasm --config '{\"within\": \"1h\"}'"
)]
pub struct Inspect {
    /// A built .wasm file
    module: PathBuf,
    /// What to open it with, since its state may depend on that [default: its config in ./pipeline.toml, or {}]
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<serde_json::Value>(text))]
    config: Option<serde_json::Value>,
    /// The names of its inputs, for an operator that takes several
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    inputs: Option<Vec<String>>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn execute(self) -> Result<()> {
        let path = self.module.display();
        let loader = Loader::new();
        let pipeline = Pipeline::read(Path::new("pipeline.toml")).ok();
        let code = read_module(&self.module, pipeline.as_ref().map_or(MODULE_BYTES_USUAL, Pipeline::module_bytes_max))
            .map_err(|error| Error::io(&path, format!("{error}; name a module that `tidemill build` wrote")))?;
        let interface = loader.sandbox.interface(&code).map_err(|fault| Error::Refused(format!("{path}: {fault}")))?;
        let used = pipeline.and_then(|pipeline| pipeline.use_of(&self.module));
        let used = used.map(|(config, inputs)| (config.expanded, config.secrets, inputs));
        let (config, secrets, inputs) = used.unwrap_or(("{}".into(), Default::default(), vec!["in".into()]));
        let binding = Binding {
            operator: "inspect".into(),
            config: self.config.map_or(config, |config| config.to_string()),
            secrets,
            inputs: self.inputs.unwrap_or(inputs),
            limits: Limits::default(),
            clock: loader.clock.clone(),
        };
        let hash = digest(&code);
        let bytes = code.len();
        let opened = loader.sandbox.load(code, binding);
        let declared = opened.as_ref().map(|module| module.declared());
        let report = if self.json {
            let version = interface.version;
            let imports = interface.imports;
            let exports = interface.exports;
            let mut report =
                json!({ "interface": version, "sha256": hash, "bytes": bytes, "imports": imports, "exports": exports });
            match declared {
                Ok(declared) => report["declares"] = json!(declared),
                Err(fault) => report["not_opened"] = json!(fault.0),
            }
            report.to_string()
        } else {
            let mut text =
                format!("interface: {}\nsha256: {hash}\nsize: {}", interface.version, ByteSize(bytes as u64));
            for (title, names) in [("imports", &interface.imports), ("exports", &interface.exports)] {
                write!(text, "\n{title}:\n  {}", names.join("\n  ")).expect("memory takes any write");
            }
            let unknown = |fault| {
                format!(" not known, as {fault}\n  give it `--config JSON`, and `--inputs A,B` if it takes several")
            };
            plain(&format!("{text}\ndeclares:{}", declared.map_or_else(unknown, declarations)))
        };
        writeln!(std::io::stdout(), "{report}").map_err(print_failure)
    }
}
