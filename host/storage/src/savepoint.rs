//! Savepoints. A savepoint is a complete, immutable copy of one checkpoint in a location of its own.
//!
//! ```text
//! savepoint.json    a manifest, written last
//! state/, modules/, staged/
//! parts/<task>-<stage>/    in place of those three, in a cluster's savepoint
//! ```

use std::collections::BTreeMap;

use tidemill_core::error::{Error, Result};
use tidemill_core::store::Files;
use uuid::Uuid;

use crate::manifest::Manifest;
use crate::store::{Content, Store};

pub const SAVEPOINT_MANIFEST: &str = "savepoint.json";
const SAVEPOINT_PARTS: [&str; 5] = [SAVEPOINT_MANIFEST, "state/", "modules/", "staged/", "parts/"];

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
        // A new owner id distinguishes this savepoint from every other.
        self.copy_to(to, Uuid::new_v4())
    }

    /// Like `save_to`, but several processes may make the same copy, since all write the same bytes.
    pub fn copy_to(&self, to: &Store, owner: Uuid) -> Result<Self> {
        assert!(self.manifest.snapshot.parts.is_none(), "only checkpoints are copied");
        Self::keep_private(to)?;
        let mut manifest = Manifest { owner, ..self.manifest.clone() };
        let snapshot = &mut manifest.snapshot;
        let files = snapshot.files.iter_mut().map(|(name, object)| (format!("state/{name}"), object));
        let modules = snapshot.modules.iter_mut().map(|(digest, object)| (format!("modules/{digest}.wasm"), object));
        let staged = snapshot.sinks.iter_mut().flat_map(|sink| &mut sink.staged).enumerate();
        let staged = staged.map(|(index, object)| (format!("staged/{index}.jsonl"), object));
        let (paths, objects): (Vec<_>, Vec<_>) = files.chain(modules).chain(staged).unzip();
        let contents = objects.iter().map(|object| Content::Stored(&self.store, object));
        let copies = to.put_all(&paths.into_iter().zip(contents).collect::<Vec<_>>())?;
        objects.into_iter().zip(copies).for_each(|(object, copy)| *object = copy);
        Self::complete(manifest, to)
    }

    /// Writes the manifest of a savepoint whose objects or parts are all in `to`.
    pub fn complete(mut manifest: Manifest, to: &Store) -> Result<Self> {
        manifest.snapshot.partition_list = None;
        to.create_at(SAVEPOINT_MANIFEST, &manifest)?;
        // Repeat this to cover the new manifest, in case the folder itself could not be made private.
        Self::keep_private(to)?;
        Ok(Self { store: to.clone(), manifest })
    }

    /// Builds a savepoint from the state store snapshot in `files` and the modules in `from`.
    pub fn assemble(mut manifest: Manifest, files: &Files, from: &Self, to: &Store) -> Result<Self> {
        Self::keep_private(to)?;
        let snapshot = &mut manifest.snapshot;
        let is_used = |digest: &String| snapshot.operators.iter().any(|operator| operator.module == *digest);
        let modules = from.manifest.snapshot.modules.iter().filter(|(digest, _)| is_used(digest));
        let modules: BTreeMap<_, _> =
            modules.map(|(digest, object)| (digest, Content::Stored(&from.store, object))).collect();
        let digests: Vec<_> = modules.keys().copied().cloned().collect();
        let state = files.names.iter().map(|name| (format!("state/{name}"), Content::File(files.folder.join(name))));
        let modules = modules.into_iter().map(|(digest, content)| (format!("modules/{digest}.wasm"), content));
        let mut objects = to.put_all(&state.chain(modules).collect::<Vec<_>>())?;
        snapshot.modules = digests.into_iter().zip(objects.split_off(files.names.len())).collect();
        snapshot.files = files.names.iter().cloned().zip(objects).collect();
        Self::complete(manifest, to)
    }

    /// Reads every object, and returns an error for each one that is damaged or unreadable.
    pub fn verify(&self) -> Vec<Error> {
        if let Some(parts) = &self.manifest.snapshot.parts {
            let verify = |part| parts.open(&self.store, part).map_or_else(|error| vec![error], |part| part.verify());
            return parts.list.iter().flat_map(verify).collect();
        }
        let objects: Vec<_> = self.manifest.snapshot.objects().collect();
        if self.store.verify_all(&objects).is_ok() {
            return Vec::new();
        }
        objects.into_iter().filter_map(|object| self.store.verify_all(&[object]).err()).collect()
    }

    /// The savepoint's parts, or else the savepoint itself.
    pub fn parts(&self) -> Result<Vec<Self>> {
        let Some(parts) = &self.manifest.snapshot.parts else { return Ok(vec![self.clone()]) };
        parts.list.iter().map(|part| parts.open(&self.store, part)).collect()
    }

    pub fn bytes(&self) -> u64 {
        match &self.manifest.snapshot.parts {
            Some(parts) => parts.list.iter().map(|part| part.bytes).sum(),
            None => self.manifest.snapshot.objects().map(|object| object.bytes).sum(),
        }
    }

    pub fn module(&self, digest: &str) -> Result<bytes::Bytes> {
        let object = self.manifest.snapshot.modules.get(digest);
        let object = object.ok_or_else(|| Error::damaged(&self.store.label, format!("it has no module {digest}")))?;
        self.store.get(object).map(Into::into)
    }
}
