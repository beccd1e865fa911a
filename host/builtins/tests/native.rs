//! Runs a test operator natively, for the calls and failures that the built-in operators never make.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde::Deserialize;
use serde_json::json;
use tidemill_builtins::{Code, load};
use tidemill_connectors::FileSink;
use tidemill_core::declaration::Fault;
use tidemill_core::limits::Budget;
use tidemill_dataflow::graph::Graph;
use tidemill_dataflow::operator::{Guest, Module, StoredEntry};
use tidemill_pipeline::clock::SystemClock;
use tidemill_pipeline::{Loader, Pipeline, stores};
use tidemill_rocksdb::RocksDb;
use tidemill_runtime::job::{self, Control, Started};
use tidemill_sdk::prelude::*;
use tidemill_wasm::{Binding, Secrets};

const SECRET: &str = "hunter22";

/// The test replaces the operator's module.
const PIPELINE: &str = r#"
name = "test"
sources.in = { path = "in.jsonl", time = { field = "ts", unit = "ms" } }
operators.op = { module = "builtin:dedup", inputs = ["in"], key = "k", config = { within = "1s" } }
sinks.out = { inputs = ["op"], path = "out.jsonl" }
errors = { path = "dead.jsonl" }
"#;

#[derive(Deserialize)]
struct Config {
    /// What a migration adds to a stored number.
    offset: u8,
    #[serde(default)]
    panics: bool,
}

#[derive(Deserialize)]
struct Input {
    text: String,
}

/// Stores each record's text in every kind of state, and then fails as the text says. A timer reports the state.
struct Hoarder {
    count: Value<u8>,
    list: List<String>,
    lengths: Map<u64, String>,
    names: Map<String, ()>,
    report: Timer,
    rows: Output<serde_json::Value>,
}

impl Operator for Hoarder {
    type Config = Config;
    type Input = Input;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        assert!(!config.panics, "told to with {SECRET}");
        let add = move |old: u8| old.checked_add(config.offset).expect(SECRET);
        Ok(Self {
            count: setup.value(State::named("count").version(2).migrate_from(1, add)),
            list: setup.list("list"),
            lengths: setup.map("lengths"),
            names: setup.map("names"),
            report: setup.timer("report", Clock::EventTime),
            rows: setup.output(),
        })
    }

    fn on_record(&mut self, record: Record<Input>) -> Result<()> {
        let text = record.value.text;
        tidemill_sdk::log::info(&text);
        self.count.put(&(self.count.get()?.unwrap_or(0) + 1))?;
        self.list.append(&text)?;
        self.lengths.put(&(text.len() as u64), &text)?;
        self.report.set(Timestamp::from(1000));
        match text.as_str() {
            "error" => bail!("refused with {SECRET}"),
            "panic" => panic!("gave up with {SECRET}"),
            "a long key" => self.names.put(&"k".repeat(40_000), &()),
            _ => Ok(()),
        }
    }

    fn on_timer(&mut self, fired: Fired) -> Result<()> {
        let list: Vec<_> = self.list.iter().first_page(1).map(|text| Ok(text?.len())).collect::<Result<_>>()?;
        let longest = self.lengths.last(..)?.map(|(_, text)| text.len());
        self.list.clear();
        let left = self.list.iter().count();
        self.rows.emit(&json!([fired.key, self.count.get()?, list, longest, left, tidemill_sdk::ending()]))
    }
}

fn module<O: Operator>(config: &serde_json::Value) -> Result<Arc<dyn Module>, Fault> {
    let binding = Binding {
        operator: "op".into(),
        config: config.to_string(),
        secrets: Secrets::new([("TOKEN".into(), SECRET.into())]),
        inputs: vec!["in".into()],
        limits: Default::default(),
        clock: Arc::new(SystemClock::default()),
    };
    load("test", Code::of::<O>(), binding)
}

fn run(folder: &Path, module: Arc<dyn Module>, workers: usize) {
    fs::write(folder.join("pipeline.toml"), PIPELINE).unwrap();
    let loader = Loader::new();
    let mut plan = Pipeline::read(&folder.join("pipeline.toml")).unwrap().graph(&loader).unwrap().plan;
    plan.operators[0].module = module;
    let sink = |file: &str| Arc::new(FileSink::open(&folder.join(file)).unwrap());
    let setup = job::Setup {
        graph: Arc::new(Graph::new(plan).unwrap()),
        sinks: vec![sink("out.jsonl"), sink("dead.jsonl")],
        checkpoints: stores::open(&folder.join("checkpoints")).unwrap(),
        savepoints: Arc::new(|| panic!("the job takes no savepoint")),
        backend: Arc::new(RocksDb),
        scratch: folder.join("scratch"),
        workers,
        shared: None,
        budget: Budget::split(64 << 20),
        clock: loader.clock.clone(),
        control: Control::default(),
        fresh: false,
        until_idle: false,
        from_savepoint: None,
        rewind: false,
        drop_state: Vec::new(),
    };
    let Started::Running(mut job) = job::start(setup).unwrap() else { panic!("the folder is new") };
    job.run().unwrap();
}

