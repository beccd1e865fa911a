//! Plans SQL queries, and runs their parts as operators.

pub mod functions;
mod mistake;
mod query;
pub mod table;
pub mod value;

pub use self::mistake::{Mistake, Remedy};
pub use self::query::{CHANGES_OUTPUT, Part, Query, Settings, UPSERTS_OUTPUT};
