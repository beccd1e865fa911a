//! Names the fields that make up an operator's key, so that user 42 can be told from product 42.

use std::borrow::Cow;
use std::collections::BTreeSet;

use tidemill_core::plan::InputPlan;
use tidemill_core::record::KeyPlan;
use tidemill_storage::{OperatorRecord, Snapshot};

pub(super) struct KeyFields {
    /// The names of the key as a whole, one for each input.
    whole: BTreeSet<String>,
    /// For a composite key, the names of each part.
    parts: Vec<BTreeSet<String>>,
}

impl KeyFields {
    /// `None` for an operator with no key, or with one global key.
    pub fn of(operator: &OperatorRecord, snapshot: &Snapshot) -> Option<Self> {
        let mut fields = Self { whole: BTreeSet::new(), parts: Vec::new() };
        for (position, input) in operator.inputs.iter().enumerate() {
            let (paths, is_composite) = match (operator.key_columns.get(position), input.key.as_ref()?) {
                (Some(columns), _) => (&columns[..], columns.len() != 1),
                (None, plan) => (plan.parts(), matches!(plan, KeyPlan::Composite(_))),
            };
            let names: Vec<_> = paths.iter().map(|path| qualified(path, input, snapshot)).collect();
            fields.whole.extend((!names.is_empty()).then(|| names.join(",")));
            if is_composite {
                fields.parts.resize(fields.parts.len().max(names.len()), BTreeSet::new());
                fields.parts.iter_mut().zip(names).for_each(|(part, name)| part.extend([name]));
            }
        }
        (!fields.whole.is_empty()).then_some(fields)
    }

    pub fn is_composite(&self) -> bool {
        !self.parts.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = &BTreeSet<String>> {
        [&self.whole].into_iter().chain(&self.parts)
    }

    /// The fields in which `stored`, a key as it is stored, has one of `keys`.
    pub fn matching(&self, stored: &[u8], keys: &BTreeSet<String>) -> impl Iterator<Item = &BTreeSet<String>> {
        let is_whole = str::from_utf8(stored).is_ok_and(|stored| keys.contains(stored));
        let texts: Vec<Option<Cow<'_, str>>> =
            if self.is_composite() { serde_json::from_slice(stored).unwrap_or_default() } else { Vec::new() };
        let is_part: Vec<_> =
            texts.iter().map(|text| text.as_ref().is_some_and(|text| keys.contains(&**text))).collect();
        self.all().zip([is_whole].into_iter().chain(is_part)).filter_map(|(names, is_match)| is_match.then_some(names))
    }
}

/// A name such as `id` or `@key` says nothing of what it identifies, so it is given with its input.
fn qualified(path: &str, input: &InputPlan, snapshot: &Snapshot) -> String {
    if !path.eq_ignore_ascii_case("id") && !path.starts_with("@key") {
        return path.into();
    }
    // Behind an operator with the same key field, the field is taken to be that operator's. An `@key` is not, since
    // the operator may have given the record any key.
    let producer = snapshot.operators.iter().find(|operator| operator.name == input.from);
    match producer.map(|producer| &producer.inputs[..]) {
        Some([only]) if only.key == input.key && !path.starts_with("@key") => qualified(path, only, snapshot),
        _ => format!("{}.{path}", input.from),
    }
}
