//! Lets `apache_avro` parse the schemas that Java's library accepts, and that registries therefore hold.
//!
//! Defaults, names and documentation do not affect how a value is encoded, so a fault in them must not refuse a
//! message.

use std::sync::Once;

use apache_avro::AvroResult;
use apache_avro::validator::{
    self, EnumSymbolNameValidator, RecordFieldNameValidator, SchemaNameValidator, SchemaNamespaceValidator,
};
use serde_json::Value;

/// The attribute that a field's default is moved to, where the library does not check it.
pub const DEFAULT: &str = "tidemill.default";

struct AnyName;

impl SchemaNameValidator for AnyName {
    /// Returns the offset at which the name begins, after its namespace.
    fn validate(&self, full_name: &str) -> AvroResult<usize> {
        Ok(full_name.rfind('.').map_or(0, |dot| dot + 1))
    }
}

impl SchemaNamespaceValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl EnumSymbolNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl RecordFieldNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

/// Rewrites a schema so that `apache_avro` accepts it. Must be called before that library parses any schema.
pub fn relax(text: &str) -> Result<String, String> {
    static NAMES: Once = Once::new();
    NAMES.call_once(|| {
        drop(validator::set_schema_name_validator(Box::new(AnyName)));
        drop(validator::set_schema_namespace_validator(Box::new(AnyName)));
        drop(validator::set_enum_symbol_name_validator(Box::new(AnyName)));
        drop(validator::set_record_field_name_validator(Box::new(AnyName)));
    });
    let mut schema = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
    relax_part(&mut schema);
    Ok(schema.to_string())
}

/// Takes a type, a field, or a list of either.
fn relax_part(part: &mut Value) {
    match part {
        Value::Array(parts) => parts.iter_mut().for_each(relax_part),
        Value::Object(members) => {
            members.retain(|name, value| {
                name != "doc" && name != "aliases" && (name != "logicalType" || value.is_string())
            });
            if let Some(default) = members.remove("default") {
                members.insert(DEFAULT.into(), default);
            }
            for name in ["type", "fields", "items", "values"] {
                members.get_mut(name).into_iter().for_each(relax_part);
            }
        }
        _ => {}
    }
}
