//! The scalar functions, under Flink's names.

use std::sync::Arc;

use jiff::tz::TimeZone;

use crate::value::{Computed, Type, Value};

/// What the planner knows of an argument.
pub struct Argument {
    pub kind: Type,
    /// Set if the argument is the same for every row.
    pub constant: Option<Value>,
}

pub type Body = Arc<dyn Fn(&[Value]) -> Computed + Send + Sync>;

/// A function, specialised for the arguments of one call.
pub struct Function {
    /// The planner converts each argument to its type here.
    pub parameters: Vec<Type>,
    pub result: Type,
    /// Whether a NULL argument makes the result NULL. `body` then never sees one.
    pub is_strict: bool,
    pub body: Body,
}

/// Finds a function by its name in capitals. Returns `None` if there is none, and an error if the arguments do not fit.
pub fn bind(_name: &str, _arguments: &[Argument], _zone: &TimeZone) -> Option<Result<Function, String>> {
    todo!()
}

/// The name of every function, for suggesting one.
pub fn names() -> Vec<&'static str> {
    todo!()
}
