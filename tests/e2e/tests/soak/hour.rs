//! An hour of keys that never repeat. With a TTL, nothing that the job holds may grow.

use std::time::{Duration, Instant};

use crate::support::*;
use crate::usage::{MIB, descriptors, folder_bytes, memory};

const RECORDS_PER_SECOND: u64 = 10_000;

#[test]
fn memory_disk_descriptors_and_checkpoints_stay_flat() {
    let minutes = std::env::var("TIDEMILL_SOAK_MINUTES").map_or(60, |text| text.parse().expect("a number"));
    let counts = r#"module = "window.wasm"
        inputs = ["op"]
        key = []
        config = { kind = "tumbling", size = "1s", aggregates = { n = "count" } }"#;
    let pipeline = Pipeline::of("dedup").source(r#"path = "-""#).operator(r#"config = { within = "30s" }"#);
    let pipeline = pipeline.table("operators.counts", counts).sink(r#"inputs = ["counts"]"#);
    let job = Job::new(pipeline.table("checkpoints", r#"interval = "1s""#));
    let (mut process, began, random) = (job.spawn(&["--memory", "64MiB"]), Instant::now(), &mut seeded());
    let (seconds, mut samples) = (60 * minutes, Vec::new());
    for second in 0..seconds {
        let time = |number| 1000 * second + 1000 * number / RECORDS_PER_SECOND;
        let line = |number| format!("{{\"k\":\"{:032x}\",\"ts\":{}}}\n", random.u128(..), time(number));
        process.send(&(0..RECORDS_PER_SECOND).map(line).collect::<String>());
        std::thread::sleep(Duration::from_secs(second + 1).saturating_sub(began.elapsed()));
        let [scratch, checkpoints] =
            ["scratch", "checkpoints"].map(|folder| folder_bytes(&job, &format!(".tidemill/test/{folder}")) / MIB);
        samples.push([memory(&process, "VmRSS").unwrap() / MIB, scratch, checkpoints, descriptors(&process)]);
    }
    process.wait().succeeds();
    assert_eq!(column(&job.output(), "n"), json!(vec![RECORDS_PER_SECOND; seconds as usize]));

    let mut is_flat = true;
    for (index, what) in ["memory, MiB", "scratch, MiB", "checkpoints, MiB", "descriptors"].into_iter().enumerate() {
        let most = |sixth: &[[u64; 4]]| sixth.iter().map(|sample| sample[index]).max().unwrap();
        let sixths: Vec<_> = samples.chunks(samples.len() / 6).map(most).collect();
        println!("{what}, the most in each sixth of {minutes} minutes: {sixths:?}");
        is_flat &= 4 * sixths[4].max(sixths[5]) <= 5 * sixths[0].max(sixths[1]);
    }
    assert!(is_flat, "something has grown by over a quarter");
}
