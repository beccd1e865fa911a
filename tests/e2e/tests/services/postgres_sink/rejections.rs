//! Rows that the table refuses.

use super::*;

#[test]
fn each_kind_of_constraint_costs_one_record() {
    let statements = "CREATE TABLE shops (id int PRIMARY KEY); INSERT INTO shops VALUES (1);
        CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL CHECK (n >= 0), code text UNIQUE, shop int REFERENCES shops,
            later int REFERENCES shops DEFERRABLE INITIALLY DEFERRED);
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF NEW.n = 13 THEN RAISE 'unlucky' USING ERRCODE = 'U1313'; END IF; RETURN NEW; END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION refuse()";
    let (database, job) = set_up(statements, direct().unhurried());
    let bad = [
        (json!({"id": 1, "n": -1}), "check constraint"),
        (json!({"id": 2, "n": null}), "not-null"),
        (json!({"id": null, "n": 0}), "not-null"),
        (json!({"id": 3, "n": 0, "code": "taken"}), "unique constraint"),
        (json!({"id": 4, "n": 0, "shop": 2}), "t_shop_fkey"),
        (json!({"id": 5, "n": 0, "later": 2}), "t_later_fkey"),
        (json!({"id": 6, "n": 13}), "unlucky"),
        (json!({"id": 7, "n": 0, "code": noise(&mut seeded(), 5000)}), "index row"),
    ];
    job.feed([json!({"id": 1, "n": 5, "code": "taken"})]);
    for (round, (record, _)) in bad.iter().enumerate() {
        job.feed((0..100).map(|n| json!({"id": 100 * (round + 1) + n, "n": 0})).chain([record.clone()]));
    }
    job.run(&[]).succeeds().says("8 dead");
    assert_eq!((count(&database), database.value("SELECT n FROM t WHERE id = 1")), (801, json!(5)));
    for (letter, (record, words)) in job.dead().iter().zip(&bad) {
        assert_eq!((&letter["record"], &letter["sink"]), (record, &json!("out")));
        assert_contains(&letter["error"], words);
    }
}

#[test]
fn the_work_to_find_bad_rows_is_in_proportion_to_the_input() {
    const ROWS: i64 = 3000;
    // A sequence is not rolled back, so it counts every row that is tried. The foreign key is checked after them all.
    let statements =
        "CREATE TABLE good (n bigint PRIMARY KEY); CREATE TABLE t (n bigint REFERENCES good, tries serial)";
    for gap in [1, 2, 17, 400] {
        let (database, job) = set_up(statements, direct().unhurried());
        database.execute(&format!("INSERT INTO good SELECT n FROM generate_series(0, {ROWS}) n WHERE n % {gap} > 0"));
        job.feed(numbers(0..ROWS));
        job.run(&[]).succeeds();
        let bad: Vec<_> = (0..ROWS).step_by(gap).collect();
        assert_eq!((count(&database), column(&job.dead(), "record.n")), (ROWS - bad.len() as i64, json!(bad)));
        let tries = database.value("SELECT last_value FROM t_tries_seq").as_i64().unwrap();
        assert!(tries < 7 * ROWS, "{tries} tries with a gap of {gap}");
    }
}

#[test]
fn with_the_policy_to_stop_nothing_is_lost_once_the_table_is_changed() {
    let statements = "CREATE TABLE t (n bigint CONSTRAINT small CHECK (n < 90))";
    let (database, job) = set_up(statements, direct().table("errors", r#"policy = "stop""#));
    job.feed(numbers(0..100));
    for _ in 0..2 {
        job.run(&[]).exits(1).says("small").says(r#"{"n":90}"#);
    }
    database.execute("ALTER TABLE t DROP CONSTRAINT small");
    job.run(&[]).succeeds();
    assert_numbers(&database, 100);
}

#[test]
fn a_broken_trigger_stops_the_job_and_makes_no_dead_letters() {
    let statements = "CREATE TABLE t (n bigint);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO notes VALUES (1); RETURN NEW; END $$;
        CREATE TRIGGER note BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION note()";
    let (database, job) = set_up(statements, direct());
    job.feed(numbers(0..10));
    job.run(&[]).exits(1).says(r#""notes" does not exist"#);
    database.execute("CREATE TABLE notes (n int)");
    job.run(&[]).succeeds();
    assert_numbers(&database, 10);
}

#[test]
fn dead_letters_can_go_to_a_table() {
    let (database, job) = set_up(NUMBERS, direct().dead_letters(&TABLE.replace("\"t\"", "\"dead\"")));
    job.write("in.jsonl", "{\"n\":0}\n{\"n\":\"\\u0000\"}\n{\"n\":\"\\ud800\"}\nnot \0 JSON\n");
    database.execute(&checks::printed_statement(job.tidemill(&["check"]).exits(2)));
    job.run(&[]).succeeds().says("3 dead");
    assert_numbers(&database, 1);
    assert_eq!(column(&database.rows("SELECT sink FROM dead ORDER BY 1"), "sink"), json!(["out", "out", null]));
}

#[test]
fn a_table_of_dead_letters_needs_no_column_for_replays() {
    let (database, job) = set_up(NUMBERS, direct().dead_letters(&TABLE.replace("\"t\"", "\"dead\"")));
    job.write("in.jsonl", "{\"n\":0}\nnot JSON\n");
    database.execute(&checks::printed_statement(job.tidemill(&["check"]).exits(2)));
    database.execute("ALTER TABLE dead DROP COLUMN replay");
    job.run(&[]).succeeds().says("1 dead");
    assert_eq!(column(&database.rows("SELECT record FROM dead"), "record"), json!(["not JSON"]));
}

#[test]
fn rejected_rows_are_replayed_once_the_table_takes_them() {
    let (database, job) = set_up("CREATE TABLE t (n bigint CONSTRAINT small CHECK (n < 90))", direct());
    job.feed(numbers(0..100));
    job.run(&[]).succeeds().says("10 dead");
    job.tidemill(&["dead-letters", "replay"]).succeeds().says("10 failed again");
    database.execute("ALTER TABLE t DROP CONSTRAINT small");
    for count in ["replayed 10", "replayed 0"] {
        job.tidemill(&["dead-letters", "replay"]).succeeds().says(count).never_says("failed");
    }
    assert_numbers(&database, 100);
}
