//! Other users cannot read the files in which a job keeps copies of its input. All other files keep their modes.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tidemill_e2e::*;

use crate::fixtures::*;

/// Starts the binary with the usual umask, whatever the test's own is.
fn spawn(job: &Job, arguments: &[&str]) -> Process {
    let mut command = job.program(Path::new("sh"));
    command.args(["-c", r#"umask 022; exec "$0" "$@""#]).arg(binary()).args(arguments);
    Process::spawn(command)
}

#[track_caller]
fn tidemill(job: &Job, arguments: &[&str]) {
    spawn(job, arguments).wait().succeeds();
}

#[track_caller]
fn assert_modes(job: &Job, expected: &[(&str, u32)]) {
    for (path, expected) in expected {
        let mode = job.path(path).metadata().unwrap().permissions().mode() & 0o7777;
        assert_eq!(format!("{mode:o}"), format!("{expected:o}"), "{path}");
    }
}

fn set_mode(job: &Job, path: &str, mode: u32) {
    fs::set_permissions(job.path(path), Permissions::from_mode(mode)).unwrap();
}

/// A job that has run, with one result and one dead letter.
fn after_a_run(pipeline: Pipeline, prepare: impl FnOnce(&Job)) -> Job {
    let job = Job::new(pipeline);
    job.feed([at("a", 0), json!({"ts": 1})]);
    prepare(&job);
    tidemill(&job, &["run", "--until-idle"]);
    job
}

/// Upgrades the job, and returns the folder of the automatic savepoint in `savepoints`.
fn upgrade(job: &Job, savepoints: &str) -> String {
    job.install("running-total-v2", "running-total.wasm");
    tidemill(job, &["run", "--until-idle"]);
    let files = job.files(savepoints);
    files.iter().find_map(|(name, _)| name.strip_suffix("/savepoint.json")).unwrap().into()
}

#[test]
fn the_jobs_folder_savepoints_and_dead_letters_are_the_owners_alone_and_output_is_not() {
    let job = after_a_run(totals(), |_| {});
    tidemill(&job, &["savepoint", "--to", "backups/monday"]);
    job.write("nothing.jsonl", "");
    tidemill(&job, &["state", "import", "backups/monday", "nothing.jsonl", "--to", "imported"]);
    assert_modes(&job, &[(".tidemill/test", 0o700), ("backups/monday", 0o700), ("imported", 0o700)]);
    assert_modes(&job, &[("dead.jsonl", 0o600), ("out.jsonl", 0o644), ("backups", 0o755)]);
    assert_eq!(job.dead().len(), 1);
}

#[test]
fn folders_of_checkpoints_and_dead_letters_elsewhere_are_the_owners_alone() {
    let pipeline = totals().table("checkpoints", r#"url = "kept/here""#).table("errors", r#"path = "dead/""#);
    let job = after_a_run(pipeline.sink(r#"path = "out/""#), |_| {});
    assert_modes(&job, &[("kept/here", 0o700), ("dead", 0o700), ("kept", 0o755), ("out", 0o755)]);
    assert_eq!(job.files("dead").len(), 1);
}

#[test]
fn a_swaps_savepoint_is_the_owners_alone() {
    let job = after_a_run(totals().source("follow = true"), |_| {});
    let mut process = spawn(&job, &["run"]);
    job.feed([at("a", 2)]);
    process.wait_for("the output", || job.output().len() == 2);
    job.install("running-total-v2", "running-total.wasm");
    tidemill(&job, &["swap", "--trial", "0s", "--savepoint", "before"]);
    assert_modes(&job, &[("before", 0o700)]);
}

#[test]
fn folders_that_an_earlier_release_left_open_are_closed_by_the_next_run() {
    let job = after_a_run(totals().table("checkpoints", r#"url = "kept""#), |_| {});
    tidemill(&job, &["savepoint", "--to", "saved"]);
    let automatic = upgrade(&job, "kept/savepoints");
    let folders = [".tidemill/test", "kept", "saved", &automatic];
    folders.iter().for_each(|folder| set_mode(&job, folder, 0o755));
    set_mode(&job, ".tidemill/test/journal.jsonl", 0o644);
    tidemill(&job, &["run", "--until-idle"]);
    assert_modes(&job, &folders.map(|folder| (folder, 0o700)));

    set_mode(&job, "saved", 0o750);
    tidemill(&job, &["run", "--until-idle"]);
    assert_modes(&job, &[("saved", 0o750)]);
}

#[test]
fn a_folder_that_holds_other_things_keeps_its_mode_and_the_jobs_parts_of_it_are_closed() {
    let job = after_a_run(totals().table("checkpoints", r#"url = "shared""#), |job| {
        job.write("shared/notes.txt", "mine");
        job.write("dead.jsonl", "");
        fs::create_dir(job.path("everyones")).unwrap();
        set_mode(job, "shared", 0o775);
        set_mode(job, "dead.jsonl", 0o640);
        set_mode(job, "everyones", 0o1777);
    });
    let automatic = upgrade(&job, "shared/savepoints");
    job.tidemill(&["savepoint", "--to", "shared"]).exits(1).says("is not empty");
    tidemill(&job, &["savepoint", "--to", "everyones"]);
    assert_modes(&job, &[("shared", 0o775), ("dead.jsonl", 0o640), ("everyones", 0o1777)]);
    assert_modes(&job, &[("shared/task-0", 0o700), (&automatic, 0o700)]);
    assert_modes(&job, &[("everyones/state", 0o700), ("everyones/savepoint.json", 0o600)]);
}

#[test]
fn a_temporary_copy_of_state_is_the_owners_alone() {
    let job = after_a_run(totals(), |job| fs::create_dir(job.path("tmp")).unwrap());
    let temporary = job.path("tmp");
    let job = job.with_variable("TMPDIR", temporary.to_str());
    // The import keeps its temporary copy while it waits for standard input.
    let mut import = spawn(&job, &["state", "import", "pipeline.toml"]);
    import.wait_for("the copy", || !job.files("tmp").is_empty());
    for copy in fs::read_dir(temporary).unwrap() {
        assert_modes(&job, &[(copy.unwrap().path().to_str().unwrap(), 0o700)]);
    }
    import.wait().succeeds();
}
