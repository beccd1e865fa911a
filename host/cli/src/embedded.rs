//! The files that `build.rs` puts into the binary, by their paths in the repository.

static FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

pub fn file(path: &str) -> Option<&'static [u8]> {
    FILES.iter().find(|(name, _)| *name == path).map(|(_, bytes)| *bytes)
}

/// Returns an embedded text file. Panics if there is none at `path`.
pub fn text(path: &str) -> &'static str {
    file(path).and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or_else(|| panic!("{path} is embedded, as text"))
}

/// Every embedded file below `folder`, with its path relative to the folder.
pub fn below(folder: &str) -> impl Iterator<Item = (&'static str, &'static [u8])> {
    FILES.iter().filter_map(move |(name, bytes)| Some((name.strip_prefix(folder)?.strip_prefix('/')?, *bytes)))
}
