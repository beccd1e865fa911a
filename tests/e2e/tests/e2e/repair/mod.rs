//! The repair commands, on a job that is running and on one that is stopped.

mod erase;
mod replay;
