//! An operator's `config` in two forms: expanded for its module, and without the values of variables for checkpoints.

use serde_json::Value;
use tidemill_core::config;
use tidemill_wasm::Secrets;

use crate::document::expand_and_list;

pub struct Config {
    /// The JSON that the module gets.
    pub expanded: String,
    pub stored: String,
    pub secrets: Secrets,
}

impl Config {
    /// `written` has its variables still in it.
    pub fn new(written: toml::Table) -> Result<Self, String> {
        Self::expand(to_json(&toml::Value::Table(written))?)
    }

    /// Reads a checkpoint's config, and expands its variables with their present values.
    pub fn from_stored(stored: &str) -> Result<Self, String> {
        match config::written(stored) {
            Some(written) => Self::expand(serde_json::from_str(written).map_err(|error| error.to_string())?),
            None => Ok(Self { expanded: stored.into(), stored: stored.into(), secrets: Secrets::default() }),
        }
    }

    fn expand(mut value: Value) -> Result<Self, String> {
        let written = value.to_string();
        let mut used = Vec::new();
        expand_within(&mut value, &mut used)?;
        let expanded = value.to_string();
        Ok(Self { stored: config::stored(&written, &expanded), expanded, secrets: Secrets::new(used) })
    }
}

fn expand_within(value: &mut Value, used: &mut Vec<(String, String)>) -> Result<(), String> {
    match value {
        Value::String(text) => *text = expand_and_list(text, used)?,
        Value::Array(items) => items.iter_mut().try_for_each(|item| expand_within(item, used))?,
        Value::Object(members) => members.values_mut().try_for_each(|member| expand_within(member, used))?,
        _ => {}
    }
    Ok(())
}

/// Dates and times become the text that they were written as.
fn to_json(value: &toml::Value) -> Result<Value, String> {
    Ok(match value {
        toml::Value::String(text) => text.as_str().into(),
        toml::Value::Integer(number) => (*number).into(),
        toml::Value::Float(number) if number.is_finite() => (*number).into(),
        toml::Value::Float(number) => return Err(format!("JSON has no number {number}; write it as text")),
        toml::Value::Boolean(truth) => (*truth).into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.iter().map(to_json).collect::<Result<_, _>>()?,
        toml::Value::Table(table) => Value::Object(
            table.iter().map(|(name, value)| Ok((name.clone(), to_json(value)?))).collect::<Result<_, String>>()?,
        ),
    })
}
