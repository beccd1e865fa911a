//! The settings of a query in a pipeline file, and what `check` and `explain` say of it.

use super::*;
use crate::UNTIL_IDLE;

const FILE: &str = r#"path = "in.jsonl""#;
const HOURLY: &str = "SELECT window_start, count(*) AS n FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' HOUR)) \
                      GROUP BY window_start, window_end";

fn fed(pipeline: impl std::fmt::Display) -> Job {
    let job = Job::new(pipeline);
    job.feed([
        json!({"k": "a", "v": 1, "ts": "2024-03-01T23:30:00Z"}),
        json!({"k": "b", "v": 2, "ts": "2024-03-01T10:00:00Z"}),
        json!({"k": "a", "v": 3, "ts": "2024-03-01T23:10:00Z"}),
    ]);
    job
}

#[test]
fn settings_that_do_not_go_with_a_query_are_refused() {
    for (line, words) in [
        (r#"module = "x""#, "either a `module` or a query"),
        (r#"inputs = ["events"]"#, "FROM clause"),
        (r#"key = "k""#, "GROUP BY"),
        ("config = { a = 1 }", "no `config`"),
        (r#"order = "event-time""#, "leave `order` out"),
        (r#"sql_file = "q.sql""#, "either as `sql` or as `sql_file`"),
        (r#"zone = "Mars/Base""#, "a time zone such as"),
        (r#"state_tll = "1d""#, "`state_ttl`"),
    ] {
        fed(pipeline(FILE, "SELECT k FROM events").operator(line)).tidemill(&["check"]).exits(2).says(words).says(line);
    }
    let module = Pipeline::of("running-total").operator(r#"state_ttl = "1d""#);
    Job::new(module).tidemill(&["check"]).exits(2).says("it is for a `sql` query");
    let typed = pipeline(FILE, "SELECT k FROM events").table("sources.events", r#"schema = { v = "NUMBR" }"#);
    fed(typed).tidemill(&["check"]).exits(2).says("sources.events.schema.v").says("NUMBR");
}

#[test]
fn a_mistake_names_its_line_in_the_pipeline_file_or_the_sql_file() {
    let text =
        pipeline(FILE, "").to_string().replace(r#"sql = """#, "sql = \"\"\"\nSELECT k,\n  vv\nFROM events\"\"\"");
    let line = 1 + text.lines().position(|line| line == "  vv").unwrap();
    let job = fed(text);
    job.tidemill(&["check"]).exits(2).says(&format!("pipeline.toml, line {line}: operator `op`")).says("vv");

    job.set_pipeline(pipeline(FILE, "").without("operators.op", "sql").operator(r#"sql_file = "q.sql""#));
    job.tidemill(&["check"]).exits(2).says("q.sql").says("`sql_file` names");
    job.write("q.sql", "\u{feff}SELECT k,\r\n  vv\r\nFROM events");
    job.run(&[]).exits(2).says("q.sql, line 2");
    assert!(!job.path(".tidemill").exists());
    job.write("q.sql", "\u{feff}SELECT k,\r\n  v\r\nFROM events;\r\n");
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "v"), json!([1, 2, 3]));
}

#[test]
fn watch_runs_again_when_the_sql_file_changes() {
    let job = fed(pipeline(FILE, "").without("operators.op", "sql").operator(r#"sql_file = ".hidden/q.sql""#));
    job.write(".hidden/q.sql", "SELECT v AS old FROM events");
    let mut watch = job.spawn(&["--watch"]);
    watch.wait_to_say("waiting for a change");
    job.write(".hidden/q.sql", "SELECT v AS newer FROM events");
    wait_for("the new rows", || watch.stdout().contains(r#"{"newer":3}"#));
}

#[test]
fn a_variables_value_reaches_the_query_but_no_checkpoint_or_message() {
    let sql = "SELECT v FROM events WHERE k = SUBSTRING('${WANTED}', 1, 1)";
    let job = fed(pipeline(FILE, sql)).with_variable("WANTED", Some("b-hunter2"));
    job.run(&[]).succeeds();
    assert_eq!(job.output(), [json!({"v": 2})]);
    assert!(!job.stored(".wasm").is_empty());
    job.files(".tidemill").iter().for_each(|(file, _)| assert!(!job.read(file).contains("hunter2"), "{file}"));
    job.set_pipeline(pipeline(FILE, &sql.replace("SELECT v", "SELECT vv")));
    job.tidemill(&["check"]).exits(2).never_says("hunter2");
}

#[test]
fn a_window_needs_a_time_or_a_file_that_is_read_to_its_end_first() {
    let job = fed(pipeline(FILE, HOURLY));
    job.tidemill(&["check"]).exits(2).says(r#"`time = { field = "ts", max_delay = "all" }` under [sources.events]"#);
    job.set_pipeline(pipeline(FILE, HOURLY).table("sources.events", r#"time = { max_delay = "all" }"#));
    job.run(&[]).succeeds().says("0 late, 0 dead");
    assert_eq!(column(&job.output(), "n"), json!([1, 2]));

    let module = Pipeline::of("window").source(r#"time = { max_delay = "all" }"#);
    let module = module.operator(r#"config = { kind = "tumbling", size = "1h", aggregates = { n = "count" } }"#);
    Job::new(module).tidemill(&["check"]).exits(2).says("it has no `time`");
}

#[test]
fn the_zone_moves_calendar_windows() {
    let daily = pipeline(FILE, &HOURLY.replace("HOUR", "DAY")).operator(r#"zone = "+02:00""#);
    let job = fed(daily.table("sources.events", r#"time = { field = "ts", max_delay = "all" }"#));
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "window_start"), json!(["2024-02-29T22:00:00.000Z", "2024-03-01T22:00:00.000Z"]));
}

#[test]
fn a_query_reads_another_wherever_that_is_in_the_file_but_not_in_a_cycle() {
    let chain = pipeline(FILE, "SELECT w + 1 AS x FROM doubled");
    let chain = chain.table("operators.doubled", r#"sql = "SELECT v * 2 AS w FROM events""#);
    let log = "inputs = [\"doubled\"]\npath = \"log.jsonl\"\nformat = \"debezium-json\"";
    let job = fed(chain.clone().table("sinks.log", log));
    job.run(&[]).succeeds();
    assert_eq!(column(&job.output(), "x"), json!([3, 5, 7]));
    assert_eq!(column(&job.rows("log.jsonl"), "after.w"), json!([2, 4, 6]));

    job.set_pipeline(chain.clone().table("operators.doubled", r#"sql = "SELECT x AS w FROM op""#));
    job.tidemill(&["check"]).exits(2).says("`op`, `doubled` read each other's results in a cycle");
    job.set_pipeline(chain.operator(r#"sql = "SELECT * FROM doubled.late""#));
    job.tidemill(&["check"]).exits(2).says("is not a table");
    job.set_pipeline(pipeline(FILE, "SELECT * FROM 'in.jsonl'"));
    job.tidemill(&["check"]).exits(2).says("write `events`");
}

#[test]
fn a_query_and_a_module_read_each_other() {
    let module = "module = \"running-total.wasm\"\ninputs = [\"big\"]\nkey = \"k\"\nconfig = { field = \"v\" }";
    let mixed = following("SELECT total * 10 AS tens FROM totals").table("operators.totals", module);
    let mixed = mixed.table("operators.big", r#"sql = "SELECT k, v FROM events WHERE k = 'a'""#);
    let job = fed(&mixed);
    job.tidemill(&["check"]).exits(2).says("declare them under [operators.totals]");
    job.set_pipeline(mixed.table("operators.totals", r#"schema = { total = "BIGINT" }"#));
    job.run(UNTIL_IDLE).succeeds();
    assert_eq!(column(&job.output(), "tens"), json!([10, 40]));
}

#[test]
fn an_operator_may_not_have_the_name_of_a_querys_part() {
    let counts = following("SELECT k, count(*) AS n FROM events GROUP BY k");
    let job = fed(&counts);
    job.run(UNTIL_IDLE).succeeds();
    let operators = job.checkpoint().unwrap().manifest["snapshot"]["operators"].take();
    let part =
        operators.as_array().unwrap().iter().filter_map(|record| record["name"].as_str()).find(|name| *name != "op");
    let part = part.expect("the rows are keyed by a part of their own");
    job.set_pipeline(counts.table(&format!("operators.{part}"), r#"sql = "SELECT k FROM events""#));
    job.tidemill(&["check"]).exits(2).says(&format!("the query `op` has a part named `{part}`"));
}

#[test]
fn a_csv_sink_has_the_querys_columns_in_order() {
    let job = fed(pipeline(FILE, "SELECT v, NULLIF(k, 'a') AS b, k AS a FROM events").sink(r#"path = "out.csv""#));
    job.run(&[]).succeeds();
    assert_eq!(job.read("out.csv"), "v,b,a\n1,,a\n2,b,b\n3,,a\n");
}

#[test]
fn check_shows_columns_keys_and_unbounded_state_and_explain_the_plan() {
    let counts = following("SELECT k, count(*) AS n FROM events GROUP BY k");
    let job = fed(counts.clone().table("sources.events", r#"schema = { k = "STRING" }"#));
    let checked =
        job.tidemill(&["check"]).succeeds().says("table events:\n  k: STRING, declared\n  ts: TIMESTAMP\n  v: ");
    checked.says("updating, with the key `k`\n  k: STRING\n  n: BIGINT").says("state_ttl");
    assert!(job.tidemill(&["explain"]).succeeds().stdout.contains("events"));
    job.set_pipeline(counts.operator(r#"state_ttl = "30d""#));
    job.tidemill(&["check"]).succeeds().never_says("warning");
    assert!(!job.path(".tidemill").exists());
}
