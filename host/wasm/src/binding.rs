//! One use of a module in a pipeline.

use std::sync::Arc;

use tidemill_core::time::WallClock;

use crate::limits::Limits;
use crate::secrets::Secrets;

/// What the pipeline says about one use of a module.
pub struct Binding {
    pub operator: String,
    /// JSON.
    pub config: String,
    pub secrets: Secrets,
    pub inputs: Vec<String>,
    pub limits: Limits,
    pub clock: Arc<dyn WallClock>,
}
