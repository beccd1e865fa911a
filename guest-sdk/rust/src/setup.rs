//! The declarations that an operator makes in `open`.

use serde::Serialize;

use crate::state::Migrations;
use crate::{Clock, Counter, Field, Fields, List, Map, MapKey, Output, Result, State, Stored, Timer, Value, host};

/// Hands out an operator's state, timers, outputs and counters.
///
/// The name of a state or a timer is 1 to 64 ASCII letters, digits, `-` or `_`, and is unique in the
/// operator. Stored state is matched to a new module by that name.
pub struct Setup {
    pub(crate) migrations: Migrations,
    pub(crate) paths: Vec<String>,
}

impl Setup {
    pub(crate) fn new() -> Self {
        Self { migrations: Migrations::default(), paths: Vec::new() }
    }

    /// Declares one value per key. Pass a name, or a [`State`] for a TTL or a version.
    pub fn value<T: Stored>(&mut self, state: impl Into<State<T>>) -> Value<T> {
        Value::declare(self.migrations.register::<T, bool>(state.into()))
    }

    /// Declares one list per key.
    pub fn list<T: Stored>(&mut self, state: impl Into<State<T>>) -> List<T> {
        List::declare(self.migrations.register::<T, bool>(state.into()))
    }

    /// Declares one sorted map per key.
    pub fn map<K: MapKey, V: Stored>(&mut self, state: impl Into<State<V>>) -> Map<K, V> {
        Map::declare(self.migrations.register::<V, K>(state.into()))
    }

    /// Declares a family of timers.
    pub fn timer(&mut self, name: &str, clock: Clock) -> Timer {
        Timer::declare(name, clock)
    }

    /// The output `main`, which is read by the operator's own name.
    pub fn output<T: Serialize + 'static>(&mut self) -> Output<T> {
        self.named_output("main")
    }

    /// An output that is read as `operator.name`. If nothing reads the one called `late`, its
    /// records become dead letters.
    pub fn named_output<T: Serialize + 'static>(&mut self, name: &str) -> Output<T> {
        Output::declare(name)
    }

    /// Declares a count of the operator's own.
    pub fn counter(&mut self, name: &str) -> Counter {
        Counter::declare(name)
    }

    /// A reader for one dotted path.
    pub fn field(&mut self, path: &str) -> Result<Field> {
        self.fields([path]).map(Field::new)
    }

    /// A reader that finds several dotted paths in one pass over a record.
    pub fn fields(&mut self, paths: impl IntoIterator<Item: AsRef<str>>) -> Result<Fields> {
        let fields = Fields::new(paths)?;
        self.paths.extend_from_slice(fields.paths());
        Ok(fields)
    }

    /// Names paths that a record may lack but that some record must have, so that a misspelt one
    /// stops the job. `advice` ends that message, and says how to mark a field as optional.
    pub fn expect(&mut self, paths: impl IntoIterator<Item: AsRef<str>>, advice: &str) {
        let paths: Vec<String> = paths.into_iter().map(|path| path.as_ref().to_owned()).collect();
        if !paths.is_empty() {
            host::expect(&paths, advice);
        }
    }

    /// The operator's `inputs`, as written in the pipeline file.
    pub fn input_names(&self) -> Vec<String> {
        host::input_names()
    }
}
