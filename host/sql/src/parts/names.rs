//! Names a query's parts. A name follows from CTEs and aliases, and never from a place in the query.

use super::PlannedPart;
use crate::plan::columns::digest;

/// The engine's limit.
const NAME_BYTES_MAX: usize = 64;
const DIGEST_BYTES: usize = 6;

/// Replaces the label of each part but the last with `QUERY--LABEL`. Parts that share a label also get a digest.
pub fn assign(query: &str, parts: &mut [PlannedPart]) {
    let Some((last, parts)) = parts.split_last_mut() else { return };
    last.name = query.into();
    let safe = |char: char| if char.is_ascii_alphanumeric() || char == '-' { char } else { '_' };
    let plain: Vec<_> =
        parts.iter().map(|part| format!("{query}--{}", part.name.chars().map(safe).collect::<String>())).collect();
    for (index, name) in plain.iter().enumerate() {
        let with_digest = |copy: usize| {
            let suffix = digest(&format!("{name} {} {copy}", parts[index].fingerprint));
            format!("{}-{}", &name[..name.len().min(NAME_BYTES_MAX - DIGEST_BYTES - 1)], &suffix[..DIGEST_BYTES])
        };
        let is_unique = name.len() <= NAME_BYTES_MAX && plain.iter().filter(|other| *other == name).count() == 1;
        // Parts with equal fingerprints have equal state, so it does not matter which gets which name.
        let mut names = is_unique.then(|| name.clone()).into_iter().chain((0..).map(with_digest));
        let free = names.find(|name| parts[..index].iter().all(|earlier| earlier.name != *name));
        parts[index].name = free.expect("the copies do not end");
    }
}
