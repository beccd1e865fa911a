//! The errors that stop a job, classified by what the caller or user should do next.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The pipeline and its modules do not fit together. Fix the pipeline file.
    #[error("{0}")]
    Pipeline(String),
    /// Continuing would lose, repeat or misread data. The message says what to do.
    #[error("{0}")]
    Refused(String),
    /// A file or store failed. Fix it and run again; the job resumes from its last checkpoint.
    #[error("{place}: {cause}")]
    Io { place: String, cause: String },
    /// A service did not answer, but may recover. Retry.
    #[error("{place} is unavailable: {cause}. Check its address, and run again once it is up; nothing is lost")]
    Unavailable { place: String, cause: String },
    /// Stored data is corrupt or missing. Restore from another copy.
    #[error(
        "{place} is damaged: {cause}. Put back a copy of it, or start from a savepoint, or over, with `run --fresh`"
    )]
    Damaged { place: String, cause: String },
    /// Another process owns the job now. This process must stop.
    #[error("another process has taken this job over, so this one stops; nothing is lost")]
    Fenced,
    /// A sink's reader has gone, as with a closed pipe. Exit quietly.
    #[error("the output was closed")]
    SinkClosed,
}

impl Error {
    pub fn io(place: impl Display, cause: impl Display) -> Self {
        Self::Io { place: place.to_string(), cause: cause.to_string() }
    }

    pub fn unavailable(place: impl Display, cause: impl Display) -> Self {
        Self::Unavailable { place: place.to_string(), cause: cause.to_string() }
    }

    pub fn damaged(place: impl Display, cause: impl Display) -> Self {
        Self::Damaged { place: place.to_string(), cause: cause.to_string() }
    }
}

/// An object store's refusal of a request. Each variant holds the store's response, for messages.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    /// A retry of the same request may succeed.
    #[error("the store answered {0}")]
    Transient(String),
    /// The session token has expired. A retry cannot help, since a running process cannot get a new token from its
    /// environment.
    #[error("the store answered {0}")]
    Expired(String),
    /// The credentials, permissions, bucket or region are wrong.
    #[error("the store answered {0}")]
    Denied(String),
}

/// Converts an error to `Error::Io`, naming the file or store where it happened.
pub trait At<T> {
    fn at(self, place: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error> At<T> for Result<T, E> {
    fn at(self, place: impl Display) -> Result<T> {
        self.map_err(|cause| Error::io(place, cause))
    }
}

/// Lists names for a message: "`a`, `b`", or "none".
pub fn list_names<T: Display>(names: impl IntoIterator<Item = T>) -> String {
    let quoted: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    if quoted.is_empty() { "none".into() } else { quoted.join(", ") }
}

/// Returns at most `bytes_max` bytes of user data as text, to quote in a message.
pub fn excerpt(bytes: &[u8], bytes_max: usize) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(bytes_max)]);
    if bytes.len() > bytes_max { format!("{text}…") } else { text.into_owned() }
}
