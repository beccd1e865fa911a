//! The routes of `run --listen`, and who may use them. `scripts/test-dashboard` tests the page itself.

use reqwest::blocking::{Client, RequestBuilder};
use tidemill_e2e::*;

use crate::fixtures::*;

const TOKEN: &str = "0123456789abcdef";

struct Served {
    process: Process,
    address: String,
    /// The access token that the job generated, if any.
    token: Option<String>,
}

const WITH_USERS_DATA: [&str; 5] = ["/api/status", "/api/cluster", "/api/history", "/api/activity", "/api/state?key=a"];
const WITHOUT: [&str; 3] = ["/", "/assets/main.js", "/metrics"];

impl Served {
    fn start(job: &Job, flags: &[&str]) -> Self {
        let mut process = job.spawn(&[&["--listen", "0"], flags].concat());
        process.wait_to_say("the dashboard is at");
        let log = process.stderr();
        let link = log.split_once("http://").unwrap().1.lines().next().unwrap();
        let address = link.split_once('/').unwrap().0.into();
        let token = link.split_once("#token=").map(|(_, token)| token.into());
        let mut served = Self { process, address, token };
        let ready = served.get("/readyz");
        served.process.wait_for("it to be ready", || code(ready.try_clone().unwrap()) == 200);
        served
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.get_with_no_token(path).bearer_auth(self.token.as_deref().unwrap_or(TOKEN))
    }

    /// The answers with no token, with part of `token`, and with all of it in each of two ways.
    fn codes(&self, path: &str, token: &str) -> [u16; 4] {
        let get = || self.get_with_no_token(path);
        [get(), get().bearer_auth(&token[1..]), get().bearer_auth(token), get().basic_auth("", Some(token))].map(code)
    }

    fn get_with_no_token(&self, path: &str) -> RequestBuilder {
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
        (served.text("/metrics"), std::fs::read_to_string(repository().join("docs/guides/monitoring.md")).unwrap());
    for line in [
        r#"tidemill_source_records_total{source="in"} 3"#,
        r#"tidemill_operator_records_total{operator="op"} 3"#,
        r#"tidemill_operator_counter_total{operator="op",counter="probed"} 6"#,
        r#"tidemill_source_lag_bytes{source="in"} 0"#,
    ] {
        assert!(metrics.contains(line), "no {line} in:\n{metrics}");
    }
    for histogram in ["step", "checkpoint"] {
        let all = format!("tidemill_{histogram}_seconds_bucket{{pipeline=\"test\",le=\"+Inf\"}} ");
        assert!(metrics.contains(&all) && !metrics.contains(&format!("{all}0\n")), "nothing in {all}:\n{metrics}");
    }
    let mut is_counter = false;
    let mut family = "";
    for line in metrics.lines() {
        if let Some(kind) = line.strip_prefix("# TYPE ") {
            is_counter = kind.ends_with(" counter");
            family = kind.split_once(' ').unwrap().0;
        } else if let Some((name, _)) = line.split_once('{').filter(|_| !line.starts_with('#')) {
            assert!(name.starts_with(family), "{line}");
            let short = family.strip_prefix("tidemill_").unwrap();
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
    let post = Client::builder().no_proxy().build().unwrap().post(format!("http://{}/api/status", served.address));
    assert_eq!(code(post.bearer_auth(served.token.as_ref().unwrap())), 405);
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
fn on_loopback_users_data_needs_a_token_which_is_made_and_printed_at_any_log_level() {
    let job = followed(totals()).with_variable("TIDEMILL_LOG", Some("error"));
    let served = Served::start(&job, &[]);
    let token = served.token.clone().unwrap();
    for path in WITH_USERS_DATA {
        assert_eq!(served.codes(path, &token), [401, 401, 200, 200], "{path}");
    }
    assert_eq!(code(served.get_with_no_token("/api/ending")), 401);
    for path in WITHOUT.into_iter().chain(["/healthz", "/readyz"]) {
        let page = served.get_with_no_token(path).send().unwrap().error_for_status().unwrap().text().unwrap();
        assert!(!page.contains(&token), "{path}");
    }
    served.process.stop().succeeds();
    assert_eq!(Served::start(&job, &[]).codes("/api/status", &token), [401; 4], "each run has its own");
}

#[test]
fn on_loopback_a_token_that_is_given_is_used_and_never_printed() {
    let job = followed(totals()).with_variable("TIDEMILL_TOKEN", Some(TOKEN));
    let served = Served::start(&job, &[]);
    assert_eq!(served.codes("/api/activity", TOKEN), [401, 401, 200, 200]);
    assert_eq!(code(served.get_with_no_token("/metrics")), 200);
    served.process.stop().succeeds().never_says(TOKEN).never_says("#token");
}

#[test]
fn any_other_address_needs_a_token_which_may_come_from_a_file() {
    let job = followed(totals());
    job.run(&["--listen", "0.0.0.0:0"]).exits(2).says("TIDEMILL_TOKEN");
    job.write("token", "short\n");
    job.run(&["--listen", "0", "--token-file", "token"]).exits(2).says("16 characters");
    assert!(!job.path(".tidemill").exists());

    job.write("token", format!("{TOKEN}\r\n"));
    let served = Served::start(&job, &["--token-file", "token"]);
    assert_eq!(served.codes("/api/status", TOKEN), [401, 401, 200, 200]);
    job.run(&["--listen", &served.address]).exits(1).says("choose another port");
    served.process.stop().succeeds().never_says(TOKEN);
}
