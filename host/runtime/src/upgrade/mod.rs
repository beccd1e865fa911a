//! Carries a job's state over to a changed pipeline, whole or not at all.
//!
//! A migration never edits a table. It fills a new one beside it, and the switch is a manifest
//! that names the new one, so until then there is nothing to undo.

mod migrate;
mod plan;

pub(crate) use migrate::{Migrated, Migrator, wipe_dead_tables};
pub(crate) use plan::{Upgrade, new_operator, plan_upgrade};
