//! The files that `build.rs` puts into the binary, by their paths in the repository.

static FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

pub fn file(path: &str) -> Option<&'static [u8]> {
    FILES.iter().find(|(name, _)| *name == path).map(|(_, bytes)| *bytes)
}

/// For a file that is known to be there.
pub fn text(path: &str) -> &'static str {
    file(path).and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or_else(|| panic!("{path} is carried, as text"))
}

/// All that lies below a folder, by paths from there.
pub fn below(folder: &str) -> impl Iterator<Item = (&'static str, &'static [u8])> {
    FILES.iter().filter_map(move |(name, bytes)| Some((name.strip_prefix(folder)?.strip_prefix('/')?, *bytes)))
}
