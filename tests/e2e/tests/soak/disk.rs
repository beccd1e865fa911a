//! The disk fills under the state, the checkpoints or the output. The job says so, and later goes on.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::path::Path;

use tempfile::TempDir;

use crate::load::{Load, assert_as_if_unbroken, pause, pipeline};
use crate::support::*;

const FILLS: usize = 8;

/// Takes all but `room` bytes of the disk.
fn fill(ballast: &Path, room: u64) {
    let mut file = File::create(ballast).unwrap();
    let outcome = io::copy(&mut io::repeat(0).take(1 << 30), &mut file);
    assert_eq!(outcome.expect_err("SMALL_DISK is to be small").kind(), io::ErrorKind::StorageFull);
    file.set_len(file.metadata().unwrap().len().saturating_sub(room)).unwrap();
}

#[test]
fn a_full_disk_stops_the_job_and_loses_nothing() {
    let (disk, random) = (std::env::var("SMALL_DISK").expect("`make soak` mounts one"), &mut seeded());
    for place in [".tidemill", "store", "out.jsonl"] {
        let (job, small, mut load) = (Job::new(pipeline(1)), TempDir::new_in(&disk).unwrap(), Load::default());
        let (moved, ballast) = (small.path().join(place), small.path().join("ballast"));
        if place.ends_with(".jsonl") { File::create(&moved).map(drop) } else { fs::create_dir(&moved) }.unwrap();
        symlink(moved, job.path(place)).unwrap();
        load.feed(&job, 20_000, random);
        for _ in 0..FILLS {
            job.run(UNTIL_IDLE).succeeds();
            let mut process = job.spawn(&[]);
            process.wait_to_say("resuming");
            fill(&ballast, random.u64(..4 << 20));
            wait_for("the job to stop", || {
                load.feed(&job, 300, random);
                pause(40, random);
                !process.is_running()
            });
            process.wait().exits(1).says("space");
            fs::remove_file(&ballast).unwrap();
        }
        assert_as_if_unbroken(&job, 1);
        println!("the disk with {place} filled {FILLS} times, in {} records", load.records);
    }
}
