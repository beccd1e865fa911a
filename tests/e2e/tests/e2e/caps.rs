//! The caps under `[limits]`: a record that exceeds one becomes a dead letter, and each cap can be changed.

use tidemill_e2e::*;

use crate::fixtures::*;

/// Runs a record between two plain ones, with the default limits and with `setting`. Returns each run's dead letters.
fn without_and_with(setting: &str, record: &str) -> [Vec<Value>; 2] {
    ["", setting].map(|setting| {
        let job = Job::new(probe().table("limits", setting).operator(r#"limits = { time = "2m" }"#));
        job.write("in.jsonl", format!("{}\n{record}\n{}\n", at("a", 0), at("a", 2)));
        job.run(&[]).succeeds();
        assert_eq!(job.output().len() + job.dead().len(), 3, "{setting}");
        job.dead()
    })
}

fn padded(pad: &str) -> String {
    format!(r#"{{"k":"a","ts":1,"pad":{pad}}}"#)
}

fn text(bytes: usize) -> String {
    format!("\"{}\"", "x".repeat(bytes))
}

#[test]
fn what_is_past_a_usual_cap_names_the_setting_that_lets_it_through() {
    for (name, raised, record) in [
        ("record", r#""20MiB""#, padded(&text(17 << 20))),
        ("key", r#""40KiB""#, at(&"k".repeat(33 << 10), 1).to_string()),
        ("key", r#""40KiB""#, script("a", 1, json!([{"map_put": ["k".repeat(33 << 10), 1]}])).to_string()),
        ("value", r#""20MiB""#, script("a", 1, json!([{"emit": {"pad": 17 << 20, "to": "side"}}])).to_string()),
        ("nesting", "1024", padded(&("[".repeat(1000) + &"]".repeat(1000)))),
    ] {
        let [usual, raised] = without_and_with(&format!("{name} = {raised}"), &record);
        assert_contains(&usual[0]["error"], &format!("`{name}` under [limits]"));
        assert!(raised.is_empty(), "{name}: {}", raised[0]["error"]);
    }
}

#[test]
fn a_cap_can_be_lowered() {
    for (setting, record, words) in [
        (r#"record = "4KiB""#, padded(&text(5000)), "4.0 KiB"),
        (r#"key = "16B""#, at(&"k".repeat(17), 1).to_string(), "16 B"),
        (r#"value = "4KiB""#, script("a", 1, json!([{"put": "x".repeat(5000)}])).to_string(), "4.0 KiB"),
        ("nesting = 8", padded("[[[[[[[[]]]]]]]]"), "nests too deeply"),
    ] {
        let [usual, lowered] = without_and_with(setting, &record);
        assert!(usual.is_empty(), "{setting}");
        assert_contains(&lowered[0]["error"], words);
    }
}

#[test]
fn the_longest_key_outlasts_a_restart() {
    let (job, key) = (Job::new(totals().table("limits", r#"key = "63KiB""#)), "k".repeat(63 << 10));
    for time in 0..2 {
        job.feed([at(&key, time)]);
        job.run(&["--until-idle"]).succeeds();
    }
    assert_eq!(column(&job.output(), "count"), counted_to(2));
}

#[test]
fn a_cap_that_cannot_be_kept_and_a_module_past_its_own_are_mistakes() {
    for (setting, words) in [
        (r#"record = "1GiB""#, "to 128.0 MiB"),
        (r#"key = "64KiB""#, "to 63.0 KiB"),
        (r#"value = "1B""#, "from 4.0 KiB"),
        ("nesting = 100000", "to 1024"),
        (r#"module = "1KiB""#, "`module` under [limits]"),
    ] {
        Job::new(totals().table("limits", setting)).tidemill(&["check"]).exits(2).says(words);
    }
}
