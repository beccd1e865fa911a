//! Converts values from one type to another.

use jiff::tz::TimeZone;
use tidemill_core::error::excerpt;
use tidemill_core::plan::TimePlan;

use super::calendar::{self, DAY_MILLIS};
use super::json::{self, Reader, Spelling};
use super::{Computed, Decimal, Type, Value, parse, print};

/// A conversion between two types.
#[derive(Clone, Debug)]
pub struct Cast {
    from: Type,
    to: Type,
    rule: Rule,
    zone: TimeZone,
}

/// How a value is converted.
#[derive(Clone, Debug)]
enum Rule {
    Identity,
    /// Between numbers and booleans.
    Number,
    /// Between TIMESTAMP, DATE and TIME.
    Time,
    ToString,
    FromString(Box<Reader>),
    ToJson,
    FromJson(Box<Reader>),
    /// Converts each element of an ARRAY, each value of a MAP, or each field of a ROW by its position.
    Parts(Vec<Part>),
}

/// Converts one part of a nested value.
#[derive(Clone, Debug)]
struct Part {
    reader: Reader,
    cast: Cast,
}

impl Cast {
    /// The error says why SQL has no such conversion, and what to write instead.
    pub fn new(from: &Type, to: &Type, zone: &TimeZone) -> Result<Self, String> {
        let is_number = |kind: &Type| kind.is_numeric() || *kind == Type::Boolean;
        let parts = |pairs: Vec<(&Type, &Type)>| {
            pairs.into_iter().map(|(from, to)| Part::new(from, to, zone)).collect::<Result<_, _>>().map(Rule::Parts)
        };
        let rule = match (from, to) {
            _ if keeps_values(from, to) => Rule::Identity,
            (_, Type::Null) => return Err(refusal(from, to)),
            _ if is_number(from) && is_number(to) => Rule::Number,
            (Type::Timestamp, Type::Date | Type::Time) | (Type::Date | Type::Time, Type::Timestamp) => Rule::Time,
            (Type::Json, _) => Rule::FromJson(Box::new(reader(to, zone))),
            (_, Type::String) => Rule::ToString,
            // A BIGINT is read as a NUMBER, and then truncated.
            (Type::String, Type::BigInt) => Rule::FromString(Box::new(reader(&Type::Number, zone))),
            (Type::String, _) => Rule::FromString(Box::new(reader(to, zone))),
            (_, Type::Json) => Rule::ToJson,
            (Type::Array(from), Type::Array(to)) | (Type::Map(from), Type::Map(to)) => parts(vec![(from, to)])?,
            (Type::Row(from), Type::Row(to)) if from.len() == to.len() => {
                parts(from.iter().zip(to).map(|((_, from), (_, to))| (from, to)).collect())?
            }
            _ => return Err(refusal(from, to)),
        };
        Ok(Self { from: from.clone(), to: to.clone(), rule, zone: zone.clone() })
    }

    /// Whether every value stays as it is, as from BIGINT to NUMBER.
    pub fn is_identity(&self) -> bool {
        matches!(self.rule, Rule::Identity)
    }

    /// NULL gives NULL.
    pub fn apply(&self, value: &Value) -> Computed {
        let result = match (&self.rule, value) {
            (Rule::Identity, _) | (_, Value::Null) => return Ok(value.clone()),
            (Rule::Number, _) => self.number(value),
            (Rule::Time, Value::Int(time)) => return self.time(*time).map(Value::Int),
            (Rule::ToString, _) => return Ok(self.string(value)),
            (Rule::ToJson, _) => return Ok(written(|out| json::write(value, &self.from, out))),
            (Rule::FromString(reader), Value::Text(text)) => self.parse(reader, text.trim().as_bytes()),
            (Rule::FromJson(reader), Value::Text(json)) => reader.read_value(json.as_bytes()),
            (Rule::Parts(parts), Value::Text(json)) => return self.nested(parts, json),
            _ => Err(format!("which is not a {}", self.from)),
        };
        result.map_err(|why| self.explain(value, &why))
    }

