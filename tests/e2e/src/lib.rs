//! A kit for tests that use the `tidemill` binary as a person would: files in, files and messages out.
//!
//! ```no_run
//! use tidemill_e2e::{Job, Pipeline, column, json};
//!
//! let job = Job::new(Pipeline::of("running-total").operator(r#"config = { field = "n" }"#));
//! job.feed([json!({"k": "a", "ts": 1, "n": 2}), json!({"k": "a", "ts": 2, "n": 3})]);
//! job.run(&[]).succeeds().says("2 in, 2 out");
//! assert_eq!(column(&job.output(), "total"), json!([2, 5]));
//! ```

mod built;
pub mod fixtures;
mod job;
mod pipeline;
mod process;
mod rows;

pub use built::{binary, operator, repository};
pub use job::{Checkpoint, Job};
pub use nix::sys::signal::Signal;
pub use pipeline::Pipeline;
pub use process::{Outcome, Process, wait_for};
pub use rows::{assert_contains, assert_same_bytes, column, lines, parse_rows};
pub use serde_json::{Value, json};

/// Random numbers from `$TIDEMILL_SEED`, or from a fixed seed. A failed test shows which.
pub fn seeded() -> fastrand::Rng {
    let seed = std::env::var("TIDEMILL_SEED").map_or(1, |seed| seed.parse().expect("TIDEMILL_SEED is a number"));
    println!("TIDEMILL_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}
