//! Cuts a plan into parts, each of which is one of the engine's operators.
//!
//! Each scan and each stateful operator is a part, together with the stateless steps after it. A last part with the
//! query's own name writes the result, so that the others keep their names when the query is edited.

mod build;
pub mod describe;
mod guest;
mod lower;
mod names;
mod prune;

use tidemill_core::declaration::Declared;

pub use self::guest::{PartGuest, PartModule};
pub use self::lower::{Options, lower};

use self::describe::Description;

pub struct PlannedPart {
    pub name: String,
    pub inputs: Vec<PartInput>,
    pub is_keyed: bool,
    pub declared: Declared,
    /// Each worker runs a copy of this.
    pub guest: PartGuest,
    pub description: Description,
    /// Tells the part from others with the same name, wherever it is in the query.
    fingerprint: String,
}

pub enum PartInput {
    Stream(String),
    /// An index into the query's parts.
    Part(usize),
}

impl PartInput {
    pub fn stream<'a>(&'a self, parts: &'a [PlannedPart]) -> &'a str {
        match self {
            Self::Stream(stream) => stream,
            Self::Part(index) => &parts[*index].name,
        }
    }
}