    #[cold]
    fn explain(&self, value: &Value, why: &str) -> String {
        let mut shown = Vec::new();
        json::write(value, &self.from, &mut shown);
        let shown = excerpt(&shown, 60);
        // What a reason says about times is meant for a source, and names its settings.
        let why = match self.to {
            Type::Timestamp | Type::Date => {
                "which is not a time in an unambiguous spelling; give its format to TO_TIMESTAMP, or a number to \
                 TO_TIMESTAMP_LTZ"
            }
            _ => why,
        };
        format!("the cast to {} was given {shown}, {why}; TRY_CAST gives NULL instead", self.to)
    }

    #[inline]
    fn number(&self, value: &Value) -> Computed {
        let value = if let Value::Bool(truth) = value { &Value::Int((*truth).into()) } else { value };
        let exact =
            || if let Value::Double(number) = value { Some(Decimal::from_f64(*number)) } else { value.as_decimal() };
        let result = match (&self.to, value) {
            (Type::Boolean, _) => Some(Value::Bool(!matches!(value, Value::Int(0) | Value::Double(0.0)))),
            (Type::Double, _) => value.as_double().and_then(|number| Value::double(number).ok()),
            (Type::BigInt | Type::Number, Value::Int(_)) => Some(value.clone()),
            (Type::BigInt, Value::Double(number)) => {
                (i64::MIN as f64..i64::MAX as f64).contains(number).then_some(Value::Int(*number as i64))
            }
            (Type::BigInt, _) => exact().and_then(|number| number.truncated(0).to_i64()).map(Value::Int),
            (Type::Decimal { precision, scale }, _) => {
                let rounded = exact().map(|number| number.rounded((*scale).into()));
                rounded.filter(|number| number.fits(precision - scale)).map(Value::from)
            }
            _ => exact().map(Value::from),
        };
        result.ok_or_else(|| format!("which does not fit in a {}", self.to))
    }

    fn time(&self, time: i64) -> Computed<i64> {
        match (&self.from, &self.to) {
            (_, Type::Date) => Ok(calendar::checked(calendar::to_local(time, &self.zone))?.div_euclid(DAY_MILLIS)),
            (_, Type::Time) => Ok(calendar::to_local(time, &self.zone).rem_euclid(DAY_MILLIS)),
            (Type::Date, _) => calendar::from_local(time.saturating_mul(DAY_MILLIS), &self.zone),
            // A TIME falls on the first day of 1970.
            _ => calendar::from_local(time, &self.zone),
        }
    }

    /// Spells a value as Flink does, apart from an interval, which is in ISO 8601, and a nested value, which is JSON.
    fn string(&self, value: &Value) -> Value {
        match (value, &self.from) {
            (Value::Bool(truth), _) => Value::from(if *truth { "TRUE" } else { "FALSE" }),
            (Value::Int(number), Type::BigInt | Type::Number) => Value::from(itoa::Buffer::new().format(*number)),
            (Value::Int(time), Type::Timestamp) => {
                written(|out| print::date_and_time(calendar::to_local(*time, &self.zone), b' ', out))
            }
            (Value::Int(time), Type::Time) if time % 1000 == 0 => written(|out| {
                print::int(*time, &Type::Time, out);
                out.truncate("10:00:00".len());
            }),
            (Value::Int(number), kind) => written(|out| print::int(*number, kind, out)),
            (Value::Decimal(number), kind) => written(|out| print::decimal(*number, kind, out)),
            (Value::Double(number), _) => written(|out| print::double(*number, out)),
            (Value::Null | Value::Text(_), _) => value.clone(),
        }
    }

    fn parse(&self, reader: &Reader, text: &[u8]) -> Computed {
        match self.to {
            Type::BigInt => self.number(&reader.read_text(text)?),
            Type::Timestamp | Type::Date if parse::is_number(text) => Err("which is a number".into()),
            _ => reader.read_text(text),
        }
    }

