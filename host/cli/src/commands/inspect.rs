//! `tidemill inspect`: what a module is, what it asks of the host, and what it declares.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use serde_json::json;
use tidemill_connectors::print_failure;
use tidemill_core::config::digest;
use tidemill_core::declaration::Fault;
use tidemill_core::{Error, Result};
use tidemill_dataflow::operator::Module;
use tidemill_pipeline::{Builtin, Loader, MODULE_BYTES_USUAL, Pipeline, is_builtin, read_module};
use tidemill_server::observe::text::plain;
use tidemill_wasm::{Binding, Interface, Limits};

use super::check::declarations;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tidemill inspect build/hello.wasm\n  tidemill inspect builtin:dedup --config '{\"within\": \"1h\"}'"
)]
pub struct Inspect {
    /// A built .wasm file, or a built-in operator such as builtin:window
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

/// What a report says about a module apart from its declarations, in both forms, and the result of opening it.
struct Inspected {
    json: serde_json::Value,
    text: String,
    opened: Result<Arc<dyn Module>, Fault>,
}

impl Inspect {
    pub fn execute(self) -> Result<()> {
        let loader = Loader::new();
        let pipeline = Pipeline::read(Path::new("pipeline.toml")).ok();
        let binding = self.binding(pipeline.as_ref(), &loader);
        let Inspected { mut json, text, opened } = match self.module.to_str().filter(|name| is_builtin(name)) {
            Some(name) => inspect_builtin(name, binding)?,
            None => {
                let bytes_max = pipeline.as_ref().map_or(MODULE_BYTES_USUAL, Pipeline::module_bytes_max);
                inspect_file(&self.module, bytes_max, binding, &loader)?
            }
        };
        let declared = opened.as_ref().map(|module| module.declared());
        let report = if self.json {
            match declared {
                Ok(declared) => json["declares"] = json!(declared),
                Err(fault) => json["not_opened"] = json!(fault.0),
            }
            json.to_string()
        } else {
            let unknown = |fault| {
                format!(" not known, as {fault}\n  give it `--config JSON`, and `--inputs A,B` if it takes several")
            };
            plain(&format!("{text}\ndeclares:{}", declared.map_or_else(unknown, declarations)))
        };
        writeln!(std::io::stdout(), "{report}").map_err(print_failure)
    }

    fn binding(&self, pipeline: Option<&Pipeline>, loader: &Loader) -> Binding {
        let used = pipeline.and_then(|pipeline| pipeline.use_of(&self.module));
        let used = used.map(|(config, inputs)| (config.expanded, config.secrets, inputs));
        let (config, secrets, inputs) = used.unwrap_or(("{}".into(), Default::default(), vec!["in".into()]));
        Binding {
            operator: "inspect".into(),
            config: self.config.as_ref().map_or(config, |config| config.to_string()),
            secrets,
            inputs: self.inputs.clone().unwrap_or(inputs),
            limits: Limits::default(),
            clock: loader.clock.clone(),
        }
    }
}

fn inspect_builtin(name: &str, binding: Binding) -> Result<Inspected> {
    let opened = Builtin::named(name).map_err(|fault| Error::Pipeline(format!("{name}: {fault}")))?.load(binding);
    let mut json = json!({ "builtin": name });
    let mut text = format!("built-in: {name}");
    // This is the hash that `status` shows. It covers the state version, which is known only once the operator opens.
    if let Ok(module) = &opened {
        let hash = digest(&module.code());
        text += &format!("\nsha256: {hash}");
        json["sha256"] = hash.into();
    }
    Ok(Inspected { json, text, opened })
}

fn inspect_file(file: &Path, bytes_max: usize, binding: Binding, loader: &Loader) -> Result<Inspected> {
    let path = file.display();
    let code = read_module(file, bytes_max)
        .map_err(|error| Error::io(&path, format!("{error}; name a module that `tidemill build` wrote")))?;
    let Interface { version, imports, exports } =
        loader.sandbox.interface(&code).map_err(|fault| Error::Refused(format!("{path}: {fault}")))?;
    let hash = digest(&code);
    let bytes = code.len();
    let mut text = format!("interface: {version}\nsha256: {hash}\nsize: {}", ByteSize(bytes as u64));
    for (title, names) in [("imports", &imports), ("exports", &exports)] {
        write!(text, "\n{title}:\n  {}", names.join("\n  ")).expect("memory takes any write");
    }
    let json = json!({ "interface": version, "sha256": hash, "bytes": bytes, "imports": imports, "exports": exports });
    Ok(Inspected { json, text, opened: loader.sandbox.load(code, binding) })
}
