//! A client for a Confluent-style schema registry, and the messages that name their schemas in it.

mod reader;
mod writer;

use std::fmt;

pub use reader::{Part, SchemaReader, unframed_json};
use reqwest::blocking::RequestBuilder;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use tidemill_core::error::{At, excerpt};
use tidemill_core::{Error, Result};
pub use writer::{SchemaWriter, Subject};

use super::avro::AvroSchema;
use super::http::{Service, parse_url};

/// Bounds a chain of schemas that refer to each other.
const REFERENCES_MAX: usize = 1000;
/// A registry's own codes for a missing subject, version or schema. Any other 404 is about the URL.
const MISSING_CODES: std::ops::RangeInclusive<u32> = 40401..=40409;

#[derive(Clone)]
pub struct Registry(Service);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SchemaKind {
    Avro,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SchemaId {
    Number(u32),
    Guid(u128),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Guid(guid) => {
                let hex = format!("{guid:032x}");
                write!(f, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
            }
        }
    }
}

#[derive(Deserialize)]
struct Entry {
    #[serde(default)]
    id: u32,
    #[serde(default)]
    schema: String,
    /// `None` for Avro.
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize, PartialEq)]
struct Reference {
    subject: String,
    version: i64,
}

/// What is needed to read or write by a schema.
enum Codec {
    Avro(AvroSchema),
    /// The value is plain JSON. Like Confluent's serializers by default, Tidemill does not validate it.
    Json {
        is_string: bool,
    },
}

/// Why there is no codec for a schema.
enum Fault {
    /// The schema may appear later, since a registry's replicas lag.
    Missing(String),
    Unusable(String),
}

impl Registry {
    pub fn new(url: &str, ca_pem: Option<&[u8]>) -> Result<Self, String> {
        let url = parse_url(url).ok_or("`registry` is a URL such as \"https://user:password@host:8081\"")?;
        Service::new(url, "the schema registry", "registry_ca", ca_pem).map(Self)
    }

    fn place(&self) -> String {
        self.0.place()
    }

    /// Makes a request. Returns `None` if the subject, version or schema does not exist.
    fn call(
        &self,
        method: Method,
        path: &[&str],
        query: Option<&str>,
        with: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Option<Entry>> {
        let mut url = self.0.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        url.set_query(query);
        let (status, body) = self.0.send(|http| with(http.request(method, url)))?;
        let answer = || format!("it answers {status}: {}", excerpt(&body, 300));
        match status {
            _ if status.is_success() => serde_json::from_slice(&body).map(Some).at(self.place()),
            // Older registries have no route for GUIDs.
            StatusCode::NOT_FOUND if says_missing(&body) || path.starts_with(&["schemas", "guids"]) => Ok(None),
            // A proxy may answer 404 while the registry behind it restarts.
            StatusCode::NOT_FOUND => Err(Error::unavailable(self.place(), answer())),
            _ => Err(Error::io(
                self.place(),
                format!("{}; check `registry`, its user and password, and the schema", answer()),
            )),
        }
    }

    fn by_id(&self, id: SchemaId) -> Result<Option<Entry>> {
        let route = if let SchemaId::Number(_) = id { "ids" } else { "guids" };
        self.call(Method::GET, &["schemas", route, &id.to_string()], None, |request| request)
    }

    fn latest(&self, subject: &str) -> Result<Option<Entry>> {
        self.call(Method::GET, &["subjects", subject, "versions", "latest"], None, |request| request)
    }

    /// Fetches a referenced schema even if it is soft-deleted, because messages outlive such deletions.
    fn referred(&self, Reference { subject, version }: &Reference) -> Result<Option<Entry>> {
        let path = ["subjects", subject, "versions", &version.to_string()];
        self.call(Method::GET, &path, Some("deleted=true"), |request| request)
    }

    fn register(&self, subject: &str, schema: &str, kind: SchemaKind) -> Result<Option<Entry>> {
        // Registries that know only Avro refuse `schemaType`, so leave it out for Avro.
        let kind = (kind == SchemaKind::Json).then(|| "JSON".to_owned());
        let mut body = serde_json::json!({ "schema": schema });
        kind.iter().for_each(|kind| body["schemaType"] = kind.as_str().into());
        let entry = self.call(Method::POST, &["subjects", subject, "versions"], None, |request| {
            request.header("content-type", "application/vnd.schemaregistry.v1+json").body(body.to_string())
        })?;
        Ok(entry.map(|entry| Entry { schema: schema.into(), kind, ..entry }))
    }

    /// Builds the codec for an entry, and fetches the schemas that the entry refers to.
    fn codec(&self, entry: Entry) -> Result<Result<Codec, Fault>> {
        match entry.kind.as_deref().unwrap_or("AVRO") {
            "AVRO" => {}
            "JSON" => {
                let schema: serde_json::Value = serde_json::from_str(&entry.schema).unwrap_or_default();
                return Ok(Ok(Codec::Json { is_string: schema["type"] == "string" }));
            }
            kind => {
                return Ok(Err(Fault::Unusable(format!("it is {kind}, and only Avro and JSON Schema are built in"))));
            }
        }
        let mut texts = Vec::new();
        if let Err(fault) = self.gather(entry, &mut Vec::new(), &mut texts)? {
            return Ok(Err(fault));
        }
        let own = texts.pop().expect("it gathers itself last");
        Ok(AvroSchema::parse(&own, &texts).map(Codec::Avro).map_err(Fault::Unusable))
    }

    fn gather(&self, entry: Entry, seen: &mut Vec<Reference>, texts: &mut Vec<String>) -> Result<Result<(), Fault>> {
        for reference in entry.references.into_iter().flatten() {
            if seen.contains(&reference) {
                continue;
            }
            if seen.len() == REFERENCES_MAX {
                return Ok(Err(Fault::Unusable(format!("it refers to more than {REFERENCES_MAX} others"))));
            }
            let Some(found) = self.referred(&reference)? else {
                let Reference { subject, version } = reference;
                let why = format!("it refers to version {version} of `{subject}`, which is not in {}", self.place());
                return Ok(Err(Fault::Missing(why)));
            };
            seen.push(reference);
            if let Err(fault) = self.gather(found, seen, texts)? {
                return Ok(Err(fault));
            }
        }
        texts.push(entry.schema);
        Ok(Ok(()))
    }
}

fn says_missing(body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Refusal {
        error_code: u32,
    }
    serde_json::from_slice(body).is_ok_and(|Refusal { error_code }| MISSING_CODES.contains(&error_code))
}
