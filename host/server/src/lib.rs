//! How people and commands see a running job: its status, the control socket, metrics and the dashboard.

pub mod observe;
pub mod running;
pub mod socket;
pub mod warnings;
pub mod web;
