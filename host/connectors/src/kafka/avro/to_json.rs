//! Writes an Avro value as JSON. The library's own conversion sorts fields, and gives a decimal's bytes.

use apache_avro::schema::{RecordSchema, UnionSchema};
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Schema};
use indexmap::IndexMap;
use serde::Serialize;

use super::{AvroSchema, NOTES, Path, TYPE, branch_name, from_json, short};

pub fn write(avro: &AvroSchema, value: Value, with_notes: bool, out: &mut Vec<u8>) -> Result<(), String> {
    JsonWriter { avro, with_notes, out, path: Path::default(), notes: IndexMap::new() }.value(value, avro.root())
}

/// Writes the contents of one record. A nested record gets its own writer.
struct JsonWriter<'a> {
    avro: &'a AvroSchema,
    with_notes: bool,
    out: &'a mut Vec<u8>,
    path: Path,
    notes: IndexMap<String, String>,
}

impl JsonWriter<'_> {
    fn value(&mut self, value: Value, schema: &Schema) -> Result<(), String> {
        match (value, self.avro.named(schema)) {
            (Value::Union(index, value), Schema::Union(union)) => self.branch(*value, index, union)?,
            (Value::Record(values), Schema::Record(record)) => self.record(values, record, false)?,
            (Value::Map(values), Schema::Map(map)) => {
                let mut entries: Vec<_> = values.into_iter().collect();
                entries.sort_by(|a, b| a.0.cmp(&b.0));
                self.out.push(b'{');
                for (name, value) in entries {
                    self.begin_member(&name);
                    self.within(&name, value, &map.types)?;
                }
                self.out.push(b'}');
            }
            (Value::Array(values), Schema::Array(array)) => {
                self.out.push(b'[');
                for (index, value) in values.into_iter().enumerate() {
                    self.out.extend((index > 0).then_some(b','));
                    self.within(index, value, &array.items)?;
                }
                self.out.push(b']');
            }
            (Value::Decimal(digits), Schema::Decimal(decimal)) => {
                self.out.extend(BigDecimal::new(digits.into(), decimal.scale as i64).to_plain_string().bytes());
            }
            (Value::BigDecimal(number), _) => self.out.extend(number.to_string().bytes()),
            (Value::Float(number), _) => self.float(&number, number.into()),
            (Value::Double(number), _) => self.float(&number, number),
            (value, _) => self.plain(&serde_json::Value::try_from(value).map_err(short)?),
        }
        Ok(())
    }

    fn within(&mut self, step: impl std::fmt::Display, value: Value, schema: &Schema) -> Result<(), String> {
        let length = self.path.enter(step);
        self.value(value, schema).map(|()| self.path.leave(length))
    }

    fn plain(&mut self, value: &(impl Serialize + ?Sized)) {
        serde_json::to_writer(&mut *self.out, value).expect("it is plain data");
    }

    fn begin_member(&mut self, name: &str) {
        if self.out.last() != Some(&b'{') {
            self.out.push(b',');
        }
        self.plain(name);
        self.out.push(b':');
    }

    /// JSON cannot express a number that is not finite, so such a number is written as null.
    fn float(&mut self, number: &impl Serialize, wide: f64) {
        self.plain(number);
        if !wide.is_finite() {
            let word = if wide.is_nan() {
                "NaN"
            } else if wide > 0.0 {
                "Infinity"
            } else {
                "-Infinity"
            };
            self.notes.insert(self.path.0.clone(), word.into());
        }
    }

    fn record(&mut self, values: Vec<(String, Value)>, record: &RecordSchema, is_named: bool) -> Result<(), String> {
        let avro = self.avro;
        let with_notes = self.with_notes;
        let mut inner = JsonWriter { avro, with_notes, out: self.out, path: Path::default(), notes: IndexMap::new() };
        inner.out.push(b'{');
        if is_named && with_notes {
            inner.begin_member(TYPE);
            inner.plain(&record.name.fullname(None));
        }
        for ((name, value), field) in values.into_iter().zip(&record.fields) {
            inner.begin_member(&name);
            inner.within(&name, value, &field.schema)?;
        }
        let notes = std::mem::take(&mut inner.notes);
        if with_notes && !notes.is_empty() {
            inner.begin_member(NOTES);
            inner.plain(&notes);
        }
        inner.out.push(b'}');
        Ok(())
    }

    fn branch(&mut self, value: Value, index: u32, union: &UnionSchema) -> Result<(), String> {
        let avro = self.avro;
        let own = avro.named(&union.variants()[index as usize]);
        let others =
            (0..).zip(union.variants()).filter(|(other, branch)| *other != index && !matches!(branch, Schema::Null));
        let mut others = others.map(|(_, branch)| avro.named(branch));
        match (value, own) {
            // Whether to name the type depends on the schema alone, so that all records of one type look alike.
            (Value::Record(values), Schema::Record(record)) => {
                self.record(values, record, others.any(|other| could_take(other, record)))
            }
            (Value::Null, _) => self.value(Value::Null, own),
            (value, _) => {
                let start = self.out.len();
                self.value(value, own)?;
                if self.with_notes
                    && others.next().is_some()
                    && from_json::choose(avro, &self.out[start..], union) != Some(index)
                {
                    self.notes.entry(self.path.0.clone()).or_insert_with(|| branch_name(own));
                }
                Ok(())
            }
        }
    }
}

fn could_take(branch: &Schema, record: &RecordSchema) -> bool {
    match branch {
        Schema::Map(_) => true,
        Schema::Record(other) => record.fields.iter().all(|field| other.lookup.contains_key(&field.name)),
        _ => false,
    }
}
