//! Runs operators in the wasmtime sandbox. No other crate depends on wasmtime directly.

mod binding;
mod cache;
mod imports;
mod instance;
mod limits;
mod log;
mod packed;
mod sandbox;
mod secrets;
mod wasi;

pub use binding::Binding;
pub use limits::Limits;
pub use log::GuestLog;
pub use sandbox::{Interface, Sandbox};
pub use secrets::Secrets;

mod bindings {
    wasmtime::component::bindgen!({ path: "../../wit", world: "operator", imports: { default: trappable } });
}
