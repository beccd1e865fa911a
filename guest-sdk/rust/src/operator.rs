//! The trait that an operator implements, and the macro that exports it.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Fired, Record, Result, Setup, Tombstone, bail};

/// A stream operator. It is given one item at a time.
///
/// If a handler returns an error or panics, the item's writes, timers and output are undone and it
/// becomes a dead letter. Fields of `self` are not state: the host runs several instances and may
/// deliver an item again, so keep only handles and settings there.
pub trait Operator: Sized + 'static {
    /// The pipeline file's `config`, or [`NoConfig`].
    type Config: DeserializeOwned;

    /// What a record's JSON is read as. A number or a boolean is also read from text.
    ///
    /// For a struct the host is told to send only its fields. [`Raw`](crate::Raw) takes the record
    /// as it is, and [`Selected`](crate::Selected) the fields that the config names.
    type Input: DeserializeOwned + 'static;

    /// Declares state, timers and outputs. Returning an error stops the pipeline from starting.
    fn open(config: Self::Config, setup: &mut Setup) -> Result<Self>;

    /// Handles a record.
    fn on_record(&mut self, record: Record<Self::Input>) -> Result<()>;

    /// Handles a timer. The default fails it, so that a forgotten handler is noticed.
    fn on_timer(&mut self, _fired: Fired) -> Result<()> {
        bail!("a timer fired, but the operator does not implement `on_timer`")
    }

    /// Handles a record that has no value. The default skips it.
    fn on_tombstone(&mut self, _tombstone: Tombstone) -> Result<()> {
        Ok(())
    }
}

/// The config of an operator that takes none.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoConfig {}

/// Makes an [`Operator`] the one that this crate's Wasm module runs.
#[macro_export]
macro_rules! export {
    ($operator:ty) => {
        #[cfg(target_family = "wasm")]
        const _: () = {
            type TidemillComponent = $crate::__private::Component<$operator>;
            $crate::__private::bindings::export_component!(
                TidemillComponent with_types_in $crate::__private::bindings
            );
        };

        /// The operator, for a host that links it natively.
        #[cfg(not(target_family = "wasm"))]
        #[allow(dead_code)]
        pub(crate) const NATIVE_CODE: $crate::native::Code = $crate::native::Code::of::<$operator>();
    };
}
