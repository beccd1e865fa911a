//! An operator written as a closure, which pulls items from the cursor as a sandboxed one would.

use std::sync::Arc;

use bytes::Bytes;
use tidemill_core::declaration::{Declared, Fault, StateDeclaration, StateKind, TimerDeclaration, Ttl};
use tidemill_core::time::Clock;
use tidemill_dataflow::operator::{Cursor, Guest, Item, Module, Packed, StoredEntry};

/// An item that owns its bytes.
#[derive(Debug)]
pub struct Given {
    pub key: Vec<u8>,
    /// A record's time, or when a timer was due.
    pub time: i64,
    pub watermark: i64,
    pub what: What,
}

#[derive(Debug)]
pub enum What {
    Record { value: Option<Vec<u8>>, input: u16 },
    Timer(u32),
}

/// The ways in which a guest can fail an item.
pub enum Failure {
    Fail(String),
    Trap(String),
    ReturnEarly,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Trap(fault.0)
    }
}

type OnItem = dyn Fn(&Given, &mut Cursor) -> Result<(), Failure> + Send + Sync;
type OnBatch = dyn Fn(&Packed) -> Result<(), Failure> + Send + Sync;
type OnEntry = dyn Fn(StoredEntry<'_>) -> Vec<u8> + Send + Sync;

#[derive(Clone)]
pub struct Native {
    code: Bytes,
    on_entry: Arc<OnEntry>,
    declared: Declared,
    on_item: Arc<OnItem>,
    on_batch: Arc<OnBatch>,
    has_trapped: bool,
}

impl Native {
    pub fn new(
        declared: Declared,
        on_item: impl Fn(&Given, &mut Cursor) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Self {
        Self {
            code: "native".into(),
            on_entry: Arc::new(|entry| entry.value.into()),
            declared,
            on_item: Arc::new(on_item),
            on_batch: Arc::new(|_| Ok(())),
            has_trapped: false,
        }
    }

    /// Runs before the guest takes a batch's first item.
    pub fn on_batch(self, on_batch: impl Fn(&Packed) -> Result<(), Failure> + Send + Sync + 'static) -> Self {
        Self { on_batch: Arc::new(on_batch), ..self }
    }

    /// Makes a new version of the module, with different code, that migrates values with `on_entry`.
    pub fn version(self, code: String, on_entry: impl Fn(StoredEntry<'_>) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self { code: code.into(), on_entry: Arc::new(on_entry), ..self }
    }

    fn pull(&self, batch: &Packed, cursor: &mut Cursor) -> Result<(), Failure> {
        (self.on_batch)(batch)?;
        while let Some(given) = own(cursor.next_item(), batch) {
            match (self.on_item)(&given, cursor) {
                Err(Failure::Fail(cause)) => cursor.fail(&cause),
                outcome => outcome?,
            }
        }
        Ok(())
    }
}

fn own(item: Item<'_>, batch: &Packed) -> Option<Given> {
    Some(match item {
        Item::Event(index) | Item::Tombstone(index) => {
            let at = index as usize;
            let start = at.checked_sub(1).map_or(0, |before| batch.value_ends[before]) as usize;
            let (key, value) =
                batch.data[start..batch.value_ends[at] as usize].split_at(batch.key_ends[at] as usize - start);
            let what =
                What::Record { value: matches!(item, Item::Event(_)).then(|| value.into()), input: batch.inputs[at] };
            Given { key: key.into(), time: batch.times[at], watermark: batch.watermarks[at], what }
        }
        Item::Single { key, value, time, watermark, input } => {
            let what = What::Record { value: value.map(Vec::from), input };
            Given { key: key.into(), time: time.0, watermark: watermark.0, what }
        }
        Item::Timer { timer, time, watermark, key } => {
            Given { key: key.into(), time: time.0, watermark: watermark.0, what: What::Timer(timer) }
        }
        Item::End => return None,
    })
}

impl Module for Native {
    fn code(&self) -> Bytes {
        self.code.clone()
    }

    fn declared(&self) -> &Declared {
        &self.declared
    }

    fn instantiate(&self) -> Result<Box<dyn Guest>, Fault> {
        Ok(Box::new(self.clone()))
    }
}

impl Guest for Native {
    fn process(&mut self, batch: &Packed, mut cursor: Box<Cursor>) -> (Box<Cursor>, Result<(), Fault>) {
        assert!(!self.has_trapped, "an instance was called after it trapped");
        let outcome = match self.pull(batch, &mut cursor) {
            Err(Failure::Trap(cause)) => Err(Fault(cause)),
            _ => Ok(()),
        };
        self.has_trapped = outcome.is_err();
        (cursor, outcome)
    }

    fn migrate(&mut self, entry: StoredEntry<'_>) -> Result<Option<Vec<u8>>, Fault> {
        Ok(Some((self.on_entry)(entry)))
    }
}

/// Declares these states and timers, and the output `main`.
pub fn declare(states: &[(StateKind, Option<Ttl>)], timers: &[(&str, Clock)]) -> Declared {
    let mut declared = Declared::default();
    for (index, &(kind, ttl)) in states.iter().enumerate() {
        let name = format!("state-{index}");
        let key_encoding = (kind == StateKind::Map).then(|| "raw".into());
        declared
            .add_state(StateDeclaration { name, kind, version: 1, encoding: "raw".into(), key_encoding, ttl })
            .unwrap();
    }
    for &(name, clock) in timers {
        declared.add_timer(TimerDeclaration { name: name.into(), clock }).unwrap();
    }
    declared.add_output("main".into()).unwrap();
    declared
}
