//! A cluster that was killed under the first format must resume under every later release, and its savepoint restore.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;

/// The names in a folder, sorted.
fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = entries.collect();
    names.sort();
    names
}

fn upload(bucket: &Bucket, root: &Path, path: PathBuf) {
    match root.join(&path) {
        folder if folder.is_dir() => names(&folder).iter().for_each(|name| upload(bucket, root, path.join(name))),
        file => bucket.put(path.to_str().unwrap(), fs::read(file).unwrap()),
    }
}

/// Each file is one message, named by its partition and offset. The offsets start at 0.
fn fill(topic: &Topic, folder: &Path) {
    topic.send(names(folder).iter().map(|name| {
        let (partition, _) = name.split_once('-').unwrap();
        Message::of(fs::read(folder.join(name)).unwrap()).to(partition.parse().unwrap())
    }));
}

#[test]
fn a_cluster_of_format_1_goes_on_from_the_middle_of_a_publish_and_restores_a_savepoint_of_format_3() {
    let (fixtures, broker, store) = (repository().join("tests/fixtures"), Server::kafka(), Server::s3());
    let (fixture, brokers) = (fixtures.join("format-1-cluster"), broker.variable("KAFKA_BROKERS"));
    let bucket = Bucket::on(&store);
    upload(&bucket, &fixture.join("store"), PathBuf::new());
    for name in names(&fixture.join("topics")) {
        fill(&Topic::called(&name, &brokers, 2), &fixture.join("topics").join(&name));
    }
    let text = |file| fs::read_to_string(fixture.join(file)).unwrap();
    let job = bucket.job(text("pipeline.toml")).with_variable("KAFKA_BROKERS", Some(&brokers));
    job.write("probe.wasm", fs::read(fixture.join("probe.wasm")).unwrap());

    job.run(&[CLUSTER, UNTIL_IDLE].concat()).succeeds().never_says("upgraded");
    assert_eq!(sorted(bucket.rows("out")), sorted(parse_rows(&text("expected.jsonl"))));

    // The savepoint identifies its topic by an id, and the new topic has a different one.
    let saved = fixtures.join("format-3/saved");
    let restore = [CLUSTER, UNTIL_IDLE, &["--from-savepoint", saved.to_str().unwrap(), "--rewind"]].concat();
    let refusal = job.run(&restore).exits(1).says("made anew").stderr;
    let mirror = refusal.split('`').find(|quoted| quoted.starts_with("mirror_id")).unwrap();
    job.set_pipeline(text("pipeline.toml").replace("topic = ", &format!("{mirror}, topic = ")));
    job.run(&restore).succeeds().never_says("upgraded");
    let expected = sorted(parse_rows(&text("../format-3/state.jsonl")));
    assert!(!expected.is_empty());
    for target in ["pipeline.toml", saved.to_str().unwrap()] {
        assert_eq!(sorted(job.tidemill(&["state", "export", target]).succeeds().rows()), expected);
    }
}
