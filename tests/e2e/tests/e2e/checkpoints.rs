//! The files that checkpoints keep on disk, and what happens when they are moved.

use std::fs;

use tidemill_e2e::*;

use crate::fixtures::*;

/// A stopped job that has read three records, and has two more to read.
pub fn paused_job() -> Job {
    let job = Job::new(totals());
    job.feed(ones(0..3));
    job.run(&["--until-idle"]).succeeds();
    job.feed(ones(3..5));
    job
}

#[test]
fn a_checkpoint_reuses_the_tables_of_the_one_before() {
    let job = Job::new(totals().table("checkpoints", r#"interval = "1h""#));
    job.feed((0..5000).map(|key| at(&key.to_string(), key)));
    job.run(&["--until-idle"]).succeeds();
    let first = job.checkpoint().unwrap();

    job.feed([at("7", 5000)]);
    job.run(&["--until-idle"]).succeeds();
    let second = job.checkpoint().unwrap();
    let (reused, new): (Vec<_>, Vec<_>) = second.tables().into_iter().partition(|table| first.tables().contains(table));
    assert_eq!(reused, first.tables());
    assert_eq!(new.len(), 1);
    assert!(new[0].1 < first.state_bytes() / 10, "{new:?} against {reused:?}");
    assert_eq!(job.output().last().unwrap()["count"], 2);
}

#[test]
fn old_checkpoints_are_cleaned_up() {
    let job = Job::new(totals().source("follow = true"));
    job.feed([]);
    let mut process = job.spawn(&[]);
    for time in 0..40 {
        job.feed([at("a", time)]);
        process.wait_for("a checkpoint", || job.committed() > time as u64);
    }
    process.stop().succeeds();

    assert!(job.checkpoint().unwrap().id() > 40);
    assert_eq!(job.stored(".json").len(), 2);
    assert_eq!(job.stored(".wasm").len(), 1);
    assert_eq!(job.stored(".jsonl"), [], "published output is not kept");
    assert!(job.stored(".sst").len() < 20, "{:?}", job.stored(".sst"));
}

#[test]
fn checkpoints_elsewhere_are_all_that_a_job_needs() {
    let job = Job::new(totals().table("checkpoints", r#"url = "safe/place""#));
    job.feed(ones(0..3));
    job.run(&["--until-idle"]).succeeds();
    fs::remove_dir_all(job.path(".tidemill")).unwrap();

    job.feed(ones(3..5));
    job.run(&[]).succeeds().says("resuming");
    assert_eq!(column(&job.output(), "count"), counted_to(5));
}

#[test]
fn another_jobs_checkpoints_are_refused() {
    let pipeline = totals().table("checkpoints", r#"url = "store""#);
    let job = Job::new(&pipeline);
    job.feed(ones(0..3));
    job.run(&["--until-idle"]).succeeds();

    job.set_pipeline(pipeline.to_string().replace("\"test\"", "\"other\""));
    job.run(&[]).exits(1).says("belong to the job `test`");
    job.run(&["--fresh"]).exits(1).says("belong to the job `test`");
}

#[test]
fn a_job_resumes_after_its_folder_has_moved() {
    let (job, elsewhere) = (paused_job(), Job::empty());
    fs::rename(job.path(""), elsewhere.path("moved")).unwrap();
    elsewhere.run(&["moved/pipeline.toml"]).succeeds().says("resuming");
    assert_eq!(column(&elsewhere.rows("moved/out.jsonl"), "count"), counted_to(5));
}
