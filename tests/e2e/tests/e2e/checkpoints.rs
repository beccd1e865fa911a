//! What checkpoints keep on disk, and what happens when that is damaged or moved.

use std::fs;

use tidemill_e2e::*;

use crate::fixtures::*;

fn paused_job() -> Job {
    let job = Job::new(totals());
    job.feed(ones(0..3));
    job.run(&["--until-idle"]).succeeds();
    job.feed(ones(3..5));
    job
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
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
fn a_damaged_file_is_named_and_the_job_goes_on_once_it_is_back() {
    let job = paused_job();
    let published = job.read("out.jsonl");
    let table = job.checkpoint().unwrap().tables().remove(0).0;
    let sound = fs::read(job.path(&table)).unwrap();
    let mut flipped = sound.clone();
    flipped[20] ^= 1;

    job.write(&table, flipped);
    job.run(&[]).exits(1).says(file_name(&table)).says("checksum");
    job.write(&table, &sound[..100]);
    job.run(&[]).exits(1).says(file_name(&table)).says("100 bytes");
    fs::remove_file(job.path(&table)).unwrap();
    job.run(&[]).exits(1).says(file_name(&table)).says("missing");
    assert_eq!(job.read("out.jsonl"), published);

    job.write(&table, sound);
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(5));
}

#[test]
fn an_edited_manifest_is_named_and_fresh_gets_past_it() {
    let job = paused_job();
    let manifest = job.checkpoint().unwrap().file;
    job.write(&manifest, job.read(&manifest).replace("\"read\":3", "\"read\":4"));
    job.run(&[]).exits(1).says(file_name(&manifest)).says("damaged");

    job.run(&["--fresh"]).succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(5));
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

/// A stopped job with a table of some megabytes, and that table. Its next record reads all of it.
fn job_with_a_large_table() -> (Job, String) {
    let (job, mut random) = (Job::new(probe().table("checkpoints", r#"interval = "1h""#)), fastrand::Rng::with_seed(1));
    job.feed((0..3000).map(|time| script("a", time, json!([{"append": noise(&mut random, 1000)}, "quiet"]))));
    job.run(&["--until-idle"]).succeeds();
    job.feed([script("a", 3000, json!([{"list_read": {"count": true}}]))]);
    let (table, _) = job.checkpoint().unwrap().tables().into_iter().max_by_key(|(_, bytes)| *bytes).unwrap();
    (job, table)
}

fn flip_a_bit(job: &Job, file: &str) {
    let mut bytes = fs::read(job.path(file)).unwrap();
    bytes[1 << 20] ^= 1;
    fs::write(job.path(file), bytes).unwrap();
}

#[test]
fn a_large_table_that_is_still_on_the_local_disk_is_not_downloaded() {
    let (job, table) = job_with_a_large_table();
    let sound = fs::read(job.path(&table)).unwrap();
    job.write(&table, &sound[..100]);
    job.run(&[]).exits(1).says(file_name(&table)).says("100 bytes");

    // A download would find this.
    job.write(&table, sound);
    flip_a_bit(&job, &table);
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "read.0"), json!([3000]));
}

#[test]
fn a_local_table_that_has_gone_bad_is_downloaded_by_the_next_run() {
    let (job, _) = job_with_a_large_table();
    let kept = job.files(".tidemill/test/scratch/kept");
    assert_eq!(kept.len(), 1);
    flip_a_bit(&job, &kept[0].0);
    job.run(&[]).exits(1).says("checksum");
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "read.0"), json!([3000]));
}
