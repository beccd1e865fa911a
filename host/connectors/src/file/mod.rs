//! Files on this machine.

mod bookmark;
mod follow;
mod listing;
mod paths;
mod rotation;
mod sink;
mod source;

pub(crate) use listing::GLOB;
pub use paths::{is_same_file, resolve};
pub use sink::FileSink;
pub(crate) use sink::{lock, sync_folder};
pub use source::FileSource;
