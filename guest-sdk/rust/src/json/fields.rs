//! Finds dotted paths, chosen at run time, in one pass over a record and with no allocation.

use std::ops::Range;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Raw;
use super::scan::{Node, Scanner};
use crate::bytes::{is_same, until};
use crate::codec::read_json;
use crate::{Error, Number, Result, ensure};

/// Reads one dotted path. See [`Fields`].
pub struct Field {
    fields: Fields,
    /// The text that precedes the value when this field is the first in the host's projection.
    label: Vec<u8>,
}

impl Field {
    pub(crate) fn new(fields: Fields) -> Self {
        let labels = fields.paths[0].split('.').map(|name| format!("{{{}:", serde_json::Value::from(name)));
        Self { label: labels.collect::<String>().into(), fields }
    }

    /// The path as it was given.
    pub fn path(&self) -> &str {
        &self.fields.paths[0]
    }

    /// The field's value; none if it is missing or null.
    pub fn get<'a, T: Deserialize<'a>>(&mut self, record: &'a Raw) -> Result<Option<T>> {
        self.first_token(record).and_then(read_json).map_or_else(|| self.fields.find(record)?.get(0), Ok)
    }

    /// The field's number. It is an error for the field to be missing or null.
    #[inline]
    pub fn number(&mut self, record: &Raw) -> Result<Number> {
        self.first_token(record).and_then(Number::small).map_or_else(|| self.find_number(record), Ok)
    }

    /// If the field comes first in the record, returns its JSON up to the next comma or brace. For a number, that is
    /// the whole value.
    #[inline(always)]
    fn first_token<'a>(&self, record: &'a Raw) -> Option<&'a [u8]> {
        let (label, rest) = record.as_ref().split_at_checked(self.label.len())?;
        rest.get(..until(rest, b',', b'}')).filter(|token| is_same(label, &self.label) && token.len() < rest.len())
    }

    #[inline(never)]
    fn find_number(&mut self, record: &Raw) -> Result<Number> {
        let found = self.fields.find(record)?;
        found.number(0)?.ok_or_else(|| {
            let state = found.json(0).map_or("missing", |_| "null");
            let path = &found.fields.paths[0];
            Error::new(format_args!("field `{path}` is {state}; expected a number"))
        })
    }
}

/// Reads several dotted paths.
///
/// A path is names joined by dots. In an array, a name made of digits is an index from 0. A member's name may itself
/// contain dots; in each object, the shortest name that leads to a value wins. Scanning stops once every path is found,
/// so the record is not fully validated as JSON.
pub struct Fields {
    paths: Vec<String>,
    root: Node,
    /// The location of each path's value in the last record.
    spans: Vec<Range<usize>>,
}

impl Fields {
    pub(crate) fn new(paths: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        let paths: Vec<String> = paths.into_iter().map(|p| p.as_ref().to_owned()).collect();
        let mut root = Node::default();
        for (index, path) in paths.iter().enumerate() {
            ensure!(!path.is_empty(), "a field's path is empty; write one such as \"price\" or \"order.total\"");
            let leaf = path.split('.').fold(&mut root, Node::child);
            leaf.slots.push(index);
        }
        let spans = vec![0..0; paths.len()];
        Ok(Self { paths, root, spans })
    }

    pub(crate) fn paths(&self) -> &[String] {
        &self.paths
    }

    /// Looks for every path in `record`. With no paths, the record is not read at all.
    #[inline]
    pub fn find<'r>(&mut self, record: &'r Raw) -> Result<Found<'_, 'r>> {
        let (json, wanted) = (record.as_ref(), self.paths.len());
        if wanted > 0 {
            self.spans.iter_mut().for_each(|span| span.end = 0);
            let mut scanner = Scanner { json, at: 0, spans: &mut self.spans, found: 0, met_dotted_name: false };
            let is_whole = scanner.value(&self.root).is_some();
            if scanner.found < wanted {
                if !is_whole {
                    // A full parse says what is wrong.
                    record.parse::<IgnoredAny>()?;
                }
                if scanner.met_dotted_name {
                    self.find_by_longer_names(json);
                }
            }
        }
        Ok(Found { fields: self, json })
    }

    /// Retries the missing paths, allowing names that contain dots. The first pass treats every dot as a separator.
    #[inline(never)]
    fn find_by_longer_names(&mut self, json: &[u8]) {
        for (path, span) in self.paths.iter().zip(&mut self.spans).filter(|(_, span)| Range::is_empty(span)) {
            *span = Scanner::search(json, path).unwrap_or_default();
        }
    }
}

