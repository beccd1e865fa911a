//! One operator during a step: its workers, and the calls that its code makes on state, timers and outputs.

mod current;
mod cursor;
mod expectation;
mod fail_fast;
mod guest;
mod keyed_state;
mod node;
pub(crate) mod order;
mod outputs;
mod packed;
pub(crate) mod parallel;
mod records;
mod replies;
mod runs;
pub(crate) mod view;
mod worker;

pub use cursor::{Cursor, Item};
pub use expectation::{Expectation, Sighting};
pub use fail_fast::FailFast;
pub use guest::{Guest, Module, Packed, StoredEntry};
pub use keyed_state::Page;
pub use node::{Edge, Node, OperatorPlan, Port, StreamId};
pub use parallel::{Operator, Rejected};
pub use view::HeldRecord;
pub use worker::Worker;
