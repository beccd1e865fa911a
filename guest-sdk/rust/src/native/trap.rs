//! Keeps track of the host that is active on this thread, and turns an operator's unwinding into a trap.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::Once;

use super::Host;
use crate::runtime::describe_panic;

/// Why an operator was stopped: it panicked, or it broke a rule of the interface.
pub type Trap = String;

/// Unwinds out of an operator that broke a rule of the interface.
struct Trapped(Trap);

enum Panic {
    InOperator(Trap),
    InHost,
}

thread_local! {
    static HOST: RefCell<Option<Rc<RefCell<dyn Host>>>> = const { RefCell::new(None) };
    static LAST_PANIC: Cell<Option<Panic>> = const { Cell::new(None) };
}

/// Runs an operator's code, with its calls going to `host`.
pub(super) fn enter<T>(host: &Rc<RefCell<dyn Host>>, operator: impl FnOnce() -> T) -> Result<T, Trap> {
    static HOOK: Once = Once::new();
    HOOK.call_once(install_panic_hook);
    let outer = HOST.replace(Some(Rc::clone(host)));
    let outcome = panic::catch_unwind(AssertUnwindSafe(operator));
    HOST.set(outer);
    let last_panic = LAST_PANIC.take();
    outcome.map_err(|payload| match (payload.downcast::<Trapped>(), last_panic) {
        (Ok(trapped), _) => trapped.0,
        (Err(_), Some(Panic::InOperator(cause))) => cause,
        // The host's own state may be broken, so this must not pass for one item's failure.
        (Err(payload), Some(Panic::InHost)) => panic::resume_unwind(payload),
        (Err(_), None) => "panicked".into(),
    })
}

/// Only a hook sees where a panic happened. Panics outside operators go to the previous hook unchanged.
fn install_panic_hook() {
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let Some(host) = HOST.try_with(|host| host.try_borrow().ok()?.clone()).ok().flatten() else {
            return previous(info);
        };
        // The host is borrowed only while it answers a call.
        let (panic, is_printed) = match host.try_borrow() {
            Ok(host) => (Panic::InOperator(describe_panic(info)), host.prints_panics()),
            Err(_) => (Panic::InHost, true),
        };
        LAST_PANIC.set(Some(panic));
        if is_printed {
            previous(info);
        }
    }));
}

/// Makes one call to the active host, and unwinds to [`enter`] if the host refuses it.
#[inline]
pub(super) fn call<T>(answer: impl FnOnce(&mut dyn Host) -> Result<T, Trap>) -> T {
    let answer = HOST.with_borrow(|host| {
        let host = host.as_ref().expect("outside Wasm, an operator runs only inside a `Harness`");
        answer(&mut *host.borrow_mut())
    });
    answer.unwrap_or_else(|trap| panic::resume_unwind(Box::new(Trapped(trap))))
}
