//! Opens the cache of compiled code. Its contents run outside the sandbox, so only this user may be able to write to
//! it.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use wasmtime::{Cache, CacheConfig, Result, ensure};

const OTHERS_WRITE: u32 = 0o022;

pub fn open(folder: &Path) -> Result<Cache> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = folder.metadata()?;
    ensure!(
        found.uid() == nix::unistd::geteuid().as_raw() && found.mode() & OTHERS_WRITE == 0,
        "other users can write to {}; delete it, or set XDG_CACHE_HOME to a folder of your own",
        folder.display()
    );
    let mut config = CacheConfig::new();
    config.with_directory(folder);
    Cache::new(config)
}
