//! Knows the tools that build operators, and how to get one that is missing.

use std::path::Path;
use std::process::Command;

pub const RUST_TARGET: &str = "wasm32-wasip2";
/// The fallback target where there is no rustup, as with conda-forge's Rust. Its core modules load the same way.
const OTHER_RUST_TARGET: &str = "wasm32-unknown-unknown";

/// Returns `None` if `rustc` cannot be run.
fn has_rust_target(target: &str, folder: &Path) -> Option<bool> {
    let asked =
        Command::new("rustc").args(["--print", "target-libdir", "--target", target]).current_dir(folder).output();
    let asked = asked.ok().filter(|asked| asked.status.success())?;
    Some(Path::new(String::from_utf8_lossy(&asked.stdout).trim()).is_dir())
}

pub fn rust_target() -> &'static str {
    let has = |target| has_rust_target(target, Path::new(".")) == Some(true);
    if !has(RUST_TARGET) && has(OTHER_RUST_TARGET) { OTHER_RUST_TARGET } else { RUST_TARGET }
}

/// Guesses which tool a failed build command lacks, and gives the command that installs it.
pub fn missing_for(command: &str, folder: &Path) -> Option<String> {
    let rust = format!("curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- --target {RUST_TARGET}");
    let node = "sudo apt-get install nodejs npm    # or: brew install node";
    let tools = [
        ("cargo", &*rust),
        ("python3", "sudo apt-get install python3-venv    # or: brew install python"),
        ("componentize-py", "pip install componentize-py"),
        ("npm", node),
        ("npx", node),
        ("node", node),
    ];
    let uses = |word: &str| command.split(|c: char| c.is_whitespace() || "=;&|".contains(c)).any(|used| used == word);
    if let Some((tool, install)) = tools.into_iter().find(|(tool, _)| uses(tool) && which::which(tool).is_err()) {
        return Some(format!("`{tool}` is not installed. Install it with:\n  {install}"));
    }
    let target = [RUST_TARGET, OTHER_RUST_TARGET]
        .into_iter()
        .find(|target| uses(target) && has_rust_target(target, folder) == Some(false))?;
    Some(format!("Rust's target `{target}` is not installed. Install it with:\n  rustup target add {target}"))
}
