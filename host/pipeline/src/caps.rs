//! The `[limits]` table: how large a record, key, value or module may be, and how many records may fail in a row.

use std::fmt::Display;

use tidemill_core::Result;
use tidemill_core::limits::{Caps, size};

use crate::Pipeline;
use crate::values::Size;

/// The default limit on a module's size: several times that of a module that embeds a whole interpreter. There is a
/// limit because checkpoints hold a copy of each module.
pub const MODULE_BYTES_USUAL: usize = 256 << 20;

impl Pipeline {
    pub fn caps(&self) -> Result<Caps> {
        let table = &self.file.limits;
        let usual = Caps::USUAL;
        let bytes = |given: Option<Size>, usual| given.map_or(usual, |size| size.0);
        let record_bytes = bytes(table.record, usual.record_bytes);
        let caps = Caps {
            record_bytes,
            key_bytes: bytes(table.key, usual.key_bytes),
            value_bytes: bytes(table.value, usual.value_bytes.max(record_bytes)),
            nesting: table.nesting.unwrap_or(usual.nesting),
            failures: table.failures.unwrap_or(usual.failures),
        };
        self.check_cap("record", caps, |caps| size(caps.record_bytes))?;
        self.check_cap("key", caps, |caps| size(caps.key_bytes))?;
        self.check_cap("value", caps, |caps| size(caps.value_bytes))?;
        self.check_cap("failures", caps, |caps| caps.failures)?;
        self.check_cap("nesting", caps, |caps| caps.nesting).map(|()| caps)
    }

    fn check_cap<T: Display + PartialOrd>(&self, name: &str, caps: Caps, read: fn(Caps) -> T) -> Result<()> {
        let [least, given, greatest] = [Caps::LEAST, caps, Caps::GREATEST].map(read);
        if least <= given && given <= greatest {
            return Ok(());
        }
        Err(self.document.mistake_by_key(&format!("limits.{name}: it is {given}; give from {least} to {greatest}")))
    }

    pub fn module_bytes_max(&self) -> usize {
        self.file.limits.module.map_or(MODULE_BYTES_USUAL, |size| size.0)
    }
}
