//! Why a job cannot start or go on, sorted by what has to happen next.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The pipeline and its modules do not fit together. Fix the pipeline file.
    #[error("{0}")]
    Pipeline(String),
    /// Going on would lose, repeat or misread data. The message gives the way out.
    #[error("{0}")]
    Refused(String),
    /// A file or store failed. Mend it and run again; the job resumes from its last checkpoint.
    #[error("{place}: {cause}")]
    Io { place: String, cause: String },
    /// A service did not answer, and may yet. Try again.
    #[error("{place} is unavailable: {cause}. Check its address, and run again once it is up; nothing is lost")]
    Unavailable { place: String, cause: String },
    /// Stored bytes are not those that were written. Restore from elsewhere.
    #[error(
        "{place} is damaged: {cause}. Put back a copy of it, or start from a savepoint, or over, with `run --fresh`"
    )]
    Damaged { place: String, cause: String },
    /// Another process owns the job now. Stand down.
    #[error("another process has taken this job over, so this one stops; nothing is lost")]
    Fenced,
    /// Nothing reads a sink any more. End quietly.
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

/// An object store's answer that it will not do what was asked. Each holds that answer, for messages.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    /// The same request may yet succeed.
    #[error("the store answered {0}")]
    Transient(String),
    /// The session token has run out. The environment of a running process cannot be given a new one.
    #[error("the store answered {0}")]
    Expired(String),
    /// The keys, their rights, the bucket or its region are wrong.
    #[error("the store answered {0}")]
    Denied(String),
}

/// Names the place where a file or store operation failed.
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

/// The start of some user's bytes, short enough to quote in a message.
pub fn excerpt(bytes: &[u8], bytes_max: usize) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(bytes_max)]);
    if bytes.len() > bytes_max { format!("{text}…") } else { text.into_owned() }
}
