//! Avro values to JSON and back, in the registry's framing: a zero, the schema's id, then the value.
//!
//! Unions are their branch's value, decimals are numbers, bytes are arrays of numbers, and times
//! count in their schema's unit.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{Name, ResolvedSchema};
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{BigDecimal, Decimal, Schema};
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tidemill_engine::connector::Outages;
use tidemill_engine::error::excerpt;
use tidemill_engine::limits::Caps;
use tidemill_engine::{Error, Result};

use super::registry::{Registry, Schemas};

/// Ids that are not Avro's at all, as in a topic of other bytes, must not fill memory.
const CACHED_IDS_MAX: usize = 10_000;

struct Known {
    schemas: Schemas,
    names: HashMap<Name, Schema>,
}

impl Known {
    fn new(schemas: Schemas) -> Result<Self, String> {
        let resolved = ResolvedSchema::new_with_schemata(schemas.iter().collect()).map_err(short)?;
        let names = resolved.get_names().iter().map(|(name, schema)| (name.clone(), (*schema).clone())).collect();
        Ok(Self { schemas, names })
    }

    fn root(&self) -> &Schema {
        self.schemas.last().expect("there is the schema itself")
    }

    fn named<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        if let Schema::Ref { name } = schema { self.names.get(name).unwrap_or(schema) } else { schema }
    }

    fn read(&self, mut datum: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let reader =
            GenericDatumReader::builder(self.root()).writer_schemata(self.schemas.iter().collect()).map_err(short)?;
        let value = reader.build().and_then(|reader| reader.read_value(&mut datum)).map_err(short)?;
        if !datum.is_empty() {
            return Err(format!("{} bytes follow the value, so it was written with another schema", datum.len()));
        }
        self.write_json(value, self.root(), out)
    }

    /// The library's own conversion sorts fields, and gives a decimal's bytes.
    fn write_json(&self, value: Value, schema: &Schema, out: &mut Vec<u8>) -> Result<(), String> {
        let mut write_all = |brackets: &[u8; 2], items: Vec<(Option<String>, Value, &Schema)>| {
            out.push(brackets[0]);
            for (index, (name, value, schema)) in items.into_iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                out.extend(name.map(|name| format!("{}:", serde_json::Value::from(name))).unwrap_or_default().bytes());
                self.write_json(value, schema, out)?;
            }
            out.push(brackets[1]);
            Ok(())
        };
        let text = match (value, self.named(schema)) {
            (Value::Union(index, value), Schema::Union(union)) => {
                return self.write_json(*value, &union.variants()[index as usize], out);
            }
            (Value::Record(values), Schema::Record(record)) => {
                let fields = values.into_iter().zip(&record.fields);
                return write_all(
                    b"{}",
                    fields.map(|((name, value), field)| (Some(name), value, &field.schema)).collect(),
                );
            }
            (Value::Map(values), Schema::Map(map)) => {
                let mut entries: Vec<_> =
                    values.into_iter().map(|(name, value)| (Some(name), value, &*map.types)).collect();
                entries.sort_by(|a, b| a.0.cmp(&b.0));
                return write_all(b"{}", entries);
            }
            (Value::Array(values), Schema::Array(array)) => {
                return write_all(b"[]", values.into_iter().map(|value| (None, value, &*array.items)).collect());
            }
            (Value::Decimal(digits), Schema::Decimal(decimal)) => {
                BigDecimal::new(digits.into(), decimal.scale as i64).to_plain_string()
            }
            (Value::BigDecimal(number), _) => number.to_string(),
            // JSON has no word for a number that is not finite, and these give null.
            (Value::Float(number), _) => serde_json::to_string(&number).map_err(short)?,
            (Value::Double(number), _) => serde_json::to_string(&number).map_err(short)?,
            (value, _) => serde_json::Value::try_from(value).map_err(short)?.to_string(),
        };
        out.extend(text.bytes());
        Ok(())
    }

    fn read_json(&self, json: &RawValue, schema: &Schema) -> Result<Value, String> {
        let (schema, text) = (self.named(schema), json.get());
        let unfit = || format!("{} does not fit its type", excerpt(text.as_bytes(), 60));
        let members = || serde_json::from_str::<IndexMap<String, &RawValue>>(text).map_err(|_| unfit());
        let number = || {
            BigDecimal::from_str(text.trim_matches('"'))
                .ok()
                .filter(|number| number.fractional_digit_count().abs() < 1000)
        };
        let value = match schema {
            Schema::Union(union) => {
                let (mut branches, mut last): (Vec<_>, _) = (union.variants().iter().zip(0..).collect(), Err(unfit()));
                branches.sort_by_key(|(branch, _)| !is_own_type(text, self.named(branch)));
                let mut tried = branches
                    .into_iter()
                    .map(|(branch, index)| Ok(Value::Union(index, self.read_json(json, branch)?.into())));
                return tried
                    .find_map(|branch: Result<_, String>| branch.map_err(|why| last = Err(why)).ok())
                    .map_or(last, Ok);
            }
            Schema::Record(record) => {
                let (mut members, mut fields) = (members()?, Vec::new());
                // First, so that a union of records does not read all that is nested once for each branch.
                if let Some(extra) = members
                    .keys()
                    .find(|name| record.lookup.get(*name).is_none_or(|at| record.fields[*at].name != **name))
                {
                    return Err(format!("the schema has no field `{extra}`"));
                }
                for field in &record.fields {
                    let name = &field.name;
                    let value = match (members.swap_remove(name), &field.default) {
                        (Some(json), _) => self.read_json(json, &field.schema),
                        (None, Some(default)) => self.resolve(default.clone(), &field.schema),
                        (None, None) => {
                            self.read_json(RawValue::NULL, &field.schema).map_err(|_| "it is missing".into())
                        }
                    };
                    fields.push((name.clone(), value.map_err(|why| format!("field `{name}`: {why}"))?));
                }
                Value::Record(fields)
            }
            Schema::Map(map) => Value::Map(
                members()?
                    .into_iter()
                    .map(|(name, json)| Ok((name, self.read_json(json, &map.types)?)))
                    .collect::<Result<_, String>>()?,
            ),
            Schema::Array(array) => {
                let items: Vec<&RawValue> = serde_json::from_str(text).map_err(|_| unfit())?;
                Value::Array(
                    items.into_iter().map(|json| self.read_json(json, &array.items)).collect::<Result<_, _>>()?,
                )
            }
            Schema::Decimal(decimal) => {
                let exact = number()
                    .map(|number| (number.with_scale(decimal.scale as i64), number))
                    .filter(|(scaled, number)| scaled == number);
                let digits = exact.ok_or_else(unfit)?.0.into_bigint_and_exponent().0;
                Value::Decimal(Decimal::new(digits.to_signed_bytes_be()).map_err(short)?)
                    .resolve(schema)
                    .map_err(short)?
            }
            Schema::BigDecimal => Value::BigDecimal(number().ok_or_else(unfit)?),
            _ => {
                // CSV's cells are text, whatever they hold.
                let within = || {
                    serde_json::from_str(&serde_json::from_str::<String>(text).ok()?)
                        .ok()
                        .filter(|inner: &serde_json::Value| inner.is_number() || inner.is_boolean())
                };
                let mut readings =
                    serde_json::from_str(text).ok().into_iter().chain(std::iter::once_with(within).flatten());
                // The library would round a float up to infinity, and put an enum's default for an unknown symbol.
                let is_kept = |value: &Value| match value {
                    Value::Float(number) => number.is_finite() || text.starts_with('"'),
                    Value::Enum(_, symbol) => serde_json::from_str::<String>(text).is_ok_and(|given| given == *symbol),
                    _ => true,
                };
                readings.find_map(|json| self.resolve(json, schema).ok().filter(is_kept)).ok_or_else(unfit)?
            }
        };
        Ok(value)
    }

    fn resolve(&self, json: serde_json::Value, schema: &Schema) -> Result<Value, String> {
        Value::try_from(json).and_then(|value| value.resolve_with_names(schema, &self.names)).map_err(short)
    }
}

