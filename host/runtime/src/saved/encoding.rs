//! Converts stored bytes to JSON and back, for the encodings that operators can declare.

use rmpv::Value as Packed;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tidemill_core::json;

const TEXT: u8 = 0x02;
const TUPLE: u8 = 0x05;
const ZERO: u8 = 0x14;
const FALSE: u8 = 0x26;
const TRUE: u8 = 0x27;

/// Returns the JSON form of `bytes`, if there is one, and whether `from_json` would restore their meaning.
pub(super) fn to_json(encoding: &str, bytes: &[u8]) -> (Option<Box<RawValue>>, bool) {
    let shown = match encoding {
        "msgpack" => {
            let mut rest = bytes;
            let value = rmpv::decode::read_value(&mut rest).ok().filter(|_| rest.is_empty());
            let shown = value.as_ref().and_then(|value| to_raw_value(value).ok());
            // An import reads no deeper than this.
            let is_shallow = |shown: &RawValue| json::is_json(shown.get().as_bytes(), &mut Default::default(), 100);
            let is_exact = shown.as_deref().is_some_and(is_shallow) && value.as_ref().is_some_and(fits_json);
            return (shown, is_exact);
        }
        "json" if json::is_json(bytes, &mut Default::default(), tidemill_core::limits::Caps::USUAL.nesting) => {
            let mut line = bytes.to_vec();
            json::flatten(&mut line);
            serde_json::from_slice(&line).ok()
        }
        "utf8" => str::from_utf8(bytes).ok().and_then(|text| to_raw_value(text).ok()),
        "ordered" => read_ordered(&mut &*bytes, 0).and_then(|key| to_raw_value(&key).ok()),
        _ => None,
    };
    // A map key must come back byte for byte, or it would be another key.
    let is_exact =
        shown.as_ref().is_some_and(|shown| encoding == "json" || from_json(encoding, shown).as_deref() == Ok(bytes));
    (shown, is_exact)
}

pub(super) fn from_json(encoding: &str, json: &RawValue) -> Result<Vec<u8>, String> {
    let json = json.get();
    let mut bytes = Vec::new();
    let cause = |error: serde_json::Error| error.to_string();
    match encoding {
        "msgpack" => {
            let value: Packed = serde_json::from_str(json).map_err(cause)?;
            rmpv::encode::write_value(&mut bytes, &value).expect("memory takes any write");
        }
        "json" => bytes.extend_from_slice(json.as_bytes()),
        "utf8" => bytes = serde_json::from_str::<String>(json).map_err(cause)?.into_bytes(),
        "ordered" => write_ordered(&serde_json::from_str(json).map_err(cause)?, &mut bytes)?,
        other => return Err(format!("the encoding `{other}` has no JSON form; give the bytes in hexadecimal")),
    }
    Ok(bytes)
}

fn fits_json(value: &Packed) -> bool {
    match value {
        Packed::Nil | Packed::Boolean(_) | Packed::Integer(_) => true,
        Packed::F32(_) | Packed::Binary(_) | Packed::Ext(..) => false,
        Packed::F64(number) => number.is_finite(),
        Packed::String(text) => text.is_str(),
        Packed::Array(items) => items.iter().all(fits_json),
        Packed::Map(members) => members.iter().all(|(name, value)| name.is_str() && fits_json(value)),
    }
}

/// Reads the SDKs' sortable key encoding, which `docs/guides/other-languages.md` specifies. Raw bytes have no JSON form.
fn read_ordered(bytes: &mut &[u8], depth: usize) -> Option<Value> {
    Some(match *bytes.split_off_first().filter(|_| depth < 64)? {
        tag @ (FALSE | TRUE) => (tag == TRUE).into(),
        TEXT => {
            let mut text = Vec::new();
            loop {
                match *bytes.split_off_first()? {
                    0 if bytes.first() != Some(&u8::MAX) => break String::from_utf8(text).ok()?.into(),
                    0 => text.extend(bytes.split_off_first().map(|_| 0)),
                    byte => text.push(byte),
                }
            }
        }
        TUPLE => {
            let mut items = Vec::new();
            while *bytes.first()? != 0 {
                items.push(read_ordered(bytes, depth + 1)?);
            }
            bytes.split_off_first();
            items.into()
        }
        tag if tag.abs_diff(ZERO) <= 8 => {
            let digits = bytes.split_off(..usize::from(tag.abs_diff(ZERO)))?;
            let magnitude =
                digits.iter().fold(0, |sum, &byte| sum << 8 | i128::from(if tag < ZERO { !byte } else { byte }));
            serde_json::Number::from_i128(if tag < ZERO { -magnitude } else { magnitude })?.into()
        }
        _ => return None,
    })
}

fn write_ordered(key: &Value, out: &mut Vec<u8>) -> Result<(), String> {
    match (key, key.as_number().and_then(serde_json::Number::as_i128)) {
        (_, Some(number)) => {
            let magnitude = number.unsigned_abs().to_be_bytes();
            let digits = &magnitude[magnitude.iter().take_while(|&&byte| byte == 0).count()..];
            out.push(if number < 0 { ZERO - digits.len() as u8 } else { ZERO + digits.len() as u8 });
            out.extend(digits.iter().map(|&byte| if number < 0 { !byte } else { byte }));
        }
        (Value::Bool(truth), _) => out.push(if *truth { TRUE } else { FALSE }),
        (Value::String(text), _) => {
            out.push(TEXT);
            out.extend(text.bytes().flat_map(|byte| std::iter::once(byte).chain((byte == 0).then_some(u8::MAX))));
            out.push(0);
        }
        (Value::Array(items), _) => {
            out.push(TUPLE);
            items.iter().try_for_each(|item| write_ordered(item, out))?;
            out.push(0);
        }
        _ => return Err(format!("{key} is not a whole number, text, a boolean or a list of those")),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(encoding: &str, hex: &str) -> (Option<String>, bool) {
        let (json, is_exact) = to_json(encoding, &hex::decode(hex).unwrap());
        (json.map(|json| json.get().into()), is_exact)
    }

    #[test]
    fn what_json_can_hold_goes_there_and_back() {
        for (encoding, hex, json) in [
            ("ordered", "16012c", "300"),
            ("ordered", "13fe", "-1"),
            ("ordered", "14", "0"),
            ("ordered", "0c7fffffffffffffff", "-9223372036854775808"),
            ("ordered", "1cffffffffffffffff", "18446744073709551615"),
            ("ordered", "026100ff00", r#""a\u0000""#),
            ("ordered", "05150127050000", "[1,true,[]]"),
            ("msgpack", "82a16201a161cb3ff0000000000000", r#"{"b":1,"a":1.0}"#),
            ("msgpack", "cb3fb999999999999a", "0.1"),
            ("utf8", "c3a9", r#""é""#),
            ("json", "5b315d", "[1]"),
        ] {
            assert_eq!(shown(encoding, hex), (Some(json.into()), true), "{hex}");
            assert_eq!(hex::encode(from_json(encoding, &RawValue::from_string(json.into()).unwrap()).unwrap()), hex);
        }
    }

    #[test]
    fn what_it_cannot_hold_is_marked() {
        for (encoding, hex) in [
            ("msgpack", "810102"),
            ("msgpack", "c40107"),
            ("msgpack", "cb7ff8000000000000"),
            ("msgpack", "0101"),
            ("ordered", "016100"),
            ("ordered", "1500"),
            ("utf8", "ff"),
            ("protobuf", "0801"),
        ] {
            assert!(!shown(encoding, hex).1, "{hex}");
        }
    }
}
