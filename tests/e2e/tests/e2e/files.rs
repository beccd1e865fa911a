//! Input as people save it, and sources of many files.

use std::path::Path;

use tidemill_e2e::*;

use crate::fixtures::*;

#[test]
fn marks_line_ends_and_blank_lines_change_no_result() {
    let plain = lines(ones(0..3));
    for text in [
        format!("\u{feff}{plain}"),
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\n\n \t\r\n"),
        plain.replace('{', "\u{feff}  { ").replace('\n', " \t\n"),
        plain.trim_end().into(),
    ] {
        let job = Job::new(totals().table("sinks.copy", "inputs = [\"in\"]\npath = \"copy.jsonl\""));
        job.write("in.jsonl", &text);
        job.run(&[]).succeeds().says("0 dead");
        assert_eq!(column(&job.output(), "total"), counted_to(3), "{text:?}");
        assert_eq!(job.rows("copy.jsonl"), parse_rows(&plain), "{text:?}");
    }
}

#[test]
fn line_numbers_count_blank_lines_and_carry_over_a_resume() {
    let job = Job::new(totals());
    job.write("in.jsonl", format!("\r\n{}\r\n\r\n", at("a", 0)));
    job.run(&["--until-idle"]).succeeds();
    job.append("in.jsonl", "\r\noops\r\n");
    job.run(&[]).succeeds();
    assert_eq!(column(&job.dead(), "origin.line"), json!([5]));
}

#[test]
fn an_empty_file_is_an_empty_stream() {
    let job = Job::new(totals());
    job.feed([]);
    job.run(&[]).succeeds().says("0 in, 0 out");
}

#[test]
fn a_file_in_another_encoding_is_refused_with_the_way_out() {
    let job = Job::new(totals());
    let text = format!("\u{feff}{}", lines(ones(0..3)));
    job.write("in.jsonl", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    job.run(&[]).exits(1).says("save the input as UTF-8");
}

#[test]
fn a_pipeline_file_may_be_saved_as_on_windows() {
    let job = Job::new(totals());
    job.write("pipeline.toml", format!("\u{feff}{}", totals()).replace('\n', "\r\n"));
    job.feed(ones(0..3));
    job.run(&[]).succeeds().says("3 in, 3 out");
}

#[test]
fn paths_start_at_the_pipeline_file_and_may_hold_odd_characters() {
    let folder = "my [jobs] #1 é%20*";
    for source in ["día [1] 100%.jsonl", "d*.jsonl"] {
        let job = Job::empty();
        let pipeline = totals().source(&format!("path = \"{source}\"")).sink(r#"path = "new dir/résumé?.jsonl""#);
        job.write(&format!("{folder}/pipeline.toml"), pipeline.without("errors", "path").to_string());
        job.install("running-total", &format!("{folder}/running-total.wasm"));
        for time in 0..2 {
            job.feed_to(&format!("{folder}/día [1] 100%.jsonl"), [at("a", time)]);
            job.run(&[&format!("{folder}/pipeline.toml"), "--until-idle"]).succeeds();
        }
        assert_eq!(column(&job.rows(&format!("{folder}/new dir/résumé?.jsonl")), "count"), counted_to(2));
    }
}

#[test]
fn a_line_past_the_limit_is_one_short_dead_letter() {
    let job = Job::new(totals());
    job.feed([at("a", 0), json!({"k": "a", "ts": 1, "n": 1, "pad": "x".repeat(17 << 20)}), at("a", 2)]);
    job.run(&["--memory", "16MiB"]).succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(2));
    assert_eq!(column(&job.dead(), "origin.line"), json!([2]));
    assert_contains(&job.dead()[0]["error"], "the limit is 16.0 MiB");
    assert!(job.read("dead.jsonl").len() < 4096);
}

#[test]
fn three_thousand_files_are_merged_by_time_with_few_descriptors() {
    const FILES: i64 = 3000;
    let job = Job::new(probe().source(r#"path = "parts/*.jsonl""#));
    for file in 0..FILES {
        job.feed_to(&format!("parts/{file}.jsonl"), [at("a", file), at("a", FILES + file)]);
    }
    let mut shell = job.program(Path::new("sh"));
    shell.args(["-c", r#"ulimit -n 64 && exec "$0" run --workers 2 --memory 16MiB"#]).arg(binary());
    Process::spawn(shell).wait().succeeds().says("0 late, 0 dead");
    assert!(column(&job.output(), "time") == (0..2 * FILES).collect::<Value>());
}

#[test]
fn a_glob_skips_hidden_files_and_finds_new_ones_on_the_next_run() {
    let job = Job::new(totals().source(r#"path = "parts/*.jsonl""#));
    job.feed_to("parts/b.jsonl", ones(0..2));
    job.feed_to("parts/.upload.jsonl", ones(0..9));
    job.run(&["--until-idle"]).succeeds();

    job.feed_to("parts/a.jsonl", ones(2..3));
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(3));
}
