//! The bindings to `wit/operator.wit`, through which an operator in Wasm reaches the host.

#[allow(unsafe_code, missing_docs, dead_code)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        world: "operator",
        pub_export_macro: true,
        export_macro_name: "export_component",
    });
}

pub use bindings::exports::tidemill::operator::{migration::Entry, processor::Batch};
pub use bindings::tidemill::operator as imports;
pub use bindings::tidemill::operator::flow::{Fired, Item, Level, Single};
pub use bindings::tidemill::operator::state::{Clock, Declaration, Direction, ListPage, MapPage, Ttl};
pub use imports::flow::{ending, expect, input_names, log, processing_time, select};

pub use crate::packed::*;

/// Calls the host directly, because the generated binding would copy the frame a word at a time.
#[inline(always)]
#[expect(unsafe_code, reason = "it is a call to the host")]
pub fn exchange(calls: &[u8], frame: &mut [u8; 1024]) {
    #[link(wasm_import_module = "tidemill:operator/packed@0.1.0")]
    unsafe extern "C" {
        #[link_name = "exchange"]
        fn import(calls: *const u8, length: usize, frame: *mut u8);
    }
    // SAFETY: the host reads `calls` and writes one frame. It traps unless the frame is word-aligned.
    unsafe { import(calls.as_ptr(), calls.len(), frame.as_mut_ptr()) }
}
