//! Files on this machine.
//!
//! A source's files are known by their bytes, whatever their names. `tracker` decides which file is
//! which, at the start of a run and while following, and `tracked` reads one of them as a partition.

mod bookmark;
mod compare;
mod follow;
mod input;
mod listing;
mod position;
mod resume;
mod rotation;
mod settings;
mod sink;
mod source;
mod stamp;
mod survey;
mod tracked;
mod tracker;

pub(crate) use listing::{GLOB, is_writers_own};
pub use settings::FilePath;
pub use sink::FileSink;
pub use source::FileSource;
