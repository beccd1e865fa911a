//! The settings that bind a module to one operator of a pipeline.

use std::sync::Arc;

use tidemill_core::time::WallClock;

use crate::limits::Limits;
use crate::secrets::Secrets;

/// What the pipeline says about one use of a module.
pub struct Binding {
    pub operator: String,
    /// The operator's config, as JSON.
    pub config: String,
    pub secrets: Secrets,
    pub inputs: Vec<String>,
    pub limits: Limits,
    pub clock: Arc<dyn WallClock>,
}
