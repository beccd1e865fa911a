//! A point between two records of a partition. The engine stores positions, but only their connector interprets them.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::{Error, Result};

/// A connector's own data, as JSON with a version.
///
/// Each connector versions its own positions, and must keep reading every released version. Version 1 is the same for
/// all connectors: `{"offset": u64, "line": u64, "fingerprint": u32}`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Position {
    version: u32,
    data: Arc<RawValue>,
    #[serde(skip)]
    progress: u64,
}

impl Position {
    /// `progress` is the amount of input before this position, in the same unit as the partition's lag.
    pub fn new(version: u32, data: &impl Serialize, progress: u64) -> Self {
        let data = serde_json::value::to_raw_value(data).expect("a position is plain data");
        Self { version, data: data.into(), progress }
    }

    pub fn version(&self) -> u32 {
        self.version
    }

    /// The amount of input before this position. It serves only to show lag and is not stored, so it is 0 in a position
    /// restored from a checkpoint.
    pub fn progress(&self) -> u64 {
        self.progress
    }

    /// Decodes the connector's data. Fails if its version is above `newest`, or if it is not a `T`.
    pub fn read<T: DeserializeOwned>(&self, newest: u32, partition: &str) -> Result<T> {
        if self.version > newest {
            return Err(Error::Refused(format!(
                "the position in {partition} has version {}, and this release reads up to version {newest}; use the \
                 release that wrote it, or a later one",
                self.version
            )));
        }
        serde_json::from_str(self.data.get()).map_err(|_| {
            Error::Refused(format!(
                "the position in {partition} belongs to another kind of source; put the source back as it was, or give \
                 it a new name"
            ))
        })
    }
}

impl PartialEq for Position {
    fn eq(&self, other: &Self) -> bool {
        self.version == other.version && self.data.get() == other.data.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connector_gets_back_what_it_stored_but_never_a_later_version() {
        let stored = serde_json::to_string(&Position::new(3, &("0/16B3748", 7), 7)).unwrap();
        let position: Position = serde_json::from_str(&stored).unwrap();
        assert_eq!(position.read::<(String, u8)>(3, "slot").unwrap(), ("0/16B3748".into(), 7));
        let error = position.read::<(String, u8)>(2, "slot").unwrap_err().to_string();
        assert!(error.contains("slot has version 3"), "{error}");
    }
}
