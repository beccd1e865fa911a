//! Exposes a running job to people and commands: its status, the control socket, metrics and the dashboard.

pub mod observe;
pub mod running;
pub mod socket;
pub mod warnings;
pub mod web;
