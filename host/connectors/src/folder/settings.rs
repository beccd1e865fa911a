//! A sink's `path` that ends in `/`, and what a cluster and `--fresh` do with that folder.

use std::sync::Arc;

use tidemill_core::Result;
use tidemill_core::connector::{Held, Outages, Sink};
use tidemill_core::plan::Delivery;
use tidemill_storage::Store;

use super::FolderSink;
use crate::connector::{CheckedSink, Destination, FromPath, Mistake, OutputFiles, SinkConfig, SinkRequest};
use crate::format::CsvLayout;
use crate::location::Location;

pub struct FolderPath(String);

impl FromPath for FolderPath {
    fn recognise(path: &str) -> Option<Self> {
        path.ends_with('/').then(|| Self(path.into()))
    }
}

impl SinkConfig for FolderPath {
    fn check(&self, request: &SinkRequest<'_>) -> Result<CheckedSink, Mistake> {
        request.at_path(&self.0, FolderDestination(request.locate(&self.0)?))
    }
}

pub struct FolderDestination(pub Location);

impl Destination for FolderDestination {
    fn open(self: Box<Self>, csv: Option<CsvLayout>, _: &Outages) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(FolderSink::open(&self.0, csv)?))
    }

    /// Always exactly once. At least once would write a part for each step, which is a flood of tiny files.
    fn delivery(&self, _: Option<Delivery>) -> Result<Delivery, Mistake> {
        Ok(Delivery::ExactlyOnce)
    }

    fn files(&self, csv: Option<&CsvLayout>) -> Option<OutputFiles> {
        Some(OutputFiles::Folder { folder: self.0.clone(), part: self.0.join(&FolderSink::part_name(0, csv)) })
    }

    fn is_shared(&self) -> bool {
        self.0.is_remote()
    }

    fn set_writer(&mut self, writer: &str) {
        self.0 = self.0.join(writer);
    }

    fn remote_data(&self, tag: Option<&str>) -> Result<Option<String>> {
        if !self.0.is_remote() {
            return Ok(None);
        }
        let has_single_host_parts = FolderSink::open(&self.0, None)?.held()? != Held::AtLeast(0);
        let has_parts = has_single_host_parts || !task_parts(&self.0.open()?, tag)?.is_empty();
        Ok(has_parts.then(|| self.0.to_string()))
    }

    fn clear_remote_data(&self, tag: Option<&str>) -> Result<()> {
        if !self.0.is_remote() {
            return Ok(());
        }
        FolderSink::open(&self.0, None)?.reset()?;
        let store = self.0.open()?;
        task_parts(&store, tag)?.iter().try_for_each(|path| store.delete(path))
    }
}

/// The parts that the tasks of the cluster with this tag have written to `folder`.
fn task_parts(folder: &Store, tag: Option<&str>) -> Result<Vec<String>> {
    let Some(tag) = tag else { return Ok(Vec::new()) };
    let is_task_part = |path: &String| path.starts_with(&format!("{tag}-")) && path.contains("/part-");
    Ok(folder.list("")?.into_iter().filter(is_task_part).collect())
}
