//! Objects in an object store as a source. To write objects, use the `folder` connector.

mod reader;
mod settings;
mod source;

pub use settings::ObjectUrl;
pub use source::ObjectSource;
