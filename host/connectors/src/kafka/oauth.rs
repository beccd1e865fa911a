//! Logs clients in with SASL/OAUTHBEARER: gets tokens by OAuth's client credentials grant, and renews them in time.
//!
//! librdkafka does this only when it is built with libcurl, so its properties for it are taken over here.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use serde_json::Value;
use tidemill_core::error::{At, excerpt};
use tidemill_core::{Error, Result};

use super::client::{AnyClient, now_millis};
use super::http::{Service, parse_url};
use super::native;

const METHOD: &str = "sasl.oauthbearer.method";
const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
const CLIENT_ID_ALIAS: &str = "sasl.oauthbearer.client.credentials.client.id";
const CLIENT_SECRET_ALIAS: &str = "sasl.oauthbearer.client.credentials.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const GRANT: &str = "sasl.oauthbearer.grant.type";
/// This property names a claim that only the broker acts on.
const SUBJECT_CLAIM: &str = "sasl.oauthbearer.sub.claim.name";
const CA_FILE: &str = "https.ca.location";
const CA_PEM: &str = "https.ca.pem";
/// The properties that are handled here, and must not be passed to librdkafka.
pub const PROPERTIES: [&str; 12] = [
    METHOD,
    ENDPOINT,
    CLIENT_ID,
    CLIENT_SECRET,
    CLIENT_ID_ALIAS,
    CLIENT_SECRET_ALIAS,
    SCOPE,
    EXTENSIONS,
    GRANT,
    SUBJECT_CLAIM,
    CA_FILE,
    CA_PEM,
];

/// The assumed lifetime of a token that does not state one.
const LIFETIME_USUAL_MILLIS: i64 = 300_000;
/// How often to check whether a token needs renewing, and so how often to retry an endpoint that is down.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

type Properties = BTreeMap<String, String>;

/// Clients with the same properties share a login. A cluster's host has hundreds of clients, and an endpoint may limit
/// how many tokens it issues.
static LOGINS: Mutex<Vec<(Properties, Weak<Login>)>> = Mutex::new(Vec::new());

/// Has no `Debug`, since it holds secrets.
pub struct Login {
    endpoint: Service,
    client_id: String,
    client_secret: String,
    scope: Option<String>,
    extensions: Vec<CString>,
    state: Mutex<State>,
    /// Why there is no valid token. It has its own lock, so that reading it never waits for a request.
    failure: Mutex<Option<Error>>,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    clients: Vec<Weak<dyn AnyClient>>,
    has_thread: bool,
}

struct Token {
    value: CString,
    renew_at: i64,
    expires_at: i64,
}

impl Login {
    /// `None` unless the properties ask for tokens from an endpoint.
    pub fn of(properties: &Properties) -> Result<Option<Arc<Self>>, String> {
        let is = |name: &str, value: &str| properties.get(name).is_some_and(|given| given.eq_ignore_ascii_case(value));
        let is_oauth = is("sasl.mechanism", "OAUTHBEARER") || is("sasl.mechanisms", "OAUTHBEARER");
        if !is_oauth || is("enable.sasl.oauthbearer.unsecure.jwt", "true") {
            return Ok(None);
        }
        let mut own = properties.clone();
        own.retain(|name, _| PROPERTIES.contains(&name.as_str()));
        let mut logins = LOGINS.lock();
        logins.retain(|(_, login)| login.strong_count() > 0);
        if let Some(login) = logins.iter().filter(|(known, _)| *known == own).find_map(|(_, login)| login.upgrade()) {
            return Ok(Some(login));
        }
        let login = Arc::new(Self::new(&own)?);
        logins.push((own, Arc::downgrade(&login)));
        Ok(Some(login))
    }

    fn new(properties: &Properties) -> Result<Self, String> {
        let need = |names: &[&str]| {
            let given = names.iter().find_map(|name| properties.get(*name).cloned());
            given.ok_or_else(|| format!("OAUTHBEARER needs the property `{}`", names[0]))
        };
        if properties.get(GRANT).is_some_and(|grant| grant != "client_credentials") {
            return Err(format!("property `{GRANT}`: only \"client_credentials\" is built in"));
        }
        let url = parse_url(&need(&[ENDPOINT])?)
            .ok_or_else(|| format!("property `{ENDPOINT}`: give an HTTP or HTTPS URL"))?;
        // "probe" is librdkafka's value for the system's certificates.
        let ca_file = properties.get(CA_FILE).filter(|path| *path != "probe");
        let read =
            |path: &String| std::fs::read(path).map_err(|error| format!("property `{CA_FILE}`: {path}: {error}"));
        let ca = ca_file.map(read).transpose()?.or_else(|| properties.get(CA_PEM).map(|pem| pem.clone().into_bytes()));
        let extensions = properties.get(EXTENSIONS).map_or(Some(Vec::new()), |text| parse_extensions(text));
        Ok(Self {
            endpoint: Service::new(url, "the token endpoint", CA_FILE, ca.as_deref())?,
            client_id: need(&[CLIENT_ID, CLIENT_ID_ALIAS])?,
            client_secret: need(&[CLIENT_SECRET, CLIENT_SECRET_ALIAS])?,
            scope: properties.get(SCOPE).cloned(),
            extensions: extensions.ok_or_else(|| {
                format!("property `{EXTENSIONS}`: give a list such as \"a=1,b=2\", with letters for names")
            })?,
            state: Mutex::default(),
            failure: Mutex::default(),
        })
    }