/// Whether a branch takes the value as it is. Others might round it, or read text as a number.
fn is_own_type(json: &str, branch: &Schema) -> bool {
    match branch {
        Schema::String | Schema::Enum(_) | Schema::Uuid(_) => json.starts_with('"'),
        Schema::Int | Schema::Long => json.parse::<i64>().is_ok(),
        Schema::Double => json.parse::<i64>().is_err() && json.parse::<f64>().is_ok(),
        _ => false,
    }
}

/// The library's errors quote whole values.
fn short(error: impl ToString) -> String {
    excerpt(error.to_string().as_bytes(), 300)
}

pub struct Reader {
    registry: Registry,
    outages: Outages,
    known: Mutex<HashMap<u32, Result<Arc<Known>, String>>>,
}

impl Reader {
    pub fn new(registry: Registry, outages: Outages, record_bytes: usize) -> Self {
        // It counts decoded values, which are larger than their bytes.
        apache_avro::util::max_allocation_bytes(record_bytes.max(Caps::USUAL.record_bytes));
        Self { registry, outages, known: Mutex::default() }
    }

    /// Appends the message as JSON. The inner error is the message's own fault.
    pub fn read(&self, message: &[u8], out: &mut Vec<u8>) -> Result<Result<(), String>> {
        let Some((&[0, id @ ..], datum)) = message.split_first_chunk::<5>() else {
            return Ok(Err(
                "it does not start with a schema's id, so it is not Avro from a registry; check the source's `format`"
                    .into(),
            ));
        };
        let (id, mut cache) = (u32::from_be_bytes(id), self.known.lock());
        if !cache.contains_key(&id) {
            let found = self
                .outages
                .retry(|| self.registry.by_id(id)?.map(|entry| self.registry.resolve(entry)).transpose())?;
            if cache.len() == CACHED_IDS_MAX {
                cache.clear();
            }
            let found = found.unwrap_or_else(|| Err(format!("it is not in {}", self.registry.place())));
            cache.insert(id, found.and_then(Known::new).map(Arc::new));
        }
        Ok(cache[&id]
            .clone()
            .and_then(|known| known.read(datum, out))
            .map_err(|why| format!("Avro schema {id}: {why}")))
    }
}

