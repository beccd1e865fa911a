//! For build scripts: lists files of the repository, with their bytes, in `$OUT_DIR/embedded.rs`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

/// Folders not to embed: the SDKs' tests, and the output of building or running an example.
const LEFT_OUT: [&str; 6] = ["tests", "out", "target", "build", "node_modules", "__pycache__"];

pub fn embed(folders: &[&str]) {
    let package = std::env::var("CARGO_MANIFEST_DIR").expect("Cargo sets it");
    let root = Path::new(&package).ancestors().nth(2).expect("this package is in host/");
    let mut list = String::from("&[\n");
    folders.iter().for_each(|folder| add(root, folder, &mut list));
    let out = Path::new(&std::env::var("OUT_DIR").expect("Cargo sets it")).join("embedded.rs");
    std::fs::write(out, list + "]").expect("Cargo's own folder can be written");
}

fn add(root: &Path, name: &str, list: &mut String) {
    let path = root.join(name);
    let Ok(entries) = path.read_dir() else {
        // Watching whole folders would rebuild the binary whenever an example is run.
        println!("cargo::rerun-if-changed=../../{name}");
        return writeln!(list, "({name:?}, include_bytes!({path:?})),").expect("memory takes any write");
    };
    let entries: BTreeSet<_> = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    for entry in entries.iter().filter(|entry| !entry.starts_with('.') && !LEFT_OUT.contains(&entry.as_str())) {
        add(root, &format!("{name}/{entry}"), list);
    }
}