    /// Keeps the client supplied with tokens until it is dropped. If the endpoint is down, the client's requests fail.
    pub fn attach(self: &Arc<Self>, client: Arc<dyn AnyClient>) -> Result<()> {
        let mut state = self.state.lock();
        if !state.has_thread {
            let login = Arc::downgrade(self);
            thread::Builder::new()
                .name("kafka-oauth".into())
                .spawn(move || keep_renewing(&login))
                .at("a new thread")?;
            state.has_thread = true;
        }
        state.clients.push(Arc::downgrade(&client));
        match state.token.as_ref().filter(|token| now_millis() < token.expires_at) {
            Some(token) => self.give(token, &*client)?,
            None => self.renew(&mut state),
        }
        self.failure().filter(|failure| !matches!(failure, Error::Unavailable { .. })).map_or(Ok(()), Err)
    }

    /// Why the clients cannot log in now, if they cannot.
    pub fn failure(&self) -> Option<Error> {
        self.failure.lock().clone()
    }

    fn renew(&self, state: &mut State) {
        let renewed = self.request_token().and_then(|token| {
            let token = state.token.insert(token);
            state.clients.iter().filter_map(Weak::upgrade).try_for_each(|client| self.give(token, &*client))
        });
        let is_valid = state.token.as_ref().is_some_and(|token| now_millis() < token.expires_at);
        *self.failure.lock() = renewed.err().filter(|_| !is_valid);
    }

    fn give(&self, token: &Token, client: &dyn AnyClient) -> Result<()> {
        native::set_token(client.native(), &token.value, token.expires_at, &self.extensions).map_err(|code| {
            Error::io(self.endpoint.place(), format!("librdkafka refuses its token ({code}); check `{EXTENSIONS}`"))
        })
    }

    fn request_token(&self) -> Result<Token> {
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        form.extend_pairs(self.scope.iter().map(|scope| ("scope", scope)));
        let (status, body) = self.endpoint.send(|http| {
            http.post(self.endpoint.url.clone())
                .basic_auth(&self.client_id, Some(&self.client_secret))
                .header("accept", "application/json")
                .header("content-type", "application/x-www-form-urlencoded")
                .body(form.finish())
        })?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let token = if status.is_success() {
            read_token(&answer, now_millis())
        } else {
            // Show only the error code. The rest of the response may repeat the credentials.
            let code = excerpt(answer["error"].as_str().unwrap_or("no reason").as_bytes(), 60);
            Err(format!("it answers {status} ({code}); check `{CLIENT_ID}`, `{CLIENT_SECRET}` and `{SCOPE}`"))
        };
        token.map_err(|why| Error::io(self.endpoint.place(), why))
    }
}

fn keep_renewing(login: &Weak<Login>) {
    loop {
        thread::sleep(POLL_INTERVAL);
        let Some(login) = login.upgrade() else { return };
        let mut state = login.state.lock();
        state.clients.retain(|client| client.strong_count() > 0);
        if !state.clients.is_empty() && state.token.as_ref().is_none_or(|token| token.renew_at <= now_millis()) {
            login.renew(&mut state);
        }
    }
}

fn read_token(answer: &Value, now: i64) -> Result<Token, String> {
    let missing = || format!("its answer has no `access_token`; check `{ENDPOINT}`");
    let text = answer["access_token"].as_str().filter(|text| text.bytes().all(|byte| byte.is_ascii_graphic()));
    let text = text.ok_or_else(missing)?;
    let claims = text.split('.').nth(1).and_then(|claims| BASE64_URL_SAFE_NO_PAD.decode(claims).ok());
    let claims: Value = claims.and_then(|claims| serde_json::from_slice(&claims).ok()).unwrap_or_default();
    let millis = |seconds: &Value| seconds.as_f64().map(|seconds| (seconds * 1000.0) as i64);
    let ends = [millis(&claims["exp"]), millis(&answer["expires_in"]).map(|span| now.saturating_add(span))];
    let expires_at = ends.into_iter().flatten().min().unwrap_or(now + LIFETIME_USUAL_MILLIS);
    if expires_at <= now {
        return Err("its token has already expired; check this machine's clock".into());
    }
    // Renewing halfway through the lifetime leaves time to wait for an endpoint that is down.
    let renew_at = now + (expires_at - now) / 2;
    Ok(Token { value: CString::new(text).map_err(|_| missing())?, renew_at, expires_at })
}

/// Returns names and values, alternating.
fn parse_extensions(text: &str) -> Option<Vec<CString>> {
    let mut parts = Vec::new();
    for pair in text.split(',').map(str::trim).filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=')?;
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return None;
        }
        parts.extend([CString::new(name).ok()?, CString::new(value).ok()?]);
    }
    Some(parts)
}
