//! Embeds the dashboard's files in the crate.

mod embed;

fn main() {
    embed::embed(&["host/server/dashboard"]);
}
