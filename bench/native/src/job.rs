//! The benchmark's running total per bidder, file to file and exactly once, on the linked example.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use object_store::local::LocalFileSystem;
use tidemill_connectors::{FileSink, FileSource};
use tidemill_core::declaration::Fault;
use tidemill_core::limits::Budget;
use tidemill_core::plan::{Delivery, ErrorPolicy, InputPlan, SinkPlan, SourcePlan};
use tidemill_core::record::KeyPlan;
use tidemill_dataflow::graph::{Graph, Plan};
use tidemill_dataflow::operator::OperatorPlan;
use tidemill_rocksdb::RocksDb;
use tidemill_runtime::job::{self, Control, Setup, Started};
use tidemill_storage::Store;
use tidemill_wasm::Binding;

use crate::clock::SystemClock;

const SOURCE: &str = "bids";
const CONFIG: &str = r#"{"field":"price"}"#;
const OUTPUT: &str = "output.jsonl";
const DEAD_LETTERS: &str = "dead.jsonl";

fn plan(input: &str) -> Result<Plan, Fault> {
    let binding = Binding {
        operator: "job".into(),
        config: CONFIG.into(),
        secrets: Default::default(),
        inputs: vec![SOURCE.into()],
        limits: Default::default(),
        clock: Arc::new(SystemClock::default()),
    };
    let source = FileSource::new(Path::new("."), input, Arc::default(), false);
    let operator = OperatorPlan {
        name: "job".into(),
        module: tidemill_builtins::load("running-total", crate::example::NATIVE_CODE, binding)?,
        config: CONFIG.into(),
        inputs: vec![InputPlan { from: SOURCE.into(), key: Some(KeyPlan::Single("bidder".into())) }],
        order: Default::default(),
        ttl: Default::default(),
        rearms_max: 0,
    };
    let sink = SinkPlan::new("results", vec!["job".into()], OUTPUT, Delivery::ExactlyOnce);
    Ok(Plan {
        name: "bench".into(),
        sources: vec![SourcePlan::new(SOURCE, Arc::new(source), None)],
        operators: vec![operator],
        sinks: vec![sink],
        dead_letters: DEAD_LETTERS.into(),
        dead_letters_stay_behind: false,
        policy: ErrorPolicy::Stop,
        checkpoint_interval: Duration::from_secs(5),
        caps: Default::default(),
        share: None,
    })
}

pub fn run(input: &str, folder: &Path, workers: &str, memory_mib: &str) -> Result<(), Box<dyn Error>> {
    let memory_bytes = memory_mib.parse::<usize>()? << 20;
    crate::allocator::keep_memory_within(memory_bytes);
    let checkpoints = folder.join("checkpoints");
    std::fs::create_dir_all(&checkpoints)?;
    let objects = LocalFileSystem::new_with_prefix(&checkpoints)?.with_fsync(true);
    let setup = Setup {
        graph: Arc::new(Graph::new(plan(input)?)?),
        sinks: vec![
            Arc::new(FileSink::open(&folder.join(OUTPUT))?),
            Arc::new(FileSink::open(&folder.join(DEAD_LETTERS))?),
        ],
        checkpoints: Store::new(Arc::new(objects), "checkpoints"),
        savepoints: Arc::new(|| Err(tidemill_core::Error::Refused("it runs only in an empty folder".into()))),
        backend: Arc::new(RocksDb),
        scratch: folder.join("scratch"),
        workers: workers.parse()?,
        shared: None,
        budget: Budget::split(memory_bytes),
        clock: Arc::new(SystemClock::default()),
        control: Control::default(),
        fresh: false,
        until_idle: false,
        from_savepoint: None,
        rewind: false,
        drop_state: Vec::new(),
    };
    let Started::Running(mut job) = job::start(setup)? else { return Err("the folder holds a finished job".into()) };
    Ok(job.run().map(drop)?)
}
