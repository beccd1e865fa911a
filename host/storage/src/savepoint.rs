//! Savepoints. A savepoint is a complete, immutable copy of one checkpoint in a location of its own.
//!
//! ```text
//! savepoint.json    a manifest, written last
//! state/, modules/, staged/
//! ```

use tidemill_core::error::{Error, Result};
use tidemill_core::store::Files;
use uuid::Uuid;

use crate::manifest::{Manifest, Object};
use crate::store::Store;

pub const SAVEPOINT_MANIFEST: &str = "savepoint.json";
const SAVEPOINT_PARTS: [&str; 4] = [SAVEPOINT_MANIFEST, "state/", "modules/", "staged/"];

/// A manifest, and the store that holds its objects: a checkpoint or a savepoint.
#[derive(Clone)]
pub struct Saved {
    pub store: Store,
    pub manifest: Manifest,
}

impl Saved {
    pub fn latest(checkpoints: &Store) -> Result<Option<Self>> {
        Ok(checkpoints.latest()?.map(|manifest| Self { store: checkpoints.clone(), manifest }))
    }

    pub fn savepoint(store: &Store) -> Result<Self> {
        let manifest = store.manifest_at(SAVEPOINT_MANIFEST)?.ok_or_else(|| {
            Error::Refused(format!(
                "{} has no {SAVEPOINT_MANIFEST}, so it is not a savepoint, or one that was never completed; give the folder \
                 that `tidemill savepoint --to` wrote",
                store.label
            ))
        })?;
        Ok(Self { store: store.clone(), manifest })
    }

    /// Fails unless `to` is empty, since a savepoint never overwrites anything.
    pub fn check_vacant(to: &Store) -> Result<()> {
        if to.is_empty()? {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "{} is not empty, and a savepoint never replaces anything; give a new folder",
            to.label
        )))
    }

    /// Keeps other users out of a local savepoint's folder.
    pub fn keep_private(savepoint: &Store) -> Result<()> {
        savepoint.keep_private(&SAVEPOINT_PARTS)
    }

    /// Copies the manifest and all its objects to `to` as a savepoint, verifying each object.
    pub fn save_to(&self, to: &Store) -> Result<Self> {
        Self::check_vacant(to)?;
        Self::keep_private(to)?;
        // A new owner id distinguishes this savepoint from every other.
        let mut manifest = Manifest { owner: Uuid::new_v4(), ..self.manifest.clone() };
        let copy = |object: &mut Object, path| to.copy_from(&self.store, object, path).map(|copied| *object = copied);
        let snapshot = &mut manifest.snapshot;
        for (name, object) in &mut snapshot.files {
            copy(object, format!("state/{name}"))?;
        }
        for (digest, object) in &mut snapshot.modules {
            copy(object, format!("modules/{digest}.wasm"))?;
        }
        for (index, object) in snapshot.sinks.iter_mut().flat_map(|sink| &mut sink.staged).enumerate() {
            copy(object, format!("staged/{index}.jsonl"))?;
        }
        Self::complete(manifest, to)
    }

    fn complete(mut manifest: Manifest, to: &Store) -> Result<Self> {
        manifest.snapshot.partition_list = None;
        to.create_at(SAVEPOINT_MANIFEST, &manifest)?;
        // Repeat this to cover the new manifest, in case the folder itself could not be made private.
        Self::keep_private(to)?;
        Ok(Self { store: to.clone(), manifest })
    }

    /// Builds a savepoint from the state store snapshot in `files` and the modules in `from`.
    pub fn assemble(mut manifest: Manifest, files: &Files, from: &[&Self], to: &Store) -> Result<Self> {
        Self::keep_private(to)?;
        let snapshot = &mut manifest.snapshot;
        snapshot.files.clear();
        snapshot.modules.clear();
        for name in &files.names {
            snapshot.files.insert(name.clone(), to.upload(format!("state/{name}"), &files.folder.join(name))?);
        }
        for saved in from {
            for (digest, object) in &saved.manifest.snapshot.modules {
                let is_used = snapshot.operators.iter().any(|operator| operator.module == *digest);
                if is_used && !snapshot.modules.contains_key(digest) {
                    snapshot
                        .modules
                        .insert(digest.clone(), to.copy_from(&saved.store, object, format!("modules/{digest}.wasm"))?);
                }
            }
        }
        Self::complete(manifest, to)
    }

    /// Reads every object, and returns an error for each one that is damaged or unreadable.
    pub fn verify(&self) -> Vec<Error> {
        self.manifest.snapshot.objects().filter_map(|object| self.store.read(object, |_| Ok(())).err()).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.manifest.snapshot.objects().map(|object| object.bytes).sum()
    }

    pub fn module(&self, digest: &str) -> Result<bytes::Bytes> {
        let object = self.manifest.snapshot.modules.get(digest);
        let object = object.ok_or_else(|| Error::damaged(&self.store.label, format!("it has no module {digest}")))?;
        self.store.get(object).map(Into::into)
    }
}
