//! CSV, text, compressed files and time formats, as input and as output.

use std::io::Write;

use tidemill_e2e::*;

use crate::fixtures::*;

const TABLE: &str = "k,ts,n\n01234,0,5\nZoë,1,7\n01234,2,1\n";

fn totals_of(file: &str, settings: &str, bytes: impl AsRef<[u8]>) -> (Job, Outcome) {
    let job = Job::new(totals().source(&format!("path = {file:?}\n{settings}")));
    job.write(file, bytes);
    let outcome = job.run(&[]);
    (job, outcome)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

#[test]
fn a_table_gives_one_result_however_it_was_saved() {
    let array = r#"[{"k":"01234","ts":0,"n":5},{"k":"Zoë","ts":1,"n":7},{"k":"01234","ts":2,"n":1}]"#;
    let utf16: Vec<_> =
        format!("\u{feff}{}", TABLE.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (file, settings, bytes) in [
        ("in.csv", "", TABLE.into()),
        ("IN.CSV", "", format!("\u{feff}{}", TABLE.replace(',', ";").replace('\n', "\r\n")).into()),
        ("in.csv", "", format!("Sales, March,\n,,\n{}", TABLE.replace(',', ", ")).into()),
        (
            "in.dat",
            "format = \"csv\"\nseparator = \"~\"\nheader_line = 2",
            format!("k~ts\n{}", TABLE.replace(',', "~")).into(),
        ),
        ("in.csv", "encoding = \"windows-1252\"", encoding_rs::WINDOWS_1252.encode(TABLE).0.into()),
        ("in.tsv", "encoding = \"utf-16\"", utf16),
        ("in.csv.gz", "", [gzip(&TABLE[..12]), gzip(&TABLE[12..])].concat()),
        ("in.csv.zst", "", zstd::encode_all(TABLE.as_bytes(), 1).unwrap()),
        ("in.json", "", array.into()),
        ("in.json.gz", "", gzip(&array.replace(',', ",\n  "))),
    ] {
        let (job, outcome) = totals_of(file, settings, bytes);
        outcome.succeeds().says("0 dead");
        assert_eq!(column(&job.output(), "key"), json!(["01234", "Zoë", "01234"]), "{file} {settings}");
        assert_eq!(column(&job.output(), "total"), json!([5, 7, 6]), "{file} {settings}");
    }
}

#[test]
fn cells_stay_text_and_some_mean_no_value() {
    let job = Job::new(
        totals()
            .source("path = \"in.csv\"\nnull = [\"NA\"]")
            .operator("key = \"user id\"")
            .table("sinks.copy", "inputs = [\"in\"]\npath = \"copy.jsonl\""),
    );
    job.write("in.csv", "user id,ts,n,a.b\n007,0,1,NA\n007,1,2,\n");
    job.run(&[]).succeeds();
    assert_eq!(job.rows("copy.jsonl")[0], json!({"user id": "007", "ts": "0", "n": "1", "a.b": null}));
    assert_eq!(column(&job.output(), "total"), json!([1, 3]));
}

#[test]
fn a_table_that_cannot_be_read_says_why() {
    totals_of("in.csv", "", "Key,ts,n\na,0,1\n").1.exits(1).says("`k` is missing").says("`Key`, `n`, `ts`");
    totals_of("in.csv", "", "k,ts,n\na,01/02/2024,1\n").1.exits(1).says("line 2").says("%d/%m/%Y");
    totals_of("in.csv", "", b"k,ts,n,caf\xe9\na,0,1,2\n").1.exits(1).says("in.csv").says("`encoding`");
    let packed = gzip(TABLE);
    totals_of("in.csv.gz", "", &packed[..packed.len() - 9]).1.exits(1).says("in.csv.gz").says("cut short");
}

#[test]
fn one_invalid_byte_is_one_dead_letter_that_names_the_setting() {
    let (job, outcome) = totals_of("in.csv", "", b"k,ts,n\na,0,1\nZo\xeb,1,1\na,2,1\n");
    outcome.succeeds();
    assert_eq!(column(&job.output(), "count"), counted_to(2));
    assert_eq!(column(&job.dead(), "origin.line"), json!([3]));
    assert_contains(&job.dead()[0]["error"], "`encoding`");
}

#[test]
fn a_table_resumes_under_its_header_even_when_compressed() {
    for (file, pack) in [("in.csv", (|text| text.into()) as fn(&str) -> Vec<u8>), ("in.csv.gz", gzip)] {
        let job = Job::new(totals().source(&format!("path = {file:?}")));
        let rows = |times: std::ops::Range<i64>| times.map(|time| format!("a;{time};1\n")).collect::<String>();
        job.write(file, pack(&format!("Title\nk;ts;n\n{}", rows(0..500))));
        job.run(&["--until-idle"]).succeeds();
        job.append(file, pack(&format!("{}oops\n", rows(500..600))));
        job.run(&[]).succeeds();
        assert_eq!(column(&job.output(), "count"), counted_to(600));
        assert_eq!(column(&job.dead(), "origin.line"), json!([603]));
    }
}

#[test]
fn a_web_servers_log_has_a_key_and_a_time() {
    let source = r#"path = "access.log"
        pattern = '^(?<k>\S+) \S+ \S+ \[(?<ts>[^\]]+)\] "[^"]*" \d+ (?<n>\d+)'"#;
    let job = Job::new(totals().source(source).table("sinks.copy", "inputs = [\"in\"]\npath = \"copy.jsonl\""));
    let line = r#"192.0.2.7 - - [14/Nov/2023:23:13:20 +0100] "GET / HTTP/1.1" 200 512"#;
    job.write("access.log", format!("{line}\r\ngarbage\n{line}\n"));
    job.run(&["--until-idle"]).succeeds();
    assert_eq!(column(&job.output(), "total"), json!([512, 1024]));
    assert_eq!(
        (&job.rows("copy.jsonl")[0]["line"], job.checkpoint().unwrap().watermark()),
        (&json!(line), 1_700_000_000_000)
    );
    assert_contains(&job.dead()[0]["error"], "`pattern`");
}

#[test]
fn a_delay_of_all_serves_a_file_in_any_order() {
    let pipeline = windows().source(r#"time = { field = "ts", unit = "ms", max_delay = "all" }"#);
    let job = Job::new(&pipeline);
    job.feed([1_700_000_000_000, 5, -3, 7].map(|time| at("a", time)));
    job.run(&[]).succeeds().says("0 late, 0 dead");
    assert_eq!(column(&job.output(), "n"), json!([1, 2, 1]));
    Job::new(pipeline.source("follow = true")).run(&[]).exits(2).says("this source has none");
}

#[test]
fn settings_of_another_format_are_mistakes() {
    for (line, cause) in [
        ("null = [\"NA\"]", "for CSV"),
        ("pattern = 'x'", "no named group"),
        ("encoding = \"ansi\"", "windows-1252"),
        ("path = \"ftp://host/a\"", "s3://"),
    ] {
        Job::new(totals().source(line)).tidemill(&["check"]).exits(2).says(line).says(cause);
    }
}

#[test]
fn a_csv_file_has_one_header_over_several_runs_and_keeps_text_as_text() {
    let job = Job::new(totals().sink("path = \"out.csv\""));
    job.feed([]);
    job.write("out.csv", "one,line\n");
    job.run(&[]).exits(1).says("already holds data");
    job.write("out.csv", "");
    for (time, key) in ["=1+1", "a,\"b\"", "-7"].into_iter().enumerate() {
        job.feed([at(key, time as i64)]);
        job.run(&["--until-idle"]).succeeds();
    }
    let expected = "key,count,total\n'=1+1,1,1\n\"a,\"\"b\"\"\",1,1\n-7,1,1\n";
    assert_eq!(job.read("out.csv"), expected);
    job.set_pipeline(totals().sink("path = \"out.csv\"\ncolumns = [\"total\"]"));
    job.run(&["--until-idle"]).exits(1).says("has the columns `key`, `count`, `total`");
    assert_eq!(job.read("out.csv"), expected);
    job.run(&["--fresh"]).succeeds();
    assert_eq!(job.read("out.csv"), "total\n1\n1\n1\n");
}

#[test]
fn a_record_that_a_sink_cannot_take_is_a_dead_letter_or_stops_the_job() {
    let pipeline = totals().sink("inputs = [\"in\"]\npath = \"out.csv\"");
    let records = [at("a", 0), json!({"k": "a", "ts": 1, "n": 1, "more": 2}), at("a", 2)];
    let job = Job::new(&pipeline);
    job.feed(records.clone());
    job.run(&[]).succeeds().says("2 out, 0 late, 1 dead");
    assert_eq!((&job.dead()[0]["sink"], &job.dead()[0]["record"]), (&json!("out"), &records[1]));

    job.set_pipeline(pipeline.table("errors", "policy = \"stop\""));
    job.run(&["--fresh"]).exits(1).says("sink `out` failed").says("line 2").says("`columns`");
    assert_eq!((job.read("out.csv").as_str(), job.committed()), ("k,n,ts\na,1,0\n", 1));
}

#[test]
fn a_folder_gets_whole_parts_exactly_once_through_kills() {
    for format in ["jsonl", "csv"] {
        let job = Job::new(
            totals()
                .source("follow = true")
                .sink(&format!("path = \"out/\"\nformat = {format:?}"))
                .table("errors", "path = \"dead/\""),
        );
        let mut random = seeded();
        for round in 0..6 {
            job.feed(ones(round * 2000..(round + 1) * 2000));
            let mut process = job.spawn(&[]);
            process.wait_for("a part", || job.committed() > round as u64 * 2000);
            std::thread::sleep(std::time::Duration::from_micros(random.u64(..3000)));
            process.kill();
        }
        job.append("in.jsonl", "oops\n");
        job.run(&["--until-idle"]).succeeds();
        let parts: Vec<_> =
            job.files("out").into_iter().map(|(name, _)| name).filter(|name| !name.starts_with("out/.")).collect();
        assert!(parts.len() >= 6 && parts.iter().all(|name| name.ends_with(format)), "{parts:?}");
        let counts = parts.iter().flat_map(|part| match format {
            "jsonl" => column(&job.rows(part), "count").as_array().unwrap().clone(),
            _ => csv::Reader::from_path(job.path(part))
                .unwrap()
                .deserialize()
                .map(|row| row.map(|(_, count, _): (String, i64, i64)| json!(count)).unwrap())
                .collect(),
        });
        assert!(counts.collect::<Value>() == counted_to(12_000));
        assert_eq!(column(&job.rows(&job.files("dead")[0].0), "record"), json!(["oops"]));
    }
}

#[test]
fn parts_may_be_taken_away_but_a_new_job_adds_to_none() {
    let job = Job::new(totals().sink("path = \"out/\""));
    job.feed(ones(0..2));
    job.run(&["--until-idle"]).succeeds();
    std::fs::remove_dir_all(job.path("out")).unwrap();
    job.feed(ones(2..3));
    job.run(&["--until-idle"]).succeeds();
    assert_eq!(column(&job.rows(&job.files("out")[0].0), "count"), json!([3]));

    std::fs::remove_dir_all(job.path(".tidemill")).unwrap();
    job.write("out/notes.txt", "mine");
    job.run(&[]).exits(1).says("already holds data");
    job.run(&["--fresh"]).succeeds();
    assert_eq!((job.files("out").len(), job.read("out/notes.txt").as_str()), (2, "mine"));
}

#[test]
fn dead_letters_can_be_a_table() {
    let job = Job::new(totals().table("errors", "path = \"dead.csv\""));
    job.write("in.jsonl", format!("{}\n=oops\n", at("a", 0)));
    job.run(&[]).succeeds();
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv::Reader::from_path(job.path("dead.csv")).unwrap().deserialize().map(Result::unwrap).collect();
    assert_eq!((rows.len(), &*rows[0]["source"], &*rows[0]["record"]), (1, "in", "'=oops"));
}
