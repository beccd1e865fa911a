//! Converts JSON to an Avro value, and refuses JSON that would lose information.

use std::collections::HashMap;
use std::str::FromStr;

use apache_avro::schema::{RecordField, RecordSchema, UnionSchema, UuidSchema};
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Decimal, Schema};
use indexmap::IndexMap;
use serde_json::value::RawValue;
use tidemill_core::error::excerpt;

use super::{AvroSchema, NOTES, Path, TYPE, branch_name, lenient, short};

pub fn read(avro: &AvroSchema, json: &RawValue, schema: &Schema) -> Result<Value, String> {
    JsonReader::new(avro, HashMap::new()).value(json, schema)
}

/// The union branch that this JSON is written as when no note names one.
pub fn choose(avro: &AvroSchema, json: &[u8], union: &UnionSchema) -> Option<u32> {
    match JsonReader::new(avro, HashMap::new()).branch(serde_json::from_slice(json).ok()?, union) {
        Ok(Value::Union(index, _)) => Some(index),
        _ => None,
    }
}

/// Reads the contents of one record. A nested record gets its own reader.
struct JsonReader<'a> {
    avro: &'a AvroSchema,
    path: Path,
    /// The record's notes, by path. An operator may have changed a value since, so a note that no longer fits is
    /// ignored.
    notes: HashMap<String, String>,
}

fn unfit(json: &RawValue) -> String {
    format!("{} does not fit its type", excerpt(json.get().as_bytes(), 60))
}

fn members(json: &RawValue) -> Result<IndexMap<String, &RawValue>, String> {
    serde_json::from_str(json.get()).map_err(|_| unfit(json))
}

impl<'a> JsonReader<'a> {
    fn new(avro: &'a AvroSchema, notes: HashMap<String, String>) -> Self {
        Self { avro, path: Path::default(), notes }
    }

    fn value(&mut self, json: &RawValue, schema: &Schema) -> Result<Value, String> {
        let schema = self.avro.named(schema);
        let text = json.get();
        let number = || {
            let number = BigDecimal::from_str(text.trim_matches('"')).ok();
            number.filter(|number| number.fractional_digit_count().abs() < 1000).ok_or_else(|| unfit(json))
        };
        if let Some(number) = self.noted_number(json) {
            match schema {
                Schema::Float => return Ok(Value::Float(number as f32)),
                Schema::Double => return Ok(Value::Double(number)),
                _ => {}
            }
        }
        match schema {
            Schema::Union(union) => self.branch(json, union),
            Schema::Record(record) => self.record(json, record),
            Schema::Map(map) => {
                let entries = members(json)?
                    .into_iter()
                    .map(|(name, json)| self.within(&name, json, &map.types).map(|value| (name, value)));
                entries.collect::<Result<_, _>>().map(Value::Map)
            }
            Schema::Array(array) => {
                let items: Vec<&RawValue> = serde_json::from_str(text).map_err(|_| unfit(json))?;
                let items = items.into_iter().enumerate().map(|(index, json)| self.within(index, json, &array.items));
                items.collect::<Result<_, _>>().map(Value::Array)
            }
            Schema::Decimal(decimal) => {
                let number = number()?;
                let scaled = number.with_scale(decimal.scale as i64);
                if scaled != number {
                    return Err(unfit(json));
                }
                let digits = scaled.into_bigint_and_exponent().0.to_signed_bytes_be();
                Value::Decimal(Decimal::new(digits).map_err(short)?).resolve(schema).map_err(short)
            }
            Schema::BigDecimal => number().map(Value::BigDecimal),
            // A UUID is text in JSON, however Avro stores it.
            Schema::Uuid(_) => self.scalar(json, &Schema::Uuid(UuidSchema::String)),
            Schema::Fixed(fixed) | Schema::Duration(fixed) if text.starts_with('[') => {
                let bytes = serde_json::from_str::<Vec<u8>>(text).ok().filter(|bytes| bytes.len() == fixed.size);
                Value::Fixed(fixed.size, bytes.ok_or_else(|| unfit(json))?).resolve(schema).map_err(short)
            }
            _ => self.scalar(json, schema),
        }
    }

    fn within(&mut self, step: impl std::fmt::Display, json: &RawValue, schema: &Schema) -> Result<Value, String> {
        if self.notes.is_empty() {
            return self.value(json, schema);
        }
        let length = self.path.enter(step);
        let value = self.value(json, schema);
        self.path.leave(length);
        value
    }

    /// The non-finite number that a null stands for, if a note says so.
    fn noted_number(&self, json: &RawValue) -> Option<f64> {
        self.notes.get(&self.path.0).filter(|_| json.get() == "null")?.parse().ok()
    }

