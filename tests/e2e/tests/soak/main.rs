//! Long runs of the binary under real faults, which print their figures. `make soak` runs them, on Linux.

mod disk;
mod hour;
mod kills;
mod load;
mod pressure;
mod servers;
#[path = "../services/support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the tests with services use the rest")]
mod support;
mod usage;
