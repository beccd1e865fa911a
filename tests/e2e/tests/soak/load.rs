//! A job with every kind of state, endless input for it, and a comparison with an uninterrupted run.

use std::fmt::Write;

use fastrand::Rng;

use crate::support::*;

/// `version` changes how the state is declared, but does not change any result.
pub fn pipeline(version: u32) -> Pipeline {
    let script = r#"[{ add = 1 }, { append = 1 }, { set = { after = 900, then = [{ list_read = { count = true } }, "list_clear"] } }]"#;
    let counts = r#"module = "window.wasm"
        inputs = ["op"]
        key = "key"
        config = { kind = "sliding", size = "4s", slide = "1s", aggregates = { n = "count" } }"#;
    probe()
        .source("time = { field = \"ts\", unit = \"ms\", max_delay = \"20ms\" }\nfollow = true")
        .operator(&format!("config = {{ on_record = {script}, versions = {{ value = {version}, list = {version} }} }}"))
        .table("operators.counts", counts)
        .sink(r#"inputs = ["op", "counts"]"#)
        .table("checkpoints", r#"url = "store""#)
}

#[derive(Default)]
pub struct Load {
    pub records: u64,
}

impl Load {
    /// Some of the records are not JSON, and some put noise into a map.
    pub fn feed(&mut self, job: &Job, records: u64, random: &mut Rng) {
        let mut text = String::new();
        for time in self.records..self.records + records {
            let (key, time) = (random.u32(..5000), time + random.u64(..10));
            match random.u8(..100) {
                0 => writeln!(text, "{{torn"),
                1..10 => {
                    let put = json!([{"map_put": [random.u8(..4), noise(random, 400)]}]);
                    writeln!(text, "{}", script(&key.to_string(), time as i64, put))
                }
                _ => writeln!(text, r#"{{"k":{key},"ts":{time}}}"#),
            }
            .unwrap();
        }
        job.append("in.jsonl", text);
        self.records += records;
    }
}

/// Lets the job take the rest of its input, and compares its output and state with those of an unbroken run.
pub fn assert_as_if_unbroken(job: &Job, version: u32) {
    let clean = Job::new(pipeline(version));
    std::fs::copy(job.path("in.jsonl"), clean.path("in.jsonl")).unwrap();
    let [found, expected] = [job, &clean].map(|job| {
        job.run(UNTIL_IDLE).succeeds();
        let state = job.tidemill(&["state", "export", "pipeline.toml"]).succeeds().stdout;
        [job.read("out.jsonl"), job.read("dead.jsonl"), state]
    });
    for ((found, expected), what) in found.iter().zip(&expected).zip(["the output", "the dead letters", "the state"]) {
        assert!(!expected.is_empty());
        assert_same_bytes(found, expected, what);
    }
}

pub fn pause(millis_max: u64, random: &mut Rng) {
    std::thread::sleep(std::time::Duration::from_millis(random.u64(..millis_max)));
}