/// The result of [`Fields::find`]. An `index` refers to the paths in the order that they were declared.
pub struct Found<'f, 'r> {
    fields: &'f Fields,
    json: &'r [u8],
}

impl<'r> Found<'_, 'r> {
    /// The field's JSON as it was written, which may be `null`; none if it is missing.
    #[inline]
    pub fn json(&self, index: usize) -> Option<&'r [u8]> {
        let span = &self.fields.spans[index];
        (!span.is_empty()).then(|| &self.json[span.clone()])
    }

    /// The field's value; none if it is missing or null.
    pub fn get<T: Deserialize<'r>>(&self, index: usize) -> Result<Option<T>> {
        if let Some(whole) = self.json(index).and_then(read_json) {
            return Ok(whole);
        }
        let json = str::from_utf8(self.json(index).unwrap_or(b"null"));
        let json = json.map_err(|error| self.blame(index, None, error.into()))?;
        super::read(json).map_err(|(inner, error)| self.blame(index, inner, error))
    }

    /// As [`get`](Self::get), but faster.
    #[inline]
    pub fn number(&self, index: usize) -> Result<Option<Number>> {
        match self.json(index).and_then(Number::small) {
            Some(small) => Ok(Some(small)),
            None => self.any_number(index),
        }
    }

    fn any_number(&self, index: usize) -> Result<Option<Number>> {
        let Some(json @ [b'-' | b'0'..=b'9', ..]) = self.json(index) else {
            return self.get(index);
        };
        let number = String::from_utf8_lossy(json).parse();
        number.map(Some).map_err(|error| self.blame(index, None, error))
    }

    fn blame(&self, index: usize, inner: Option<String>, error: Error) -> Error {
        let path = &self.fields.paths[index];
        match inner {
            Some(inner) => error.at(format_args!("field `{path}.{inner}`")),
            None => error.at(format_args!("field `{path}`")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_reach_objects_arrays_and_dotted_names() {
        let record = r#"{"a": {"b": 1, "c": [5, {"d": null}]}, "x.y": "2", "\u007a": 3}"#;
        let record = Raw::from(record.to_owned());
        let cases = [
            ("a.b", Some("1")),
            ("a.b", Some("1")),
            ("a.c", Some(r#"[5, {"d": null}]"#)),
            ("a.c.0", Some("5")),
            ("a.c.1.d", Some("null")),
            ("x.y", Some(r#""2""#)),
            ("z", Some("3")),
            ("a.c.2", None),
            ("a.b.deeper", None),
            ("b", None),
        ];
        let mut fields = Fields::new(cases.map(|(path, _)| path)).unwrap();
        let found = fields.find(&record).unwrap();
        for (index, (path, json)) in cases.into_iter().enumerate() {
            assert_eq!(found.json(index), json.map(str::as_bytes), "{path}");
        }
        assert_eq!(found.get::<u8>(5).unwrap(), Some(2));

        let empty = Raw::from("{}".to_owned());
        assert_eq!(fields.find(&empty).unwrap().json(0), None);
    }

    fn random_json(random: &mut fastrand::Rng, depth: u8) -> serde_json::Value {
        let kind = random.u8(if depth == 0 { 0..4 } else { 2..9 });
        let children = 0..random.usize(..5);
        match kind {
            0 => serde_json::Value::Null,
            1 => (f64::from(random.i8(..)) / 4.0).into(),
            2 => random.i64(..).into(),
            3 => {
                let letter = |_| random.choice(['x', 'x', 'é', '"', '\\', '}', '[']).unwrap();
                (0..children.end * 5).map(letter).collect::<String>().into()
            }
            4 => children.map(|_| random_json(random, depth - 1)).collect(),
            _ => (children).map(|_| (random.choice(NAMES).unwrap(), random_json(random, depth - 1))).collect(),
        }
    }

    const NAMES: [&str; 6] = ["a", "1", "a.a", "a.1", "say \"hi\"", "a name of some length"];

    fn resolve<'a>(value: &'a serde_json::Value, path: &str) -> Option<&'a serde_json::Value> {
        let member = |name: &str| value.get(name).or_else(|| value.get(name.parse::<usize>().ok()?));
        let mut dots = path.match_indices('.');
        dots.find_map(|(at, _)| resolve(member(&path[..at])?, &path[at + 1..])).or_else(|| member(path))
    }

    #[test]
    fn paths_find_what_a_full_parse_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut hits = 0;
        for _ in 0..6_000 {
            let value = random_json(&mut random, 3);
            let text = if random.bool() { format!("{value}") } else { format!(" {value:#}") };
            let mut path = |depth| (0..depth).map(|_| random.choice(NAMES).unwrap()).collect();
            let paths: [Vec<&str>; 3] = [path(1), path(2), path(3)];
            let paths = &paths[..random.usize(1..=3)];
            let mut fields = Fields::new(paths.iter().map(|path| path.join("."))).unwrap();

            let record = Raw::from(text.clone());
            let found = fields.find(&record).unwrap();
            for (index, path) in paths.iter().enumerate() {
                let got = found.json(index).map(|json| serde_json::from_slice(json).unwrap());
                assert_eq!(got.as_ref(), resolve(&value, &path.join(".")), "{path:?} in {text}");
                let cut = crate::testing::projection::cut(text.as_bytes(), &[path.join(".")]);
                let cut = serde_json::from_slice(&cut).unwrap();
                assert_eq!(got.as_ref(), resolve(&cut, &path.join(".")), "{path:?} in {text}, once cut");
                hits += usize::from(got.is_some());
            }
            // For a truncated record, any outcome except a panic is acceptable.
            let broken = Raw::from(text.as_bytes()[..random.usize(..text.len())].to_vec());
            let _ = fields.find(&broken).and_then(|found| found.number(0));
        }
        assert!(hits > 500);
    }

    #[test]
    fn a_record_that_is_not_json_is_an_error() {
        let mut fields = Fields::new(["a"]).unwrap();
        for text in ["", "hello", r#"{"b": 1"#, r#"{"b" 1}"#, r#"{"b": "\"#] {
            let error = fields.find(&text.to_owned().into()).err().unwrap();
            assert!(error.to_string().starts_with("not valid JSON"), "{text}");
        }
    }

    #[test]
    fn the_shortest_name_that_leads_to_a_value_is_taken() {
        for (path, record, expected) in [
            ("labels.app.kubernetes.io/name", r#"{"labels":{"app":1,"app.kubernetes.io/name":2}}"#, Some("2")),
            ("items.0.sku", r#"{"items":[{"sku":1}]}"#, Some("1")),
            ("items.01.a.b", r#"{"items":[0,{"a.b":1}]}"#, Some("1")),
            ("items.+0", r#"{"items":[1]}"#, None),
            ("a.b.c", r#"{"a.b.c":1,"a.b":{"c":2},"a":{"b.c":3}}"#, Some("3")),
            ("a.b.c", r#"{"a.b.c":1,"a.b":{"c":2},"a":{"b":{}}}"#, Some("2")),
            ("a.b", r#"{"a.b":1,"a":{"b":null}}"#, Some("null")),
            ("a.b", r#"{"a\u002eb":1}"#, Some("1")),
            ("No.", r#"{"No":0,"No.":1}"#, Some("1")),
        ] {
            let record = Raw::from(record.to_owned());
            let mut fields = Fields::new([path]).unwrap();
            assert_eq!(fields.find(&record).unwrap().json(0), expected.map(str::as_bytes), "{path}");
        }
    }
}
