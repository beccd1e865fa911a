//! Names the fields that make up an operator's key, so that user 42 can be told from product 42.

use std::borrow::Cow;
use std::collections::BTreeSet;

use tidemill_core::plan::{InputPlan, producer_of};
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

    /// Whether a field's name says nothing of what it identifies. Such a name is shown with its input.
    pub fn is_generic(path: &str) -> bool {
        path.eq_ignore_ascii_case("id") || path.starts_with("@key")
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

fn qualified(path: &str, input: &InputPlan, snapshot: &Snapshot) -> String {
    match path {
        // The operator before may have given the record any key.
        _ if path.starts_with("@key") => format!("{}.{path}", input.producer()),
        _ if KeyFields::is_generic(path) => {
            format!("{}.{path}", Vec::from_iter(roots(&input.from, snapshot)).join("+"))
        }
        _ => path.into(),
    }
}

/// The sources that a stream's records descend from, as far as the snapshot shows.
fn roots<'a>(stream: &'a str, snapshot: &'a Snapshot) -> BTreeSet<&'a str> {
    let mut producers = BTreeSet::from([producer_of(stream)]);
    // Each operator comes after its inputs.
    for operator in snapshot.operators.iter().rev() {
        if producers.remove(&*operator.name) {
            producers.extend(operator.inputs.iter().map(InputPlan::producer));
        }
    }
    producers
}
