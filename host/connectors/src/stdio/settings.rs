//! `path = "-"` in a pipeline file, as a source or as a sink.

use std::sync::Arc;

use tidemill_core::Result;
use tidemill_core::connector::{Outages, Sink, Source};
use tidemill_core::plan::Delivery;

use super::{StdinSource, StdoutSink};
use crate::connector::{
    Capabilities, CheckedSink, Destination, Extent, FileOptions, FromPath, Mistake, STDIO, SinkConfig, SinkRequest,
    SourceConfig, SourceRequest, ensure,
};
use crate::format::{CsvLayout, CsvSink};

pub struct StdioPath;

impl FromPath for StdioPath {
    fn recognise(path: &str) -> Option<Self> {
        (path == STDIO).then_some(Self)
    }
}

impl SourceConfig for StdioPath {
    fn build(&self, request: SourceRequest<'_>) -> Result<Arc<dyn Source>, Mistake> {
        let SourceRequest { preload, is_sample, .. } = request;
        let format = FileOptions::format(request, STDIO)?;
        ensure(!preload, ".path", "standard input has no present end to `preload` up to; use a file")?;
        Ok(Arc::new(StdinSource { format, is_sample }))
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::plain(Extent::UntilClosed)
    }
}

impl SinkConfig for StdioPath {
    fn check(&self, request: &SinkRequest<'_>) -> Result<CheckedSink, Mistake> {
        request.at_path(STDIO, StdoutDestination)
    }

    fn describe(target: &str) -> Option<String> {
        (target == STDIO).then(|| "standard output".into())
    }
}

struct StdoutDestination;

impl Destination for StdoutDestination {
    fn open(self: Box<Self>, csv: Option<CsvLayout>, _: &Outages) -> Result<Arc<dyn Sink>> {
        Ok(match csv {
            None => Arc::new(StdoutSink),
            Some(csv) => Arc::new(CsvSink::new(Box::new(StdoutSink), "standard output", csv, &[])),
        })
    }

    fn delivery(&self, asked: Option<Delivery>) -> Result<Delivery, Mistake> {
        let why = "standard output is always at least once; write to a file for exactly once";
        ensure(asked != Some(Delivery::ExactlyOnce), ".delivery", why)?;
        Ok(Delivery::AtLeastOnce)
    }
}
