//! Puts the dashboard's files into the crate.

mod embed;

fn main() {
    embed::embed(&["host/server/dashboard"]);
}
