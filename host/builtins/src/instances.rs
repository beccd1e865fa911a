//! Keeps one instance of an operator on each thread that runs it.
//!
//! A worker moves between threads, and an SDK instance cannot. An instance holds no state, so the workers can use
//! whichever one their current thread has.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use tidemill_core::declaration::{Declared, Fault};
use tidemill_core::error::excerpt;
use tidemill_core::limits::FAULT_BYTES_MAX;
use tidemill_sdk::native::{Code, Instance};
use tidemill_wasm::{Binding, GuestLog};

use crate::calls::Calls;

thread_local! {
    /// An instance whose template is gone is dropped when its thread next runs any native operator, or ends.
    static INSTANCES: RefCell<Vec<(Weak<Template>, Opened)>> = const { RefCell::new(Vec::new()) };
}

struct Opened {
    instance: Instance,
    calls: Rc<RefCell<Calls>>,
}

/// An operator's code and config, with all that is needed to open an instance of it.
pub struct Template {
    code: Code,
    binding: Arc<Binding>,
    log: Arc<GuestLog>,
    declared: Declared,
}

impl Template {
    pub fn new(code: Code, binding: Binding) -> Result<Arc<Self>, Fault> {
        let log = Arc::new(GuestLog::new(binding.operator.clone(), binding.secrets.clone()));
        let template = Self { code, binding: Arc::new(binding), log, declared: Declared::default() };
        let (_, declared) = template.open()?;
        Ok(Arc::new(Self { declared, ..template }))
    }

    pub fn declared(&self) -> &Declared {
        &self.declared
    }

    /// Runs `work` on this thread's instance, which is opened if need be. An instance that fails is dropped.
    pub fn with_instance<T>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Instance, &RefCell<Calls>) -> Result<T, String>,
    ) -> Result<T, Fault> {
        let (template, mut opened) = match self.take_instance() {
            Some(kept) => kept,
            None => (Arc::downgrade(self), self.open_again()?),
        };
        let result = work(&mut opened.instance, &opened.calls).map_err(|message| self.fault(message))?;
        INSTANCES.with_borrow_mut(|instances| instances.push((template, opened)));
        Ok(result)
    }

    fn take_instance(&self) -> Option<(Weak<Self>, Opened)> {
        INSTANCES.with_borrow_mut(|instances| {
            instances.retain(|(template, _)| template.strong_count() > 0);
            let index = instances.iter().position(|(template, _)| std::ptr::eq(template.as_ptr(), self))?;
            Some(instances.swap_remove(index))
        })
    }

    fn open(&self) -> Result<(Opened, Declared), Fault> {
        let calls = Rc::new(RefCell::new(Calls::new(self.binding.clone(), self.log.clone())));
        let instance = Instance::open(self.code, &self.binding.config, calls.clone());
        let instance = instance.map_err(|message| self.fault(message))?;
        let declared = calls.borrow_mut().finish_open();
        Ok((Opened { instance, calls }, declared))
    }

    fn open_again(&self) -> Result<Opened, Fault> {
        let (opened, declared) = self.open()?;
        if declared != self.declared {
            return Err(Fault("it declared other state, timers, outputs or fields than its first instance did".into()));
        }
        Ok(opened)
    }

    fn fault(&self, message: String) -> Fault {
        Fault(excerpt(self.binding.secrets.hide(message).as_bytes(), FAULT_BYTES_MAX))
    }
}