pub struct Writer {
    id: u32,
    known: Known,
}

impl Writer {
    pub fn new(registry: &Registry, subject: &str, schema: Option<&str>) -> Result<Self> {
        let refuse = |why: String| Error::Refused(format!("{}, subject `{subject}`: {why}", registry.place()));
        let entry = schema
            .map_or_else(|| registry.by_subject(subject, "latest"), |schema| registry.register(subject, schema))?;
        let entry = entry.ok_or_else(|| {
            refuse("it has no schema; give the sink's `kafka` a `schema` file, or another `subject`".into())
        })?;
        Ok(Self { id: entry.id, known: registry.resolve(entry)?.and_then(Known::new).map_err(refuse)? })
    }

    pub fn write(&self, json: &[u8]) -> Result<Vec<u8>, String> {
        let (known, mut message) = (&self.known, [&[0], &self.id.to_be_bytes()[..]].concat());
        let value = serde_json::from_slice(json).map_err(short).and_then(|json| known.read_json(json, known.root()));
        let written = value.and_then(|value| {
            let writer =
                GenericDatumWriter::builder(known.root()).schemata(known.schemas.iter().collect()).map_err(short)?;
            writer.build().and_then(|writer| writer.write_value_ref(&mut message, &value)).map_err(short)
        });
        written.map(|_| message).map_err(|why| format!("it does not fit Avro schema {}: {why}", self.id))
    }
}

#[cfg(test)]
mod fuzz;

#[cfg(test)]
mod tests {
    use super::*;

    const SCHEMA: &str = r#"{"type": "record", "name": "Order", "namespace": "shop", "fields": [
        {"name": "id", "type": "long"},
        {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}},
        {"name": "weight", "type": "float", "default": 0.1},
        {"name": "tags", "type": {"type": "map", "values": {"type": "array", "items": "string"}}, "default": {}},
        {"name": "parent", "type": ["null", "Order"]}]}"#;

    fn round_trip(json: &str) -> Result<String, String> {
        let writer = Writer { id: 7, known: Known::new(vec![Schema::parse_str(SCHEMA).unwrap()]).unwrap() };
        let (message, mut out) = (writer.write(json.as_bytes())?, Vec::new());
        assert_eq!(message[..5], [0, 0, 0, 0, 7]);
        writer.known.read(&message[5..], &mut out).map(|()| String::from_utf8(out).unwrap())
    }

    #[test]
    fn values_come_back_as_they_were_written() {
        let inner = r#"{"id":1,"price":-0.05,"weight":0.1,"tags":{},"parent":null}"#;
        let whole = format!(
            r#"{{"id":9007199254740993,"price":1234.50,"weight":2.5,"tags":{{"a":["é"],"b":[]}},"parent":{inner}}}"#
        );
        assert_eq!(round_trip(&whole).as_ref(), Ok(&whole));
        assert_eq!(round_trip(r#"{"price":"-0.05","id":"1"}"#).as_deref(), Ok(inner));
    }

    #[test]
    fn a_value_that_would_lose_something_is_refused_by_field() {
        for (json, cause) in [
            (r#"{"id":1,"price":0.001}"#, "field `price`: 0.001 does not fit"),
            (r#"{"id":1,"price":123456}"#, "field `price`"),
            (r#"{"id":1.5,"price":1}"#, "field `id`"),
            (r#"{"id":1,"price":1,"weight":1e300}"#, "field `weight`"),
            (r#"{"price":1}"#, "field `id`: it is missing"),
            (r#"{"id":1,"price":1,"colour":2}"#, "no field `colour`"),
        ] {
            let error = round_trip(json).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
