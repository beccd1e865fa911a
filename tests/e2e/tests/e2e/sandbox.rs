//! Whatever an operator tries, and wherever, it is stopped with a reason and harms nothing else.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use tidemill_e2e::*;

use crate::fixtures::*;

const OUTSIDE: &str = "outside `process`";

/// Each forbidden action, with part of the error that it causes in `process`, in `open` and in `migrate`.
const MISDEEDS: [(&str, [&str; 3]); 17] = [
    ("loop", ["time limit"; 3]),
    ("sleep", ["sleep"; 3]),
    ("recurse", ["stack"; 3]),
    ("allocate", ["memory limit"; 3]),
    ("log", ["time limit"; 3]),
    ("print", ["time limit"; 3]),
    ("emit", ["64 MiB", OUTSIDE, OUTSIDE]),
    ("write", ["64 MiB", OUTSIDE, OUTSIDE]),
    ("set timers", ["64 MiB", OUTSIDE, OUTSIDE]),
    ("declare", ["outside `open`", "handle", "outside `open`"]),
    ("name a huge encoding", ["outside `open`", "encoding", "outside `open`"]),
    ("use a stale handle", ["handle"; 3]),
    ("forge a handle", ["handle"; 3]),
    ("read a file", ["denied"; 3]),
    ("write a file", ["denied"; 3]),
    ("connect", ["denied"; 3]),
    ("read a variable", ["denied"; 3]),
];

/// A job, with a file, a port and a variable that the test sets up for the operator to try to reach.
struct Bait {
    job: Job,
    listener: TcpListener,
}

impl Bait {
    fn new() -> Self {
        let bait = Self {
            job: Job::empty().with_variable("BAIT", Some("private")),
            listener: TcpListener::bind("127.0.0.1:0").unwrap(),
        };
        bait.job.write("private.txt", "private");
        bait.set("nowhere", "");
        bait
    }

    fn set(&self, place: &str, misdeed: &str) {
        let to = match misdeed {
            "connect" => self.listener.local_addr().unwrap().to_string(),
            "read a variable" => "BAIT".into(),
            _ => self.job.path("private.txt").display().to_string(),
        };
        let time = if ["loop", "log", "print"].contains(&misdeed) { "200ms" } else { "2m" };
        self.job.set_pipeline(Pipeline::of("rogue").source("follow = true").operator(&format!(
            "config = {{ in = {place:?}, does = {misdeed:?}, to = {to:?} }}
            limits = {{ time = {time:?}, memory = \"32MiB\" }}"
        )));
    }

    fn assert_untouched(&self) {
        self.listener.set_nonblocking(true).unwrap();
        assert!(self.listener.accept().is_err(), "an operator has connected");
        assert_eq!(self.job.read("private.txt"), "private");
    }
}

#[test]
fn a_misdeed_for_one_record_costs_only_that_record() {
    for (misdeed, [words, ..]) in MISDEEDS {
        let bait = Bait::new();
        bait.set("process", misdeed);
        bait.job.feed([at("a", 0), at("rogue", 1), at("a", 2)]);
        bait.job.run(&["--until-idle", "--workers", "1"]).succeeds();
        assert_eq!(bait.job.output(), [1, 2], "{misdeed}");
        assert_eq!(column(&bait.job.dead(), "origin.line"), json!([2]), "{misdeed}");
        assert_contains(&bait.job.dead()[0]["error"], words);
        let state = bait.job.tidemill(&["state", "export", "pipeline.toml"]).succeeds().rows();
        assert_eq!(column(&state, "key"), json!(["a"]), "{misdeed}");
        bait.assert_untouched();
    }
}

#[test]
fn a_misdeed_in_open_or_migrate_refuses_a_swap_and_the_old_version_runs_on() {
    let bait = Bait::new();
    bait.job.feed([at("a", 0)]);
    let (mut process, mut count) = (bait.job.spawn(&[]), 1);
    for (misdeed, [_, in_open, in_migrate]) in MISDEEDS {
        for (place, words) in [("open", in_open), ("migrate", in_migrate)] {
            process.wait_for("the last record", || bait.job.committed() == count as u64);
            bait.set(place, misdeed);
            let refused = bait.job.tidemill(&["swap"]).says(words).says("`op");
            assert!(!refused.status.success(), "{misdeed} in {place}");
            bait.job.feed([at("a", count)]);
            count += 1;
        }
    }
    process.wait_for("the last record", || bait.job.committed() == count as u64);
    process.stop().succeeds();
    assert_eq!(Value::from(bait.job.output()), counted_to(count));
    bait.assert_untouched();
}

#[test]
fn a_handle_reaches_no_key_once_its_item_is_done() {
    let bait = Bait::new();
    bait.set("nowhere", "write after the end");
    bait.job.feed(ones(0..100));
    bait.job.run(&["--until-idle"]).succeeds();
    assert_eq!(Value::from(bait.job.output()), counted_to(100));
}

#[test]
fn compiled_code_is_kept_only_where_no_other_user_can_write() {
    let (elsewhere, folder) = (Job::empty(), "tidemill/compiled");
    let job = Job::new(Pipeline::of("rogue")).with_variable("XDG_CACHE_HOME", elsewhere.path("").to_str());
    job.tidemill(&["check"]).succeeds().never_says("not cached");
    assert_eq!(elsewhere.path(folder).metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert!(!elsewhere.files(folder).is_empty());

    fs::remove_dir_all(elsewhere.path(folder)).unwrap();
    fs::create_dir(elsewhere.path(folder)).unwrap();
    fs::set_permissions(elsewhere.path(folder), fs::Permissions::from_mode(0o777)).unwrap();
    job.tidemill(&["check"]).succeeds().says("other users can write");
    assert_eq!(elsewhere.files(folder), []);
}

#[test]
fn compiled_code_in_a_savepoint_or_as_a_module_is_never_loaded() {
    let elsewhere = Job::empty();
    let job = Job::new(Pipeline::of("rogue")).with_variable("XDG_CACHE_HOME", elsewhere.path("").to_str());
    job.feed([at("a", 0)]);
    job.run(&["--until-idle"]).succeeds();
    job.tidemill(&["savepoint", "--to", "saved"]).succeeds();
    let (cached, _) = elsewhere.files("tidemill").into_iter().max_by_key(|(_, bytes)| *bytes).unwrap();
    let native = zstd::decode_all(fs::File::open(elsewhere.path(&cached)).unwrap()).unwrap();
    assert!(native.starts_with(b"\x7fELF"));

    // Tamper with it as a forger would, keeping every checksum valid.
    let mut envelope: Value = serde_json::from_str(&job.read("saved/savepoint.json")).unwrap();
    let module = envelope["manifest"]["snapshot"]["modules"].as_object_mut().unwrap().values_mut().next().unwrap();
    module["bytes"] = native.len().into();
    module["crc32"] = crc32fast::hash(&native).into();
    job.write(&format!("saved/{}", module["path"].as_str().unwrap()), &native);
    envelope["crc32"] = crc32fast::hash(envelope["manifest"].to_string().as_bytes()).into();
    job.write("saved/savepoint.json", envelope.to_string());
    job.tidemill(&["rehearse", "--from-savepoint", "saved"]).exits(1).says("not WebAssembly");

    job.write("rogue.wasm", native);
    job.tidemill(&["check"]).exits(2).says("not WebAssembly");
}
