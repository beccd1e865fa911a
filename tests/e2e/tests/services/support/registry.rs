//! A stand-in for a Confluent schema registry: the calls that Tidemill makes, behind a password.

use std::sync::{Arc, Mutex};

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use tidemill_e2e::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::{RUNTIME, Relay};

/// Above a byte, so that the order of an id's bytes matters.
const FIRST_ID: usize = 300;
/// `reader:` and the password, in Base64.
const AUTHORIZATION: &str = "Basic cmVhZGVyOm9wZW4tc2VzYW1l";

/// In the order of their ids.
type Schemas = Arc<Mutex<Vec<Entry>>>;

#[derive(Clone, PartialEq)]
struct Entry {
    subject: String,
    schema: Value,
    references: Vec<Value>,
}

impl Entry {
    fn new(subject: &str, schema: Value) -> Self {
        Self { subject: subject.into(), schema, references: Vec::new() }
    }
}

pub struct Registry {
    pub relay: Relay,
    schemas: Schemas,
    server: JoinHandle<()>,
}

impl Registry {
    pub const PASSWORD: &str = "open-sesame";

    pub fn new() -> Self {
        let schemas = Schemas::default();
        let routes = Router::new()
            .route("/schemas/ids/{id}", get(by_id))
            .route("/subjects/{subject}/versions", post(register))
            .route("/subjects/{subject}/versions/{version}", get(by_version))
            .layer(middleware::from_fn(check_password))
            .with_state(schemas.clone());
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let relay = Relay::http(&listener.local_addr().unwrap().to_string());
        Self { relay, schemas, server: RUNTIME.spawn(async { axum::serve(listener, routes).await.unwrap() }) }
    }

    /// The member of a `kafka` table that names it.
    pub fn member(&self) -> String {
        format!(r#"registry = "http://reader:{}@{}""#, Self::PASSWORD, self.relay.address)
    }

    pub fn add(&self, subject: &str, schema: Value) -> u32 {
        add(&self.schemas, Entry::new(subject, schema))
    }

    /// The schema uses the type `name`, which the first version of the subject of that name defines.
    pub fn add_referring(&self, subject: &str, schema: Value, name: &str) -> u32 {
        let references = vec![json!({"name": name, "subject": name, "version": 1})];
        add(&self.schemas, Entry { references, ..Entry::new(subject, schema) })
    }

    pub fn id_of(&self, subject: &str, schema: &Value) -> Option<u32> {
        let schemas = self.schemas.lock().unwrap();
        let index = schemas.iter().position(|entry| entry.subject == subject && entry.schema == *schema)?;
        Some((FIRST_ID + index) as u32)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn add(schemas: &Schemas, entry: Entry) -> u32 {
    let mut schemas = schemas.lock().unwrap();
    if !schemas.contains(&entry) {
        schemas.push(entry.clone());
    }
    (FIRST_ID + schemas.iter().position(|found| *found == entry).unwrap()) as u32
}

fn refusal(status: StatusCode, code: u32, message: &str) -> Response {
    (status, Json(json!({"error_code": code, "message": message}))).into_response()
}

async fn check_password(request: Request, next: Next) -> Response {
    match request.headers().get("authorization") {
        Some(given) if given == AUTHORIZATION => next.run(request).await,
        _ => refusal(StatusCode::UNAUTHORIZED, 401, "Unauthorized"),
    }
}

async fn by_id(State(schemas): State<Schemas>, Path(id): Path<usize>) -> Response {
    match schemas.lock().unwrap().get(id.wrapping_sub(FIRST_ID)) {
        Some(entry) => {
            Json(json!({"schema": entry.schema.to_string(), "references": entry.references})).into_response()
        }
        None => refusal(StatusCode::NOT_FOUND, 40403, "Schema not found"),
    }
}

async fn register(State(schemas): State<Schemas>, Path(subject): Path<String>, Json(body): Json<Value>) -> Response {
    match body["schema"].as_str().and_then(|text| serde_json::from_str(text).ok()) {
        Some(schema) => Json(json!({"id": add(&schemas, Entry::new(&subject, schema))})).into_response(),
        None => refusal(StatusCode::UNPROCESSABLE_ENTITY, 42201, "Invalid schema"),
    }
}

async fn by_version(State(schemas): State<Schemas>, Path((subject, version)): Path<(String, String)>) -> Response {
    let schemas = schemas.lock().unwrap();
    let versions: Vec<_> = (FIRST_ID..).zip(schemas.iter()).filter(|(_, entry)| entry.subject == subject).collect();
    let version = if version == "latest" { versions.len() } else { version.parse().unwrap() };
    let Some((id, Entry { schema, references, .. })) = versions.get(version.wrapping_sub(1)) else {
        return refusal(StatusCode::NOT_FOUND, 40401, "Subject not found");
    };
    let schema = schema.to_string();
    Json(json!({"subject": subject, "version": version, "id": id, "schema": schema, "references": references}))
        .into_response()
}
