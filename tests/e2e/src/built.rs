//! Locates the binary and operators under test. Does not build them.

use std::env;
use std::path::PathBuf;

/// The repository's root. It is found at run time, since several checkouts may share one build of the tests.
pub fn repository() -> PathBuf {
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("run the tests through Cargo"));
    package.ancestors().nth(2).expect("this package is tests/e2e").into()
}

/// `$TIDEMILL`, or the binary of the same profile as the tests.
pub fn binary() -> PathBuf {
    let path = env::var_os("TIDEMILL").map_or_else(|| profile_folder().join("tidemill"), PathBuf::from);
    assert!(path.is_file(), "{} is missing; `make test` builds it, or set TIDEMILL", path.display());
    std::path::absolute(path).unwrap()
}

/// A built operator, by a name such as `probe`.
pub fn operator(name: &str) -> PathBuf {
    let path = repository().join(format!("target/operators/{name}.wasm"));
    assert!(path.is_file(), "{} is missing; run `make operators`", path.display());
    path
}

/// The folder that holds `deps`.
pub(crate) fn profile_folder() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(2).expect("a test runs from `deps`").into()
}
