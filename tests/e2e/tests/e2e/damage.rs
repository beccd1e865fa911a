//! Damage to a checkpoint, a savepoint or the job's folder is found and named, and never restored.

use std::fs;

use tidemill_e2e::*;

use crate::checkpoints::paused_job;
use crate::fixtures::*;

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

/// Runs the job three times: with a bit of the file flipped, with the file truncated, and with it deleted.
/// Then restores the file.
fn refuses_damage_to(job: &Job, file: &str, flags: &[&str], random: &mut fastrand::Rng) {
    let (sound, published) = (fs::read(job.path(file)).unwrap(), job.read("out.jsonl"));
    let mut damaged = Vec::new();
    if !sound.is_empty() {
        let mut flipped = sound.clone();
        flipped[random.usize(..sound.len())] ^= 1 << random.u8(..8);
        damaged = vec![Some(flipped), Some(sound[..random.usize(..sound.len())].to_vec())];
    }
    for bytes in damaged.into_iter().chain([None]) {
        bytes.map_or_else(|| fs::remove_file(job.path(file)).unwrap(), |bytes| job.write(file, bytes));
        job.run(flags).exits(1).says(file_name(file));
        assert_eq!(job.read("out.jsonl"), published);
    }
    job.write(file, sound);
}

#[test]
fn each_damaged_file_of_a_checkpoint_is_named_and_the_job_goes_on_once_it_is_back() {
    let (job, random) = (paused_job(), &mut seeded());
    let last = job.checkpoint().unwrap();
    refuses_damage_to(&job, &last.file, &[], random);
    for object in last.manifest["snapshot"]["files"].as_object().unwrap().values() {
        let file = format!(".tidemill/test/checkpoints/{}", object["path"].as_str().unwrap());
        refuses_damage_to(&job, &file, &[], random);
    }
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(5));
}

#[test]
fn each_damaged_file_of_a_savepoint_is_named_and_nothing_is_restored() {
    let (job, random, restore) = (paused_job(), &mut seeded(), ["--from-savepoint", "saved"]);
    job.tidemill(&["savepoint", "--to", "saved"]).succeeds();
    for (file, _) in job.files("saved") {
        refuses_damage_to(&job, &file, &restore, random);
    }
    job.run(&restore).succeeds().says("restored from");
    assert_eq!(column(&job.output(), "count"), counted_to(5));
}

#[test]
fn a_damaged_module_in_a_checkpoint_is_named_and_replaced() {
    let job = paused_job();
    let (module, _) = job.stored(".wasm").remove(0);
    job.write(&module, "not what was written");
    job.run(&["--until-idle"]).succeeds().says(file_name(&module));
    job.tidemill(&["state", "verify", "pipeline.toml"]).succeeds();
}

#[test]
fn state_is_not_forgotten_in_silence_when_every_manifest_is_lost() {
    let job = Job::new(totals().sink(r#"path = "-""#));
    job.feed(ones(0..3));
    job.run(&["--until-idle"]).succeeds();
    job.stored(".json").iter().for_each(|(file, _)| fs::remove_file(job.path(file)).unwrap());
    assert_eq!(job.run(&[]).exits(1).says("every manifest is missing").stdout, "");
    assert_eq!(column(&job.run(&["--fresh"]).succeeds().rows(), "count"), counted_to(3));
}

#[test]
fn an_empty_file_stands_in_for_the_manifest_before_the_last() {
    let job = paused_job();
    let (earlier, _) = job.stored(".json").remove(0);
    fs::remove_file(job.path(&earlier)).unwrap();
    job.run(&[]).exits(1).says(file_name(&earlier)).says("an empty file");
    job.write(&earlier, "");
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(5));
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let job = paused_job();
    job.tidemill(&["savepoint", "--to", "saved"]).succeeds();
    let runs: [(_, &[&str]); 2] =
        [("saved/savepoint.json".into(), &["--from-savepoint", "saved"]), (job.checkpoint().unwrap().file, &[])];
    for (file, flags) in runs {
        job.write(&file, job.read(&file).replacen(r#""format":2"#, r#""format":99"#, 1));
        job.run(flags).exits(1).says(file_name(&file)).says("format version 99");
    }
}

#[test]
fn a_job_whose_checkpoints_are_deleted_under_it_stops_before_it_publishes_more() {
    let job = Job::new(totals().source("follow = true"));
    job.feed(ones(0..3));
    let mut process = job.spawn(&[]);
    process.wait_for("the output", || job.output().len() == 3);
    // A savepoint waits for the last commit's clean-up, which could otherwise list the folder while it is moved.
    job.tidemill(&["savepoint", "--to", "saved"]).succeeds();
    fs::rename(job.path(".tidemill/test/checkpoints/task-0"), job.path("away")).unwrap();
    job.feed(ones(3..5));
    process.wait().exits(1).says("deleted while the job ran");
    assert_eq!(job.output().len(), 3);
}

#[test]
fn a_process_whose_folder_was_deleted_leaves_the_state_of_the_next_alone() {
    let pipeline = totals().source("follow = true").sink(r#"path = "-""#).table("checkpoints", r#"url = "store""#);
    let job = Job::new(pipeline.clone());
    job.feed(ones(0..3));
    job.run(&["--until-idle"]).succeeds();
    let mut old = job.spawn(&[]);
    old.wait_to_say("resuming");
    old.signal(Signal::SIGSTOP);
    fs::remove_dir_all(job.path(".tidemill")).unwrap();

    job.set_pipeline(pipeline.table("errors", r#"path = "other.jsonl""#));
    job.feed(ones(3..5));
    let mut new = job.spawn(&[]);
    let tables = || job.files(".tidemill/test/scratch").into_iter().filter(|(name, _)| name.contains("/state"));
    // After this checkpoint the new process writes no more tables, so any later write comes from the old one.
    new.wait_for("a checkpoint", || job.checkpoint_in("store").unwrap().read() == 5);
    let written = |(name, _): (String, u64)| job.path(&name).metadata().unwrap().modified().unwrap();
    let before: Vec<_> = tables().map(written).collect();
    old.signal(Signal::SIGCONT);
    old.wait().exits(1);
    assert_eq!(tables().map(written).collect::<Vec<_>>(), before);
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

/// Returns a stopped job with an SST file of some megabytes, and that file. The job's next record reads all of it.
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
fn a_damaged_table_whose_copy_is_still_on_the_local_disk_is_named_and_repaired() {
    let (job, table) = job_with_a_large_table();
    let sound = fs::read(job.path(&table)).unwrap();
    flip_a_bit(&job, &table);
    job.run(&["--until-idle"]).succeeds().says(file_name(&table)).says("replaced by its copy");
    assert_eq!(column(&job.output(), "read.0"), json!([3000]));
    assert!(fs::read(job.path(&table)).unwrap() == sound);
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
