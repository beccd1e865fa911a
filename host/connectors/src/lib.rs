//! Sources and sinks: files, object stores, Kafka, and standard input and output; and their formats.

mod file;
mod folder;
pub mod format;

pub mod kafka;
mod object;
mod stdio;

pub use file::{FileSink, FileSource, is_same_file, resolve};
pub use folder::FolderSink;
pub use object::{Location, ObjectSource};
pub use stdio::{StdinSource, StdoutSink, print_failure};
