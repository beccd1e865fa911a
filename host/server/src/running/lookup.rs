//! Looks up a key's state, timers and held records. The key may be typed as plain text or as JSON.

use serde_json::value::RawValue;
use tidemill_core::Result;
use tidemill_runtime::job::Control;
use tidemill_runtime::metrics::Phase;
use tidemill_runtime::saved::{QueuePosition, Selection, State};

use super::Running;
use super::found::{Found, find_entries};

/// Tries each form of the key in turn, and returns the first result that is not empty.
pub fn by_any_key_form(selection: &Selection, mut find: impl FnMut(&Selection) -> Result<Found>) -> Result<Found> {
    for key in key_forms(selection.key.as_deref().unwrap_or_default()) {
        let found = find(&Selection { key: Some(key), only: selection.only.clone() })?;
        if !found.lines.is_empty() {
            return Ok(found);
        }
    }
    Ok(Found::default())
}

pub fn in_saved(state: State<'_>, selection: &Selection) -> Result<Found> {
    let mut found = find_entries(state, selection)?;
    let mut next = Some(QueuePosition::default());
    while let Some(from) = next {
        next = state.visit_queued(selection, &from, |entry| found.push(entry.to_string()))?;
    }
    Ok(found)
}

pub fn in_running(running: &dyn Running, selection: &Selection) -> Result<Found> {
    by_any_key_form(selection, |selection| {
        let mut found = running.find(selection.clone())?;
        for observer in running.observers() {
            if observer.control.metrics.phase() == Phase::Running {
                found = add_queued(&observer.control, selection, found)?;
            }
        }
        Ok(found)
    })
}

/// Adds the key's timers and held records. Reads in slices, so that a long queue does not stall the job.
fn add_queued(control: &Control, selection: &Selection, mut found: Found) -> Result<Found> {
    let mut next = Some(QueuePosition::default());
    while let Some(from) = next {
        let key = selection.key.as_deref().unwrap_or_default();
        let selection = selection.clone();
        (found, next) = control.inspect(key, move |store, snapshot| {
            let state = State { store, snapshot };
            let next = state.visit_queued(&selection, &from, |entry| found.push(entry.to_string()))?;
            Ok((found, next))
        })?;
    }
    Ok(found)
}

/// The stored keys that `typed` may mean: first the text itself, since any text is a valid key, then its JSON reading.
pub fn key_forms(typed: &str) -> Vec<String> {
    let quoted = serde_json::from_str::<String>(typed).ok();
    let stored = quoted.or_else(|| composite(typed)).filter(|stored| stored != typed);
    [typed.to_owned()].into_iter().chain(stored).collect()
}

/// A composite key's stored form: a compact array of strings, in which a number keeps its digits as typed.
fn composite(typed: &str) -> Option<String> {
    let text = |part: &&RawValue| match part.get().as_bytes()[0] {
        b'"' => serde_json::from_str(part.get()).ok(),
        b'[' | b'{' | b'n' => None,
        _ => Some(part.get().to_owned()),
    };
    let parts: Vec<&RawValue> = serde_json::from_str(typed).ok()?;
    let texts: Vec<String> = parts.iter().map(text).collect::<Option<_>>()?;
    serde_json::to_string(&texts).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_may_be_spelt_as_any_json_of_its_fields() {
        for (typed, stored) in [
            (r#"["north", 7]"#, Some(r#"["north","7"]"#)),
            (r#" [ 1.50, true, "\u00e9" ] "#, Some(r#"["1.50","true","é"]"#)),
            ("[9007199254740993123456]", Some(r#"["9007199254740993123456"]"#)),
            ("[ ]", Some("[]")),
            (r#""north""#, Some("north")),
            (r#"["north","7"]"#, None),
            ("[null]", None),
            ("[north", None),
            ("7", None),
            ("", None),
        ] {
            assert_eq!(key_forms(typed), [typed].into_iter().chain(stored).collect::<Vec<_>>());
        }
    }
}
