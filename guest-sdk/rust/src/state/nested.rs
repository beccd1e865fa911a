//! Applies an author's migration to values that a building block has wrapped in its own.

use std::rc::Rc;

use rmpv::Value;

use super::declaration::Upgrade;
use crate::Result;

/// Field names that lead to the author's values. `*` stands for each element of an array.
pub(crate) type Path = &'static [&'static str];

/// Turns a migration of the author's values into one of their wrapper. The wrapper is dropped if any value in it is.
pub(super) fn lift(upgrade: &Upgrade, path: Path) -> Upgrade {
    let upgrade = Rc::clone(upgrade);
    Rc::new(move |mut bytes| {
        let mut wrapper = rmpv::decode::read_value(&mut bytes)?;
        let kept = convert(&mut wrapper, path, &upgrade)?;
        kept.then(|| pack(&wrapper)).transpose()
    })
}

fn convert(value: &mut Value, path: Path, upgrade: &Upgrade) -> Result<bool> {
    let Some((step, rest)) = path.split_first() else {
        let Some(bytes) = upgrade(&pack(value)?)? else {
            return Ok(false);
        };
        *value = rmpv::decode::read_value(&mut &bytes[..])?;
        return Ok(true);
    };
    let inner: Vec<&mut Value> = match value {
        Value::Array(elements) if *step == "*" => elements.iter_mut().collect(),
        Value::Map(fields) => {
            (fields.iter_mut()).filter_map(|(name, field)| (name.as_str() == Some(step)).then_some(field)).collect()
        }
        // A variant that holds no value, such as a delete.
        _ => Vec::new(),
    };
    (inner.into_iter()).try_fold(true, |kept, value| Ok(kept && convert(value, rest, upgrade)?))
}

fn pack(value: &Value) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, value)?;
    Ok(bytes)
}
