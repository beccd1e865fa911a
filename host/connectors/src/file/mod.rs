//! Files on this machine.
//!
//! A source's files are known by their bytes, whatever their names. `tracker` decides which file is
//! which, at the start of a run and while following, and `tracked` reads one of them as a partition.

mod bookmark;
mod compare;
mod follow;
mod input;
mod listing;
mod paths;
mod position;
mod resume;
mod rotation;
mod sink;
mod source;
mod stamp;
mod survey;
mod tracked;
mod tracker;

pub(crate) use listing::{GLOB, is_writers_own};
pub use paths::{is_same_file, resolve};
pub use sink::FileSink;
pub(crate) use sink::{lock, sync_folder};
pub use source::FileSource;
