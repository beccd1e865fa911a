//! Runs an operator outside Wasm, against any implementation of [`Host`].
//!
//! This is for hosts, and an operator has no use for it. The [test harness](crate::testing) is one host. Tidemill is
//! another, for its built-in operators. There is no sandbox here, so nothing limits an operator's memory or time.

#[cfg_attr(target_family = "wasm", allow(dead_code))]
pub(crate) mod calls;
mod host;
mod trap;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod types;

use std::cell::RefCell;
use std::rc::Rc;

pub use host::{Host, Page, StateKind};
pub use trap::Trap;

use crate::Operator;
pub use crate::host::{Batch, Clock, Declaration, Direction, Entry, Fired, Item, Level, Single, Ttl};
use crate::runtime::{self, Running};

/// An operator's code, without its type. [`export!`](crate::export) defines one, as the constant `NATIVE_CODE`.
#[derive(Clone, Copy)]
pub struct Code(fn(&str) -> crate::Result<Box<dyn Running>>);

impl Code {
    /// The code of `O`.
    pub const fn of<O: Operator>() -> Self {
        Self(|config| Ok(Box::new(runtime::Instance::<O>::open(config)?)))
    }
}

/// An opened operator and its host. It stays on the thread that opened it.
///
/// The methods are the WIT's exports. A panic in the operator is returned as a [`Trap`], and so is an error that the
/// host gave to one of its calls. Drop the instance after a trap.
pub struct Instance {
    operator: Box<dyn Running>,
    host: Rc<RefCell<dyn Host>>,
}

impl Instance {
    /// Opens the operator with its config, which is JSON. Fails with the operator's refusal, or with a trap.
    pub fn open(code: Code, config: &str, host: Rc<RefCell<dyn Host>>) -> Result<Self, String> {
        let operator = trap::enter(&host, || code.0(config))?.map_err(|error| error.to_string())?;
        Ok(Self { operator, host })
    }

    /// Handles items until [`Host::next`] gives [`Item::End`].
    pub fn process(&mut self, batch: Batch) -> Result<(), Trap> {
        trap::enter(&self.host, || self.operator.process(batch))
    }

    /// Converts a stored value to the declared version, or gives `None` to drop it. Fails with the operator's refusal,
    /// or with a trap.
    pub fn migrate(&self, entry: Entry) -> Result<Option<Vec<u8>>, String> {
        trap::enter(&self.host, || self.operator.migrate(entry))?.map_err(|error| error.to_string())
    }
}
