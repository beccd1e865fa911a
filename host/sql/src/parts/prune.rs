//! Works out which columns a run of steps needs, and drops or delays the steps that compute others.

use std::collections::BTreeSet;

use crate::expression::ColumnId;
use crate::plan::Step;

/// Returns the steps that `needed` depends on, and replaces `needed` with the columns that those steps read.
pub fn prune(steps: Vec<Step>, needed: &mut BTreeSet<ColumnId>) -> Vec<Step> {
    let (kept, _) = keep_needed(steps, needed);
    needed.remove(&ColumnId::NOW);
    filters_first(kept)
}

/// Splits steps into those that are needed, and the computations that are not.
fn keep_needed(steps: Vec<Step>, needed: &mut BTreeSet<ColumnId>) -> (Vec<Step>, Vec<Step>) {
    let (mut kept, mut others): (Vec<_>, Vec<_>) = steps.into_iter().rev().partition(|step| {
        if matches!(step, Step::Compute(column, _) if !needed.contains(column)) {
            return false;
        }
        step.outputs().iter().for_each(|column| _ = needed.remove(column));
        needed.extend(step.inputs());
        true
    });
    kept.reverse();
    others.reverse();
    (kept, others)
}

/// Moves each computation past the filters that do not read it, so that a row that is left out cannot fail in it.
fn filters_first(steps: Vec<Step>) -> Vec<Step> {
    let mut ordered = Vec::new();
    let mut delayed = Vec::new();
    for step in steps {
        if matches!(step, Step::Compute(..)) {
            delayed.push(step);
            continue;
        }
        let (now, later) = keep_needed(delayed, &mut step.inputs().into_iter().collect());
        ordered.extend(now);
        ordered.push(step);
        delayed = later;
    }
    ordered.extend(delayed);
    ordered
}
