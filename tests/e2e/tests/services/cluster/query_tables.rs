//! Shuffled queries keep Postgres tables exact while their hosts are killed again and again.

use super::*;

const TOTALS: &str = "SELECT g, n, count(*) AS records, sum(n) AS s FROM `in` GROUP BY g, n";
const WINDOWS: &str = "SELECT g, window_start, count(*) AS records, sum(n) AS s \
                       FROM TABLE(TUMBLE(TABLE `in`, DESCRIPTOR(ts), INTERVAL '0.2' SECOND)) \
                       GROUP BY g, window_start, window_end";
const WINDOW_MILLIS: i64 = 200;
/// `windows` has no key, so a row that is written twice shows.
const TABLES: &str = "CREATE TABLE totals (g text, n bigint, records bigint, s bigint, PRIMARY KEY (g, n)); \
                      CREATE TABLE windows (g text, window_start timestamptz, records bigint, s bigint)";
const KILLS: usize = 6;

fn scene_writing(database: &Database) -> Scene {
    let table = |name: &str| format!("postgres = {{ url = {:?}, table = {name:?} }}", database.url());
    let pipeline = Pipeline::query(TOTALS)
        .source(r#"time = { field = "ts", unit = "ms", max_delay = "0s" }"#)
        .table("operators.windowed", &format!("sql = {WINDOWS:?}"))
        .table("sinks.windows", &format!("inputs = [\"windowed\"]\n{}", table("windows")));
    let mut scene = Scene::of(3, pipeline).failing_over_after("2s");
    scene.change(|pipeline| pipeline.without("sinks.out", "kafka").sink(&table("totals")));
    scene
}

/// How many records of the input the table accounts for.
fn records_in(database: &Database, table: &str) -> i64 {
    database.value(&format!("SELECT coalesce(sum(records), 0) FROM {table}")).as_i64().unwrap()
}

/// Waits until the hosts share the tasks, and then until both tables have changed.
#[track_caller]
fn wait_for_writes(scene: &Scene, database: &Database, hosts: &mut [&mut Host]) {
    scene.shared_by(hosts);
    let before = ["totals", "windows"].map(|table| (table, records_in(database, table)));
    scene.status_when("both tables to change", hosts, |_, _| {
        before.iter().all(|&(table, records)| records_in(database, table) > records)
    });
}

/// The first `count` records of `Scene::feed`, as a table for Postgres to work out the answers from.
fn input(count: i64) -> String {
    format!("(SELECT 'g' || (ts % 7) AS g, ts, ts % 5 AS n FROM generate_series(0, {count} - 1) ts) fed")
}

#[track_caller]
fn assert_table(database: &Database, table: &str, query: &str) {
    let lines = |query: &str| sorted(database.rows(query)).join("\n");
    assert_same_bytes(&lines(&format!("SELECT * FROM {table}")), &lines(query), table);
}

#[test]
fn upserted_totals_and_appended_windows_are_exact_after_kills_at_random_moments() {
    let (database, mut random) = (Database::new(), seeded());
    database.execute(TABLES);
    let scene = scene_writing(&database);
    scene.feed(500);
    let mut hosts = [(); 2].map(|()| scene.host(&[]));
    scene.under_load(|| {
        for kill in 0..KILLS {
            // Half of the kills find the hosts writing. The others follow a restart, while the tasks are moving.
            if kill.is_multiple_of(2) {
                wait_for_writes(&scene, &database, &mut hosts.each_mut());
            }
            std::thread::sleep(Duration::from_millis(random.u64(..2500)));
            let host = &mut hosts[random.usize(..2)];
            assert!(host.process.is_running(), "a host ended by itself");
            host.process.signal(Signal::SIGKILL);
            wait_for("it to end", || !host.process.is_running());
            std::thread::sleep(Duration::from_millis(random.u64(..1500)));
            let killed = std::mem::replace(&mut host.process, host.job.spawn(CLUSTER));
            assert!(killed.wait().was_killed());
        }
        wait_for_writes(&scene, &database, &mut hosts.each_mut());
    });

    // Every partition ends in the middle of the same window, so exactly the windows before that one close.
    let fed = scene.fed.load(SeqCst);
    let closed = (fed / WINDOW_MILLIS + 1) * WINDOW_MILLIS;
    let all = closed + WINDOW_MILLIS / 2;
    scene.feed(all - fed);
    scene.status_when("all the output", &mut hosts.each_mut(), |_, _| {
        records_in(&database, "totals") >= all && records_in(&database, "windows") >= closed
    });
    drop(hosts.map(Host::stop));

    let figures = "count(*) AS records, sum(n) AS s";
    assert_table(&database, "totals", &format!("SELECT g, n, {figures} FROM {} GROUP BY 1, 2", input(all)));
    let start = format!("timestamptz 'epoch' + (ts - ts % {WINDOW_MILLIS}) * interval '1 ms' AS window_start");
    assert_table(&database, "windows", &format!("SELECT g, {start}, {figures} FROM {} GROUP BY 1, 2", input(closed)));
    assert_eq!(scene.bucket.list("checkpoints/dead-letters"), [""; 0]);
}
