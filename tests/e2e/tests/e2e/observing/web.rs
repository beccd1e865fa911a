//! The routes of `run --listen`, and who may use them. `scripts/test-dashboard` tests the page itself.

use reqwest::blocking::{Client, RequestBuilder};
use tidemill_e2e::*;

use crate::fixtures::*;

const TOKEN: &str = "0123456789abcdef";

struct Served {
    process: Process,
    address: String,
}

impl Served {
    fn start(job: &Job, flags: &[&str]) -> Self {
        let mut process = job.spawn(&[&["--listen", "0"], flags].concat());
        process.wait_to_say("the dashboard is at");
        let log = process.stderr();
        let address = log.split_once("http://").unwrap().1.split_once('/').unwrap().0.into();
        let mut served = Self { process, address };
        let ready = served.get("/readyz");
        served.process.wait_for("it to be ready", || code(ready.try_clone().unwrap()) == 200);
        served
    }

    fn get(&self, path: &str) -> RequestBuilder {
        Client::builder().no_proxy().build().unwrap().get(format!("http://{}{path}", self.address))
    }

    fn text(&self, path: &str) -> String {
        self.get(path).send().unwrap().error_for_status().unwrap().text().unwrap()
    }

    fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.text(path)).unwrap()
    }
}

fn code(request: RequestBuilder) -> u16 {
    request.send().unwrap().status().as_u16()
}

fn followed(pipeline: Pipeline) -> Job {
    let job = Job::new(pipeline.source("follow = true")).with_variable("TIDEMILL_TOKEN", None);
    job.feed(ones(0..3));
    job
}

#[test]
fn metrics_are_named_typed_labelled_and_documented() {
    let job = followed(probe().operator("config = { on_record = [{ count = 2 }] }"));
    let served = Served::start(&job, &[]);
    wait_for("the counts", || served.text("/metrics").contains("tidemill_sink_records_total{sink=\"out\"} 3"));
    wait_for("a checkpoint", || served.text("/metrics").contains("tidemill_checkpoint_duration_seconds"));
    let (metrics, manual) =
        (served.text("/metrics"), std::fs::read_to_string(repository().join("docs/monitoring.md")).unwrap());
    for line in [
        r#"tidemill_source_records_total{source="in"} 3"#,
        r#"tidemill_operator_records_total{operator="op"} 3"#,
        r#"tidemill_operator_counter_total{operator="op",counter="probed"} 6"#,
        r#"tidemill_source_lag_bytes{source="in"} 0"#,
    ] {
        assert!(metrics.contains(line), "no {line} in:\n{metrics}");
    }
    let mut is_counter = false;
    for line in metrics.lines() {
        if let Some(kind) = line.strip_prefix("# TYPE ") {
            is_counter = kind.ends_with(" counter");
        } else if let Some((name, _)) = line.split_once('{').filter(|_| !line.starts_with('#')) {
            let short = name.strip_prefix("tidemill_").unwrap();
            assert!(name.ends_with("_total") == is_counter && manual.contains(&format!("`{short}`")), "{line}");
        }
    }
}

#[test]
fn the_routes_show_state_dead_letters_savepoints_and_swaps() {
    let job = followed(totals());
    job.feed([at("<b> & é", 3), json!({"k": "a", "ts": 4})]);
    let served = Served::start(&job, &[]);
    wait_for("the records", || job.committed() == 5);
    job.tidemill(&["savepoint", "--to", "kept"]).succeeds();
    job.install("running-total-v2", "running-total.wasm");
    job.tidemill(&["swap", "--trial", "0s"]).succeeds();

    let activity = served.json("/api/activity");
    assert_eq!(column(activity["journal"].as_array().unwrap(), "kind"), json!(["swap", "savepoint"]));
    assert_eq!(activity["dead_letters"][0]["origin"], "in.jsonl, line 5");
    assert_contains(&served.json("/api/state?key=%3Cb%3E+%26+%C3%A9")["lines"][0], r#""count":1"#);
    assert_eq!(code(served.get("/api/state?key=a&only=absent")), 400);
    wait_for("the status", || served.json("/api/status")["operators"][0]["states"][0]["version"] == 2);
    assert_eq!(served.json("/api/status")["operators"][0]["records"], 5, "a swap keeps the counts");
    assert!(served.text("/").contains("<title>"));
    assert_eq!(
        code(Client::builder().no_proxy().build().unwrap().post(format!("http://{}/api/status", served.address))),
        405
    );
}

#[test]
fn a_bare_port_is_loopback_and_a_foreign_host_is_refused() {
    let job = followed(totals());
    let served = Served::start(&job, &["--allow-host", "Jobs.Example"]);
    assert!(served.address.starts_with("127.0.0.1:"));
    for (host, expected) in [
        ("localhost:9", 200),
        ("[::1]", 200),
        ("jobs.example:443", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
        ("192.0.2.1", 403),
    ] {
        for path in ["/", "/api/status", "/metrics"] {
            assert_eq!(code(served.get(path).header("host", host)), expected, "{host} {path}");
        }
    }
}

#[test]
fn any_other_address_needs_a_token_which_guards_all_but_health() {
    let job = followed(totals());
    job.run(&["--listen", "0.0.0.0:0"]).exits(2).says("TIDEMILL_TOKEN");
    job.write("token", "short\n");
    job.run(&["--listen", "0", "--token-file", "token"]).exits(2).says("16 characters");
    assert!(!job.path(".tidemill").exists());

    job.write("token", format!("{TOKEN}\r\n"));
    let served = Served::start(&job, &["--token-file", "token"]);
    for path in ["/", "/metrics", "/api/status", "/api/history", "/api/activity", "/api/state?key=a"] {
        let codes = [
            served.get(path),
            served.get(path).bearer_auth(&TOKEN[1..]),
            served.get(path).bearer_auth(TOKEN),
            served.get(path).basic_auth("", Some(TOKEN)),
        ];
        assert_eq!(codes.map(code), [401, 401, 200, 200], "{path}");
    }
    assert_eq!(code(served.get("/healthz")), 200);
    job.run(&["--listen", &served.address]).exits(1).says("choose another port");
    served.process.stop().succeeds().never_says(TOKEN);
}
