//! The built-in operators: they match the examples' `.wasm` byte for byte, share state with them, and are no files.

use tidemill_e2e::*;

use crate::UNTIL_IDLE;
use crate::fixtures::*;

/// Two days before the clocks go forward in Berlin in 2024.
const START: i64 = 1_711_670_400_000;
const OUTPUTS: [&str; 3] = ["out.jsonl", "late.jsonl", "dead.jsonl"];
const AGGREGATES: &str = r#"aggregates = { n = "count", sum = "sum(x)", avg = "avg(x)", max = "max(x)" }"#;

/// An example's name, and a pipeline that runs its `.wasm`.
struct Case(&'static str, Pipeline);

impl Case {
    fn new(example: &'static str, config: &str) -> Self {
        let pipeline = Pipeline::of(example)
            .source(r#"time = { field = "ts", unit = "ms", max_delay = "10m" }"#)
            .operator(&format!("config = {{ {config} }}"));
        Self(example, pipeline.keeping("late"))
    }

    fn window(shape: &str) -> Self {
        Self::new("window", &format!("{shape}, {AGGREGATES}"))
    }

    fn sliding() -> Self {
        Self::window(r#"kind = "sliding", size = "2h", slide = "30m""#)
    }

    fn dedup() -> Self {
        Self::new("dedup", r#"within = "15m""#)
    }

    /// Joins the input with a copy of itself, so that one file feeds both sides.
    fn join() -> Self {
        let Self(example, pipeline) = Self::new("join", r#"kind = "interval", lower = "-5m", upper = "20m""#);
        let copy = "module = \"dedup.wasm\"\ninputs = [\"in\"]\nkey = \"k\"\nconfig = { within = \"1ms\" }";
        Self(example, pipeline.table("operators.copy", copy).operator(r#"inputs = ["in", "copy"]"#))
    }

    fn wasm(&self) -> Pipeline {
        self.1.clone()
    }

    fn builtin(&self) -> Pipeline {
        self.wasm().operator(&format!(r#"module = "builtin:{}""#, self.0))
    }

    /// A job that has run the `.wasm` over `records` in one go.
    fn reference(&self, records: &[Value]) -> Job {
        let job = Job::new(self.wasm());
        job.feed(records.to_vec());
        job.run(UNTIL_IDLE).succeeds();
        assert!(!job.output().is_empty());
        job
    }
}

/// About four days of records. Some are out of order or late, some are large, and some have no number in `x`.
fn records() -> Vec<Value> {
    let mut random = seeded();
    let record = |index: i64| {
        let delay = if index % 50 == 49 { 3 * 86_400_000 } else { random.i64(0..900_000) };
        let x = match index % 40 {
            7 => json!("many"),
            8 => json!(null),
            9 => json!(random.f64() * 1e-30),
            _ => json!(f64::from(random.i32(-9999..9999)) / 100.0),
        };
        let note = noise(&mut random, if index % 100 == 3 { 40_000 } else { 4 });
        json!({"k": random.u8(..4), "ts": START + index * 180_000 - delay, "x": x, "note": note})
    };
    (0..2000).map(record).collect()
}

#[track_caller]
fn assert_same_outputs(job: &Job, reference: &Job) {
    let without_folder = |job: &Job, file| job.read(file).replace(job.path("").to_str().unwrap(), "");
    for file in OUTPUTS {
        assert_same_bytes(&without_folder(job, file), &without_folder(reference, file), file);
    }
}

fn export(job: &Job) -> String {
    job.tidemill(&["state", "export", "."]).succeeds().stdout
}

#[test]
fn each_builtin_gives_the_output_and_state_of_its_wasm() {
    let ordered = Case::dedup();
    let cases = [
        Case::window(r#"kind = "tumbling", size = "1h", allowed_lateness = "5m""#),
        Case::window(r#"kind = "tumbling", size = "1d", zone = "Europe/Berlin""#),
        Case::window(r#"kind = "session", gap = "15m""#),
        Case::sliding(),
        Case::dedup(),
        Case(ordered.0, ordered.1.operator(r#"order = "event-time""#)),
        Case::join(),
    ];
    let records = records();
    for case in cases {
        println!("{}", case.builtin());
        let reference = case.reference(&records);
        assert!(!reference.read("late.jsonl").is_empty());
        assert!(case.0 != "window" || !reference.dead().is_empty());

        // An empty folder of zones shows that the system's database is not used.
        let job = Job::new(case.builtin()).with_variable("TZDIR", Some("."));
        job.feed(records.clone());
        job.run(&["--until-idle", "--workers", "3"]).succeeds();
        assert_same_outputs(&job, &reference);
        assert_same_bytes(&export(&job), &export(&reference), "the state");
    }
}

#[test]
fn a_running_job_swaps_to_the_builtin_and_back() {
    let records = records();
    for case in [Case::sliding(), Case::dedup(), Case::join()] {
        let followed = |pipeline: Pipeline| pipeline.source("follow = true");
        let job = Job::new(followed(case.wasm()));
        job.feed([]);
        let mut process = job.spawn(&[]);
        let mut fed = 0;
        for (part, next) in records.chunks(700).zip([Some(case.builtin()), Some(case.wasm()), None]) {
            job.feed(part.to_vec());
            fed += part.len() as u64;
            process.wait_for("the input to be committed", || job.committed() == fed);
            if let Some(next) = next {
                job.set_pipeline(followed(next));
                job.tidemill(&["swap", "--trial", "0s"]).succeeds().says("changes its module");
            }
        }
        process.stop().succeeds();
        assert_same_outputs(&job, &case.reference(&records));
    }
}

#[test]
fn a_job_restarts_as_either_and_an_unchanged_builtin_is_no_upgrade() {
    let records = records();
    for case in [Case::sliding(), Case::dedup(), Case::join()] {
        let job = Job::empty();
        let runs = [(case.builtin(), false), (case.wasm(), true), (case.builtin(), true), (case.builtin(), false)];
        for (part, (pipeline, is_changed)) in records.chunks(500).zip(runs) {
            job.set_pipeline(pipeline);
            job.feed(part.to_vec());
            let said = job.run(UNTIL_IDLE).succeeds().stderr;
            assert_eq!(said.contains("changes its module"), is_changed, "{said}");
        }
        assert_same_outputs(&job, &case.reference(&records));
        let stored: Vec<_> = job.stored(".wasm").iter().map(|(file, _)| job.read(file)).collect();
        assert!(stored.contains(&format!("builtin:{}@1", case.0)), "the checkpoint holds only a name and a version");
    }
}

#[test]
fn a_killed_job_resumes_exactly() {
    let records = records();
    for case in [Case::sliding(), Case::dedup(), Case::join()] {
        let job = Job::new(case.builtin().source("follow = true"));
        for part in records.chunks(500) {
            let committed = job.committed();
            job.feed(part[..250].to_vec());
            let mut process = job.spawn(&["--workers", "2"]);
            process.wait_for("a checkpoint", || job.committed() > committed);
            job.feed(part[250..].to_vec());
            process.kill();
        }
        job.run(UNTIL_IDLE).succeeds();
        assert_same_outputs(&job, &case.reference(&records));
    }
}

fn builtin_windows() -> Pipeline {
    windows().operator(r#"module = "builtin:window""#)
}

#[test]
fn a_saved_builtin_is_rehearsed_and_takes_imported_state() {
    let job = Job::new(builtin_windows());
    job.feed(ones(0..5));
    job.run(UNTIL_IDLE).succeeds();
    job.tidemill(&["savepoint", "--to", "saved"]).succeeds();
    job.feed(ones(5..25));
    let rehearse = |pipeline| {
        job.set_pipeline(pipeline);
        job.tidemill(&["rehearse", "--from-savepoint", "saved"])
    };
    rehearse(windows()).succeeds().says("no difference");
    let renamed = r#"config = { kind = "tumbling", size = "10ms", aggregates = { m = "count" } }"#;
    let shown = rehearse(builtin_windows().operator(renamed)).exits(1).stdout;
    assert!(shown.contains(r#""n":10"#) && shown.contains(r#""m":10"#), "{shown}");

    job.set_pipeline(builtin_windows());
    let state = export(&job);
    job.write("state.jsonl", state.replace(r#""key":"a""#, r#""key":"b""#));
    job.tidemill(&["state", "import", "pipeline.toml", "state.jsonl"]).succeeds();
    assert!(export(&job).contains(r#""key":"b""#));
}

#[test]
fn mistakes_name_the_way_out() {
    let mistakes = [
        (r#"module = "builtin:windows""#, "`builtin:window`, `builtin:dedup`, `builtin:join`"),
        (r#"module = "window""#, "builtin:window"),
        (r#"build = "touch built""#, "remove `build`"),
        (r#"limits = { memory = "1GiB" }"#, "`limits.memory` limits the sandbox"),
        (r#"limits = { time = "1s" }"#, "`limits.time` limits the sandbox"),
        (r#"config = { kind = "tumbling", aggregates = {} }"#, "tumbling windows take `size`"),
        (r#"config = { kind = "${KIND}", aggregates = {} }"#, "${KIND}"),
        (
            "module = \"builtin:join\"\nconfig = { kind = \"interval\", lower = \"0s\", upper = \"1s\" }",
            "takes two `inputs`",
        ),
    ];
    for (lines, words) in mistakes {
        let job = Job::new(builtin_windows().operator(lines)).with_variable("KIND", Some("hunter22"));
        job.feed([]);
        job.tidemill(&["check"]).exits(2).says("pipeline.toml").says(words).never_says("hunter22");
        job.run(&["--build"]).exits(2).says(words);
        assert!(!job.path("built").exists());
    }

    let misspelt = r#"config = { kind = "tumbling", size = "1s", aggregates = { s = "sum(m)" } }"#;
    let job = Job::new(builtin_windows().operator(misspelt));
    job.feed(ones(0..3));
    job.run(&[]).exits(1).says("`optional`");
}

#[test]
fn deep_nesting_does_not_overflow_the_hosts_stack() {
    let nested = format!("{}{}", "[".repeat(1000), "]".repeat(1000));
    let input = format!("{}\n{{\"k\":\"a\",\"ts\":1,\"x\":{nested}}}\n", json!({"k": "a", "ts": 0, "x": 1}));
    for case in [Case::sliding(), Case::join()] {
        let jobs = [case.wasm(), case.builtin()].map(|pipeline| Job::new(pipeline.table("limits", "nesting = 1024")));
        for job in &jobs {
            job.write("in.jsonl", &input);
            job.run(&[]).succeeds();
        }
        assert_same_outputs(&jobs[1], &jobs[0]);
    }
}

#[test]
fn commands_do_not_take_a_builtin_for_a_file() {
    let job = Job::new(builtin_windows().sink(r#"path = "builtin:window""#).operator("limits = { rearms = 5 }"));
    job.feed(ones(0..3));
    job.tidemill(&["check"]).succeeds().says("is valid");
    job.tidemill(&["build"]).succeeds().says("nothing to build");
    let mut watch = job.spawn(&["--watch"]);
    watch.wait_to_say("waiting for a change");
    assert_eq!(column(&watch.stop().succeeds().rows(), "n"), json!([3]));

    job.run(&[]).succeeds();
    let hash = job.checkpoint().unwrap().manifest["snapshot"]["operators"][0]["module"].take();
    let text = job.tidemill(&["inspect", "builtin:window"]).succeeds().stdout;
    assert!(text.contains("state windows-10ms") && text.contains(hash.as_str().unwrap()), "{text}");
    assert!(job.tidemill(&["inspect", "builtin:dedup"]).succeeds().stdout.contains("`--config JSON`"));
    let report = job.tidemill(&["inspect", "builtin:dedup", "--json", "--config", r#"{"within": "1s"}"#]).rows();
    assert_eq!(report[0]["declares"]["counters"], json!(["duplicates"]));
    job.tidemill(&["inspect", "builtin:x"]).exits(2).says("`builtin:join`");

    job.tidemill(&["new", "logs", "--from", "access-log-python"]).succeeds();
    assert!(job.read("logs/pipeline.toml").contains(r#"module = "builtin:window""#));
    assert!(job.files("logs").iter().all(|(file, _)| !file.ends_with("Cargo.toml")));
}
