//! Makes a Rust operator and its copy of the SDK build outside the repository's workspace.

use std::fmt::Write;

use toml::{Table, Value};

use super::{Files, SDK};
use crate::embedded;

/// Rewrites the manifests, and the SDK's paths into the repository.
pub fn detach(files: &mut Files) {
    let sdk: Table = embedded::text("guest-sdk/rust/Cargo.toml").parse().expect("it is a manifest");
    let own: Table =
        str::from_utf8(&files["Cargo.toml"]).ok().and_then(|text| text.parse().ok()).expect("it is a manifest");
    let workspace = &sdk["workspace"];
    let release = &sdk["profile"]["release"];
    let package = |name: &str| {
        let [version, edition, rust] = ["version", "edition", "rust-version"].map(|key| &workspace["package"][key]);
        format!("[package]\nname = \"{name}\"\nversion = {version}\nedition = {edition}\nrust-version = {rust}\n")
    };
    let needs = |manifest: &Table, table: &str| {
        manifest.get(table).map_or(String::new(), |found| section(table, found, workspace))
    };

    let operator = package("operator")
        + &section("lib", &own["lib"], workspace)
        + &needs(&own, "dependencies")
        + &needs(&own, "dev-dependencies");
    let operator = operator
        + &section("profile.release", release, workspace)
        + "\n# It stands alone, even within another workspace's folder.\n[workspace]\n";
    files.insert("Cargo.toml".into(), operator.into());
    let mut manifest = package(SDK) + &needs(&sdk, "features") + &needs(&sdk, "dependencies");
    for (target, tables) in sdk["target"].as_table().expect("it is a table") {
        manifest += &section(&format!("target.'{target}'.dependencies"), &tables["dependencies"], workspace);
    }
    files.insert(format!("{SDK}/Cargo.toml"), manifest.into());
    // Reuse the SDK's lock file. Cargo keeps its versions and drops the entries that are not needed.
    let lock = files.remove(&format!("{SDK}/Cargo.lock")).expect("the SDK has a lock file");
    files.insert("Cargo.lock".into(), lock);
    for (path, from, to) in
        [("src/host/wasm.rs", "\"../../wit\"", "\"wit\""), ("src/lib.rs", "#[cfg(doctest)]", "#[cfg(any())]")]
    {
        let text = embedded::text(&format!("guest-sdk/rust/{path}"));
        files.insert(format!("{SDK}/{path}"), text.replace(from, to).into());
    }
}

/// Renders a manifest table, with the values that it inherits from the workspace written out.
fn section(name: &str, table: &Value, workspace: &Value) -> String {
    let mut text = format!("\n[{name}]\n");
    for (key, value) in table.as_table().expect("it is a table") {
        let value = match value.as_table().filter(|own| own.contains_key("workspace")) {
            None => value.clone(),
            Some(own) => {
                let mut merged = match &workspace["dependencies"][key] {
                    _ if key == SDK => Table::from_iter([("path".into(), SDK.into())]),
                    Value::Table(inherited) => inherited.clone(),
                    version => Table::from_iter([("version".into(), version.clone())]),
                };
                merged.extend(own.clone().into_iter().filter(|(key, _)| key != "workspace"));
                merged.get("version").filter(|_| merged.len() == 1).cloned().unwrap_or(Value::Table(merged))
            }
        };
        writeln!(text, "{key} = {value}").expect("memory takes any write");
    }
    text
}
