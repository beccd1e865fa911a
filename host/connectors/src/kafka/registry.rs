//! A client for a Confluent-style schema registry.

use std::sync::LazyLock;

use apache_avro::Schema;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tidemill_engine::error::{At, excerpt};
use tidemill_engine::{Error, Result};
use url::Url;

use super::client::REQUEST_WAIT;

/// Bounds a chain of schemas that refer to each other.
const REFERENCES_MAX: usize = 1000;

static HTTP: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| Client::builder().timeout(REQUEST_WAIT).build());

/// Has no `Debug`, since the URL may hold a password.
#[derive(Clone)]
pub struct Registry(Url);

#[derive(Deserialize)]
pub struct Entry {
    #[serde(default)]
    pub id: u32,
    #[serde(default)]
    schema: String,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Deserialize, PartialEq)]
struct Reference {
    subject: String,
    version: i64,
}

/// A schema, after those that it refers to.
pub type Schemas = Vec<Schema>;

impl Registry {
    pub fn new(url: &str) -> Result<Self, String> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self).ok_or("`registry` is a URL such as \"https://user:password@host:8081\"".into())
    }

    pub(super) fn place(&self) -> String {
        format!("the schema registry at {}", self.0.origin().ascii_serialization())
    }

    /// `None` if there is no such thing.
    fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        with: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Option<T>> {
        let mut url = self.0.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        let unavailable = |error: reqwest::Error| {
            let error = error.without_url();
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
            Error::unavailable(self.place(), causes.last().expect("there is the error itself"))
        };
        let response = with(HTTP.as_ref().at(self.place())?.request(method, url)).send().map_err(unavailable)?;
        let (status, body) = (response.status(), response.bytes().map_err(unavailable)?);
        let answer = || format!("it answers {status}: {}", excerpt(&body, 300));
        match status {
            StatusCode::NOT_FOUND => Ok(None),
            _ if status.is_success() => serde_json::from_slice(&body).map(Some).at(self.place()),
            _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Err(Error::unavailable(self.place(), answer()))
            }
            _ => Err(Error::io(
                self.place(),
                format!("{}; check `registry`, its user and password, and the schema", answer()),
            )),
        }
    }

    pub(super) fn by_id(&self, id: u32) -> Result<Option<Entry>> {
        self.call(Method::GET, &["schemas", "ids", &id.to_string()], |request| request)
    }

    pub(super) fn by_subject(&self, subject: &str, version: &str) -> Result<Option<Entry>> {
        self.call(Method::GET, &["subjects", subject, "versions", version], |request| request)
    }

    pub(super) fn register(&self, subject: &str, schema: &str) -> Result<Option<Entry>> {
        let entry: Option<Entry> = self.call(Method::POST, &["subjects", subject, "versions"], |request| {
            request
                .header("content-type", "application/vnd.schemaregistry.v1+json")
                .body(serde_json::json!({ "schema": schema }).to_string())
        })?;
        Ok(entry.map(|entry| Entry { schema: schema.into(), ..entry }))
    }

    /// Fetches what the entry refers to. The inner error is the schema's own fault.
    pub(super) fn resolve(&self, entry: Entry) -> Result<Result<Schemas, String>> {
        if let Some(kind) = entry.kind.as_ref().filter(|kind| *kind != "AVRO") {
            return Ok(Err(format!("it is {kind}, not Avro")));
        }
        let mut texts = Vec::new();
        if let Err(why) = self.gather(entry, &mut Vec::new(), &mut texts)? {
            return Ok(Err(why));
        }
        let own = texts.pop().expect("it gathers itself last");
        let parsed = Schema::parse_str_with_list(&own, &texts).map_err(|error| error.to_string());
        Ok(parsed.map(|(own, others)| others.into_iter().chain([own]).collect()))
    }

    fn gather(&self, entry: Entry, seen: &mut Vec<Reference>, texts: &mut Vec<String>) -> Result<Result<(), String>> {
        for reference in entry.references {
            if seen.contains(&reference) {
                continue;
            }
            let found = self.by_subject(&reference.subject, &reference.version.to_string())?;
            let Some(found) = found.filter(|_| seen.len() < REFERENCES_MAX) else {
                return Ok(Err(format!("it refers to `{}`, which cannot be had", reference.subject)));
            };
            seen.push(reference);
            if let Err(why) = self.gather(found, seen, texts)? {
                return Ok(Err(why));
            }
        }
        texts.push(entry.schema);
        Ok(Ok(()))
    }
}
