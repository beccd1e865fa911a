//! Plans SQL queries, and runs their parts as operators.
//!
//! A query's text goes through `syntax`, and then through the `planner`, which makes a `plan`. `parts` cuts that into
//! the engine's operators. The stateful ones are in `operators`, and what they share is in `exec`. `value`, `functions`
//! and `expression` compute on single rows.

mod code;
mod exec;
mod expression;
pub mod functions;
mod mistake;
mod operators;
mod outcome;
mod parts;
mod plan;
mod planner;
mod query;
mod syntax;
pub mod table;
pub mod value;

pub use self::code::Settings;
pub use self::exec::result::{CHANGES_OUTPUT, UPSERTS_OUTPUT};
pub use self::mistake::{Mistake, Remedy};
pub use self::query::{Part, Query};
