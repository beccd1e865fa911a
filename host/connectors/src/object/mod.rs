//! Object stores: where a URL leads, and objects as a source.

mod location;
mod reader;
mod source;

pub use location::Location;
pub use source::ObjectSource;