    fn nested(&self, parts: &[Part], json: &str) -> Computed {
        let misfit = || format!("{} is not a valid {}", excerpt(json.as_bytes(), 60), self.from);
        let members = || json::members(json).ok_or_else(misfit);
        let mut out = Vec::new();
        match (&self.from, &self.to) {
            (Type::Row(from), Type::Row(to)) => {
                let members: hashbrown::HashMap<_, _> = members()?.into_iter().collect();
                for (((old, _), (new, _)), part) in from.iter().zip(to).zip(parts) {
                    part.append(Some(new), members.get(old).unwrap_or(&"null"), &mut out)?;
                }
            }
            (Type::Map(_), _) => {
                members()?.iter().try_for_each(|(name, value)| parts[0].append(Some(name), value, &mut out))?;
            }
            _ => {
                let elements = json::elements(json).ok_or_else(misfit)?;
                elements.iter().try_for_each(|element| parts[0].append(None, element, &mut out))?;
            }
        }
        let list = String::from_utf8_lossy(&out);
        let json = if matches!(self.to, Type::Array(_)) { format!("[{list}]") } else { format!("{{{list}}}") };
        Ok(Value::Text(json.into()))
    }
}

impl Part {
    fn new(from: &Type, to: &Type, zone: &TimeZone) -> Result<Self, String> {
        // A part in which no value was seen may still hold one of the new type.
        let from = if *from == Type::Null { to } else { from };
        Ok(Self { reader: reader(from, zone), cast: Cast::new(from, to, zone)? })
    }

    /// Appends a converted member or element to a list that has no brackets yet.
    fn append(&self, name: Option<&str>, json: &str, list: &mut Vec<u8>) -> Computed<()> {
        let value = self.reader.read(json.as_bytes()).map_err(|why| format!("a part of the nested value {why}"))?;
        if !list.is_empty() {
            list.push(b',');
        }
        if let Some(name) = name {
            json::write_string(name, list);
            list.push(b':');
        }
        json::write(&self.cast.apply(&value)?, &self.cast.to, list);
        Ok(())
    }
}

fn keeps_values(from: &Type, to: &Type) -> bool {
    match (from, to) {
        _ if from == to => true,
        (Type::Null, _) | (Type::BigInt | Type::Decimal { .. }, Type::Number) => true,
        (Type::Interval | Type::Months, Type::BigInt) | (Type::BigInt, Type::Interval | Type::Months) => true,
        (Type::Array(_) | Type::Map(_) | Type::Row(_), Type::Json | Type::String) => true,
        // Both are objects, and a member's type is checked when the member is read.
        (Type::Row(_), Type::Map(_)) | (Type::Map(_), Type::Row(_)) => true,
        (_, Type::Decimal { precision, scale: room }) => {
            from.places().is_some_and(|(whole, scale)| whole <= precision - room && scale <= *room)
        }
        _ => false,
    }
}

fn reader(kind: &Type, zone: &TimeZone) -> Reader {
    let time = TimePlan { zone: zone.clone(), ..TimePlan::new(None) };
    Reader::new(kind.clone(), Spelling { time, ..Spelling::plain() })
}

/// The text that `write` appends. A buffer is kept for each thread, so that short text needs no allocation.
fn written(write: impl FnOnce(&mut Vec<u8>)) -> Value {
    thread_local! {
        static BUFFER: std::cell::RefCell<Vec<u8>> = const { std::cell::RefCell::new(Vec::new()) };
    }
    BUFFER.with_borrow_mut(|buffer| {
        buffer.clear();
        write(buffer);
        Value::from(&*String::from_utf8_lossy(buffer))
    })
}

fn refusal(from: &Type, to: &Type) -> String {
    let advice = match (from, to) {
        (_, Type::Timestamp | Type::Date | Type::Time) if from.is_numeric() => {
            "write TO_TIMESTAMP_LTZ(x, 3) for epoch milliseconds, or TO_TIMESTAMP_LTZ(x, 0) for seconds"
        }
        (Type::Timestamp | Type::Date | Type::Time, _) if to.is_numeric() => {
            "write EXTRACT(EPOCH FROM x) for the seconds since 1970, or EXTRACT with another unit"
        }
        (_, Type::Interval | Type::Months) if from.is_numeric() => "multiply instead, as in x * INTERVAL '1' SECOND",
        (Type::Interval | Type::Months, _) if to.is_numeric() => {
            "cast it to BIGINT first, which gives milliseconds or months"
        }
        (Type::Row(_), Type::Row(_)) => {
            "fields are matched by position, so both need as many; to match by name, cast to JSON first"
        }
        _ if from.is_nested() => "take a value out of it first, as in x.name or x[1]",
        _ => "SQL has no such conversion, but any value can be cast to STRING",
    };
    format!("cannot cast {from} to {to}; {advice}")
}
