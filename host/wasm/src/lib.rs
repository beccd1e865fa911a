//! Runs operators in the wasmtime sandbox. The only crate that names it.

mod cache;
mod imports;
mod instance;
mod limits;
mod log;
mod packed;
mod sandbox;
mod secrets;
mod wasi;

pub use limits::Limits;
pub use sandbox::{Binding, Interface, Sandbox};

mod bindings {
    wasmtime::component::bindgen!({ path: "../../wit", world: "operator", imports: { default: trappable } });
}
pub use secrets::Secrets;
