//! What the engine needs of an operator's code, whatever runs it. Mirrors `wit/operator.wit`.

use bytes::Bytes;
use tidemill_core::declaration::{Declared, Fault};

use super::cursor::Cursor;

/// An operator's code with its config applied.
pub trait Module: Send + Sync {
    /// The bytes that checkpoints keep, and compare to notice a new version.
    fn code(&self) -> Bytes;

    /// What every instance declares.
    fn declared(&self) -> &Declared;

    /// Starts and opens one more instance.
    fn instantiate(&self) -> Result<Box<dyn Guest>, Fault>;
}

/// One running instance. After it returns a `Fault`, it is discarded and never called again.
pub trait Guest: Send {
    /// Pulls items from `cursor` until `Item::End`, then returns the cursor.
    fn process(&mut self, batch: &Packed, cursor: Box<Cursor>) -> (Box<Cursor>, Result<(), Fault>);

    /// Converts a stored value to the declared version. Returns `None` to drop the value.
    fn migrate(&mut self, entry: StoredEntry<'_>) -> Result<Option<Vec<u8>>, Fault>;
}

/// Records laid end to end. Mirrors the WIT's `batch`.
#[derive(Clone, Debug, Default)]
pub struct Packed {
    pub data: Vec<u8>,
    pub key_ends: Vec<u32>,
    pub value_ends: Vec<u32>,
    pub times: Vec<i64>,
    pub watermarks: Vec<i64>,
    pub inputs: Vec<u16>,
}

impl Packed {
    pub fn clear(&mut self) {
        self.data.clear();
        self.key_ends.clear();
        self.value_ends.clear();
        self.times.clear();
        self.watermarks.clear();
        self.inputs.clear();
    }
}

#[derive(Clone, Copy, Debug)]
pub struct StoredEntry<'a> {
    pub state: &'a str,
    pub version: u32,
    pub key: &'a [u8],
    pub map_key: Option<&'a [u8]>,
    pub value: &'a [u8],
}