    fn branch(&mut self, json: &RawValue, union: &UnionSchema) -> Result<Value, String> {
        let note = self.notes.get(&self.path.0);
        let is_number = self.noted_number(json).is_some();
        let mut branches: Vec<_> = (0..).zip(union.variants().iter().map(|branch| self.avro.named(branch))).collect();
        branches.sort_by_key(|(_, branch)| {
            let is_noted = match branch {
                Schema::Float | Schema::Double if is_number => true,
                _ => note.is_some_and(|note| *note == branch_name(branch)),
            };
            (!is_noted, !is_own_type(json.get(), branch))
        });
        let mut last_fault = unfit(json);
        for (index, branch) in branches {
            match self.value(json, branch) {
                Ok(value) => return Ok(Value::Union(index, value.into())),
                Err(fault) => last_fault = fault,
            }
        }
        Err(last_fault)
    }

    fn record(&self, json: &RawValue, record: &RecordSchema) -> Result<Value, String> {
        let mut members = members(json)?;
        let mut take = |name| if record.lookup.contains_key(name) { None } else { members.shift_remove(name) };
        if let Some(given) = take(TYPE).filter(|given| !self.is_name_of(given, record)) {
            return Err(format!(
                "its `{TYPE}` is {}, which is not a type that it may have",
                excerpt(given.get().as_bytes(), 200)
            ));
        }
        let notes = take(NOTES).map(|notes| serde_json::from_str(notes.get())).transpose();
        let notes = notes.map_err(|_| format!("its `{NOTES}` is not an object of texts"))?;
        // Check this first, so that a union of records does not read all nested values once for each branch.
        if let Some(extra) = members.keys().find(|name| !record.lookup.contains_key(*name)) {
            return Err(format!("the schema has no field `{extra}`"));
        }
        let mut inner = Self::new(self.avro, notes.unwrap_or_default());
        let mut fields = Vec::new();
        for field in &record.fields {
            let name = &field.name;
            let value = match members.swap_remove(name) {
                Some(json) => inner.within(name, json, &field.schema),
                None => self.fill_in(field).ok_or_else(|| "it is missing".into()),
            };
            fields.push((name.clone(), value.map_err(|why| format!("field `{name}`: {why}"))?));
        }
        Ok(Value::Record(fields))
    }

    /// Whether `given` names this record. A sink's schema may have the source's types in another namespace.
    fn is_name_of(&self, given: &RawValue, record: &RecordSchema) -> bool {
        let Ok(given) = serde_json::from_str::<String>(given.get()) else { return false };
        let is_known = || self.avro.names.keys().any(|name| name.fullname(None) == given);
        given == record.name.fullname(None) || given.rsplit('.').next() == Some(record.name.name()) && !is_known()
    }

    /// The value for a missing field: its default if that is valid, or else null if the schema allows it.
    fn fill_in(&self, field: &RecordField) -> Option<Value> {
        let schema = self.avro.named(&field.schema);
        let default = field.custom_attributes.get(lenient::DEFAULT).and_then(|default| match (default, schema) {
            // Each character stands for one byte.
            (serde_json::Value::String(text), Schema::Bytes) => {
                text.chars().map(|byte| u8::try_from(byte).ok()).collect::<Option<_>>().map(Value::Bytes)
            }
            _ => self
                .resolve(default.clone(), schema)
                .or_else(|| read(self.avro, &serde_json::value::to_raw_value(default).ok()?, schema).ok()),
        });
        default.or_else(|| read(self.avro, RawValue::NULL, schema).ok())
    }

    fn scalar(&self, json: &RawValue, schema: &Schema) -> Result<Value, String> {
        let text = json.get();
        // CSV cells are always text, so also try the text as a number or a boolean.
        let within = || {
            let inner: serde_json::Value = serde_json::from_str(&serde_json::from_str::<String>(text).ok()?).ok()?;
            (inner.is_number() || inner.is_boolean()).then_some(inner)
        };
        let mut readings = serde_json::from_str(text).ok().into_iter().chain(std::iter::once_with(within).flatten());
        // The library would round a float up to infinity.
        let is_kept =
            |value: &Value| !matches!(value, Value::Float(number) if !number.is_finite() && !text.starts_with('"'));
        readings.find_map(|json| self.resolve(json, schema).filter(is_kept)).ok_or_else(|| unfit(json))
    }

    fn resolve(&self, json: serde_json::Value, schema: &Schema) -> Option<Value> {
        Value::try_from(json).and_then(|value| value.resolve_with_names(schema, &self.avro.names)).ok()
    }
}

/// Whether the branch takes the value unchanged. Other branches might round it, or read text as a number.
fn is_own_type(json: &str, branch: &Schema) -> bool {
    match branch {
        Schema::String | Schema::Enum(_) | Schema::Uuid(_) => json.starts_with('"'),
        Schema::Int | Schema::Long => json.parse::<i64>().is_ok(),
        Schema::Double => json.parse::<i64>().is_err() && json.parse::<f64>().is_ok(),
        _ => false,
    }
}
