//! End-to-end tests, a module for each area. They need the binary and the operators: `make test`.
//!
//! `TIDEMILL` names another binary to test, and `TIDEMILL_SEED` gives other random input and kills.

mod bad_records;
mod builtins;
mod c;
mod caps;
mod checkpoints;
mod conformance;
mod crashes;
mod damage;
mod deploying;
mod examples;
mod file_identity;
mod file_shapes;
mod files;
mod folders;
mod formats;
mod guides;
mod idleness;
mod js;
mod keys;
mod limits;
mod live;
mod mistakes;
mod observing;
mod privacy;
mod python;
mod ready_operators;
mod repair;
mod reports;
mod resuming;
mod rotation;
mod rotation_edges;
mod runs;
mod sandbox;
mod setup;
mod sql;
mod time;
mod time_formats;
mod timers;
mod tooling;
mod ttl;
mod upgrade;
mod webhook;

use tidemill_e2e::fixtures;

const UNTIL_IDLE: &[&str] = &["--until-idle"];
