//! Reads from each record the fields that the formulas name.

use std::collections::BTreeMap;
use std::ops::Range;

use tidemill_sdk::Found;
use tidemill_sdk::prelude::*;

use super::formula::{Formula, Function, NO_EXPRESSIONS, quoting_advice};
use super::summary::Summary;

pub struct Reader {
    /// The path of each input, and then the operands of all.
    fields: Fields,
    inputs: Vec<Input>,
}

struct Input {
    path: String,
    /// A field that is only counted may hold anything.
    is_numeric: bool,
    /// Their places among the fields.
    operands: Range<usize>,
}

impl Reader {
    pub fn new<'a>(
        setup: &mut Setup,
        formulas: impl Iterator<Item = &'a Formula>,
        optional: &[String],
    ) -> Result<Self> {
        let mut uses = BTreeMap::<&String, Vec<&Formula>>::new();
        for formula in formulas {
            if let Some(path) = &formula.path {
                uses.entry(path).or_default().push(formula);
            }
        }
        if let Some(unused) = optional.iter().find(|path| !uses.contains_key(path)) {
            bail!(
                "config key `optional`: no formula uses the field `{unused}`; spell it as a formula does, or remove it"
            );
        }
        let required = uses.keys().filter(|path| !optional.contains(path));
        setup.expect(required, "If it may be absent from every record, list it in `optional` in the operator's config");

        let mut paths: Vec<&String> = uses.keys().copied().collect();
        let mut inputs = Vec::new();
        for (&path, formulas) in &uses {
            let first_operand = paths.len();
            paths.extend(formulas.iter().flat_map(|formula| &formula.operands));
            inputs.push(Input {
                path: path.clone(),
                is_numeric: formulas.iter().any(|formula| formula.function != Function::Count),
                operands: first_operand..paths.len(),
            });
        }
        Ok(Self { fields: setup.fields(paths)?, inputs })
    }

    #[inline]
    pub fn add(&mut self, record: &Raw, summary: &mut Summary) -> Result<()> {
        summary.add_record();
        if self.inputs.is_empty() { Ok(()) } else { self.add_fields(record, summary) }
    }

    #[inline(never)]
    fn add_fields(&mut self, record: &Raw, summary: &mut Summary) -> Result<()> {
        let found = self.fields.find(record)?;
        for (index, input) in self.inputs.iter().enumerate() {
            match found.json(index) {
                None if input.is_expression(&found) => bail!(
                    "the record has no field `{0}`, only the fields within that; {NO_EXPRESSIONS}. {1}",
                    input.path,
                    quoting_advice(&input.path)
                ),
                None | Some(b"null") => summary.add_null(&input.path)?,
                Some(_) if input.is_numeric => summary.add_value(&input.path, found.number(index)?)?,
                Some(_) => summary.add_value(&input.path, None)?,
            }
        }
        Ok(())
    }
}

impl Input {
    /// `a-b` is taken for an expression in a record that lacks it but has `a` and `b`.
    fn is_expression(&self, found: &Found) -> bool {
        !self.operands.is_empty() && self.operands.clone().all(|index| found.json(index).is_some())
    }
}
