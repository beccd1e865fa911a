//! Lays out a new project: a template or an example, with its own copy of the SDK.

mod cargo;

use std::collections::{BTreeMap, BTreeSet};

use tidemill_pipeline::json_schema;

use crate::embedded;
use crate::toolchains::rust_target;

/// The word in templates that stands for the project's name.
const PLACEHOLDER: &str = "my-operator";
const PIPELINE: &str = "pipeline.toml";
const SCHEMA: &str = "pipeline.schema.json";
const SDK: &str = "tidemill-sdk";
/// How an example's pipeline names the example's own module.
const BUILT: &str = "module = \"../../target/operators/";

/// File contents, by path.
pub type Files = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
    Sql,
    #[value(skip)]
    C,
}

impl Language {
    /// The folder of the language's project template.
    fn template(self) -> String {
        format!("guest-sdk/{}/template", self.name())
    }

    pub fn of_example(example: &str) -> Self {
        let has = |file: &str| embedded::file(&format!("examples/{example}/{file}")).is_some();
        let marks = [
            (Self::Rust, "Cargo.toml"),
            (Self::Python, "main.py"),
            (Self::Js, "src/operator.js"),
            (Self::Sql, "query.sql"),
        ];
        marks.into_iter().find(|(_, file)| has(file)).map_or(Self::C, |(language, _)| language)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Python => "python",
            Self::Js => "js",
            Self::Sql => "sql",
            Self::C => "c",
        }
    }

    pub fn test_command(self) -> Option<&'static str> {
        match self {
            Self::Rust => Some("cargo test"),
            Self::Python => Some("sh tidemill-sdk/tool.sh test"),
            Self::Js => Some("npm test"),
            Self::Sql => Some("tidemill check"),
            Self::C => None,
        }
    }

    /// An operator's `module` and `build`, as the template has them.
    fn recipe(self) -> [String; 2] {
        if self == Self::C {
            return ["build/operator.wasm".into(), "sh build.sh".into()];
        }
        let pipeline = embedded::text(&format!("{}/{PIPELINE}", self.template()));
        ["module", "build"].map(|key| {
            let value = |line: &'static str| line.strip_prefix(key)?.strip_prefix(" = \"")?.strip_suffix('"');
            pipeline.lines().find_map(value).expect("a template builds its operator").into()
        })
    }
}

pub fn examples() -> BTreeSet<&'static str> {
    embedded::below("examples").filter_map(|(path, _)| path.strip_suffix("/pipeline.toml")).collect()
}

pub fn from_template(name: &str, language: Language) -> Files {
    let files = crate_of(&language.template(), language);
    finish(name, files)
}

pub fn from_example(name: &str, example: &str) -> Files {
    let language = Language::of_example(example);
    let mut pipeline = String::new();
    let mut files = crate_of(&format!("examples/{example}"), language);
    for line in embedded::text(&format!("examples/{example}/{PIPELINE}")).lines() {
        if !line.starts_with(BUILT) {
            let is_name = pipeline.lines().all(|line| !line.starts_with('[')) && line.starts_with("name = ");
            pipeline += &if is_name { format!("name = \"{PLACEHOLDER}\"\n") } else { format!("{line}\n") };
            continue;
        }
        let [module, build] = language.recipe();
        pipeline += &format!("module = \"{module}\"\nbuild = \"{build}\"\n");
    }
    let test = language.test_command().map_or(String::new(), |test| format!("{test:30} # test it\n"));
    let readme = format!(
        "# {PLACEHOLDER}\n\nA copy of Tidemill's `{example}` example. `{PIPELINE}` gives its input, config and \
         output.\n\n```sh\ntidemill run --build           # build it, and print its results\ntidemill run --watch           \
         # do that whenever a file changes\n{test}```\n"
    );
    files.extend([(PIPELINE.into(), pipeline.into()), ("README.md".into(), readme.into())]);
    finish(name, files)
}

/// The files of `folder`, with all that they need to build.
fn crate_of(folder: &str, language: Language) -> Files {
    const SUPPORT: [&str; 6] =
        ["gitignore", "pyproject.toml", "requirements.txt", "package.json", "jsconfig.json", "build.sh"];
    let template = language.template();
    let sdk = format!("guest-sdk/{}", language.name());
    let own = embedded::below(&template).filter(|(path, _)| SUPPORT.contains(path)).chain(embedded::below(folder));
    // The template's file is named `gitignore`, since a `.gitignore` would apply to this repository too.
    let mut files: Files = own.map(|(path, bytes)| (path.replace("gitignore", ".gitignore"), bytes.into())).collect();
    let sdk_files = embedded::below(&sdk).filter(|(path, _)| !path.starts_with("template/"));
    files.extend(sdk_files.map(|(path, bytes)| (format!("{SDK}/{path}"), bytes.into())));
    if language != Language::Sql {
        files.insert(format!("{SDK}/wit/operator.wit"), embedded::text("wit/operator.wit").into());
    }
    if language == Language::Rust {
        cargo::detach(&mut files);
    }
    files
}

fn finish(name: &str, mut files: Files) -> Files {
    for (path, bytes) in files.iter_mut().filter(|(path, _)| !path.contains(SDK)) {
        let mut text = String::from_utf8_lossy(bytes).replace(PLACEHOLDER, name);
        if path == PIPELINE {
            text = format!("#:schema ./{SCHEMA}\n{}", text.replace(crate::toolchains::RUST_TARGET, rust_target()));
        }
        *bytes = text.into();
    }
    files.insert(SCHEMA.into(), json_schema().into());
    files
}
