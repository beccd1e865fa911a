//! Writes to the host's log under the operator's name. Log lines are not undone when an item fails.

use std::fmt::Display;

use crate::host::{self, Level};

macro_rules! levels {
    ($($name:ident $level:ident,)*) => {$(
        #[doc = concat!("Logs at the level `", stringify!($name), "`.")]
        pub fn $name(message: impl Display) {
            host::log(Level::$level, &message.to_string());
        }
    )*};
}

levels! {
    trace Trace,
    debug Debug,
    info Info,
    warn Warn,
    error Error,
}