fn rows(file: &Path) -> Vec<serde_json::Value> {
    fs::read_to_string(file).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Migrates a number below 128, which MessagePack writes as that one byte.
fn migrate(guest: &mut dyn Guest, value: u8) -> Result<Option<Vec<u8>>, Fault> {
    guest.migrate(StoredEntry { state: "count", version: 1, key: b"a", map_key: None, value: &[value] })
}

#[test]
fn an_error_a_panic_and_a_broken_limit_each_cost_one_record() {
    let large = "x".repeat(100_000);
    let texts = ["ok", "error", "panic", "a long key", &large, "panic", "end"];
    for workers in [1, 3] {
        let folder = tempfile::tempdir().unwrap();
        let records = texts.iter().flat_map(|text| ["a", "b"].map(|key| json!({"k": key, "ts": 1, "text": text})));
        let input: String = records.map(|record| format!("{record}\n")).collect();
        fs::write(folder.path().join("in.jsonl"), input).unwrap();
        run(folder.path(), module::<Hoarder>(&json!({"offset": 0})).unwrap(), workers);

        let expected = ["a", "b"].map(|key| json!([key, 3, [2, 100_000, 3], 100_000, 0, true]));
        assert_eq!(rows(&folder.path().join("out.jsonl")), expected);
        let dead = rows(&folder.path().join("dead.jsonl"));
        let causes = ["refused with ${TOKEN}", "gave up with ${TOKEN}", "32.0 KiB", "panicked at host/builtins/tests"];
        assert_eq!(dead.len(), 2 * causes.len(), "{dead:?}");
        for (letter, cause) in dead.iter().zip(causes.iter().flat_map(|cause| [cause; 2])) {
            assert!(letter["error"].as_str().unwrap().contains(cause), "expected {cause:?} in {letter}");
        }
    }
}

#[test]
fn a_panic_in_open_or_migrate_is_a_fault_without_the_secret() {
    let refusal = module::<Hoarder>(&json!({"offset": 0, "panics": true})).err().unwrap().0;
    assert!(refusal.contains("did not open") && refusal.ends_with("told to with ${TOKEN}"), "{refusal}");

    let module = module::<Hoarder>(&json!({"offset": 200})).unwrap();
    let refusal = migrate(&mut *module.instantiate().unwrap(), 100).unwrap_err().0;
    assert!(refusal.starts_with("panicked at") && refusal.ends_with("${TOKEN}"), "{refusal}");
    assert_eq!(migrate(&mut *module.instantiate().unwrap(), 1).unwrap(), Some(vec![0xcc, 201]));
}

#[test]
fn guests_keep_their_own_config_on_any_thread() {
    let modules = [10, 20].map(|offset| module::<Hoarder>(&json!({"offset": offset})).unwrap());
    assert!(modules.iter().all(|module| module.code() == "test@2"));
    let mut guests = modules.map(|module| module.instantiate().unwrap());
    let mut use_both = || {
        for _ in 0..2 {
            assert_eq!(guests.each_mut().map(|guest| migrate(&mut **guest, 1).unwrap().unwrap()), [[11], [21]]);
        }
    };
    use_both();
    std::thread::scope(|scope| scope.spawn(&mut use_both).join().unwrap());
    use_both();
}

static LIVE_INSTANCES: AtomicUsize = AtomicUsize::new(0);

struct Counted;

impl Operator for Counted {
    type Config = NoConfig;
    type Input = Raw;

    fn open(_: NoConfig, setup: &mut Setup) -> Result<Self> {
        setup.value::<u8>("count");
        LIVE_INSTANCES.fetch_add(1, SeqCst);
        Ok(Self)
    }

    fn on_record(&mut self, _: Record<Raw>) -> Result<()> {
        Ok(())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        LIVE_INSTANCES.fetch_sub(1, SeqCst);
    }
}

#[test]
fn instances_end_with_their_module_or_their_thread() {
    let thread = std::thread::spawn(|| {
        for _ in 0..5 {
            let module = module::<Counted>(&json!({})).unwrap();
            for _ in 0..3 {
                migrate(&mut *module.instantiate().unwrap(), 1).unwrap();
            }
            assert_eq!(LIVE_INSTANCES.load(SeqCst), 1);
        }
    });
    thread.join().unwrap();
    assert_eq!(LIVE_INSTANCES.load(SeqCst), 0);
}
