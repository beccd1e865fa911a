//! The small value types of a pipeline file, each with a message that shows how to write it.

use std::borrow::Borrow;
use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::{self, Deserialize, Deserializer, Visitor};
use tidemill_connectors::format::Encoding;
use tidemill_core::plan::TimePlan;

/// Deserializes a string with `parse`. Errors say that `expected` was expected.
fn from_text<'de, D: Deserializer<'de>, T>(
    from: D,
    expected: &'static str,
    parse: fn(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    struct Text<T>(&'static str, fn(&str) -> Result<T, String>);

    impl<T> Visitor<'_> for Text<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(self.0)
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            self.1(text).map_err(|why| E::custom(format!("{why}; expected {}", self.0)))
        }
    }
    from.deserialize_str(Text(expected, parse))
}

/// A duration such as "250ms", "5s", "1m", "24h" or "7d".
#[derive(Clone, Copy, JsonSchema)]
#[schemars(with = "String")]
pub struct Span(pub Duration);

pub fn parse_span(text: &str) -> Result<Duration, String> {
    // The library would read "5M" as five months, which is seldom what was meant.
    if text.contains('M') {
        return Err("`M` could mean minutes or months".into());
    }
    humantime::parse_duration(text).map_err(|error| error.to_string())
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from_text(from, r#"a duration such as "250ms", "5s", "1m", "24h" or "7d""#, |text| parse_span(text).map(Self))
    }
}

/// A size such as "512MiB".
#[derive(Clone, Copy, JsonSchema)]
#[schemars(with = "String")]
pub struct Size(pub usize);

pub fn parse_size(text: &str) -> Result<usize, String> {
    let size: bytesize::ByteSize = text.parse().map_err(|_| format!("{text:?} is not a size"))?;
    usize::try_from(size.0).map_err(|error| error.to_string())
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from_text(from, r#"a size such as "512MiB""#, |text| parse_size(text).map(Self))
    }
}

/// A time zone such as "Europe/Paris" or "+02:00".
#[derive(JsonSchema)]
#[schemars(with = "String")]
pub struct Zone(pub jiff::tz::TimeZone);

impl<'de> Deserialize<'de> for Zone {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from_text(from, r#"a time zone such as "Europe/Paris" or "+02:00""#, |text| {
            jiff::fmt::temporal::DateTimeParser::new()
                .parse_time_zone(text)
                .map(Self)
                .map_err(|error| error.to_string())
        })
    }
}

/// Checks a time zone's name, and returns it.
pub fn parse_zone(text: &str) -> Result<String, String> {
    let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text);
    zone.map(|_| text.into()).map_err(|_| "give a time zone such as Europe/Paris or +02:00".into())
}

impl Zone {
    pub fn name(&self) -> Option<String> {
        jiff::fmt::temporal::DateTimePrinter::new().time_zone_to_string(&self.0).ok()
    }
}

#[derive(Clone, PartialEq, Eq, Hash, JsonSchema)]
pub struct Name(#[schemars(regex(pattern = "^[A-Za-z0-9_-]{1,64}$"))] pub String);

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let name = String::deserialize(from)?;
        tidemill_core::declaration::check_name(&name).map_err(de::Error::custom)?;
        Ok(Self(name))
    }
}

#[derive(Clone, Copy, JsonSchema)]
#[schemars(with = "String")]
pub struct Delay(pub Duration);

impl<'de> Deserialize<'de> for Delay {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from_text(from, r#"a duration such as "5s" or "24h", or "all""#, |text| {
            if text == "all" { Ok(TimePlan::DELAY_ALL) } else { parse_span(text) }.map(Self)
        })
    }
}

#[derive(Clone, Copy, JsonSchema)]
#[schemars(with = "String")]
pub struct Charset(pub &'static Encoding);

impl<'de> Deserialize<'de> for Charset {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from_text(from, r#"an encoding such as "windows-1252", "latin1", "utf-16" or "shift_jis""#, |text| {
            Encoding::for_label_no_replacement(text.as_bytes()).map(Self).ok_or(format!("{text:?} is not known"))
        })
    }
}

#[derive(Clone, Copy, JsonSchema)]
#[schemars(with = "String")]
pub struct Separator(pub u8);

impl<'de> Deserialize<'de> for Separator {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from_text(from, r#"one ASCII character, such as ";" or "\t""#, |text| match text.as_bytes() {
            [byte] if !b"\"\r\n".contains(byte) => Ok(Self(*byte)),
            _ => Err(format!("{text:?} cannot separate cells")),
        })
    }
}
