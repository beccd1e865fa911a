//! Who may see the dashboard, which shows users' data: this machine, or whoever has the token.

use std::net::{IpAddr, SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use constant_time_eq::constant_time_eq;
use tidemill_engine::{Error, Result};

const TOKEN_VARIABLE: &str = "TIDEMILL_TOKEN";
const TOKEN_CHARS_MIN: usize = 16;
/// Whatever a key or an error holds, the page runs and loads only its own files.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

#[derive(clap::Args)]
pub struct ListenArguments {
    /// Serve the dashboard, /metrics, /healthz and /readyz. A bare port is on loopback; any other address needs a token
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// A file that holds the token for `--listen` [default: the variable TIDEMILL_TOKEN]
    #[arg(long, value_name = "FILE", requires = "listen")]
    token_file: Option<PathBuf>,
    /// A host name by which the dashboard may be reached; may be repeated
    #[arg(long, value_name = "NAME", requires = "listen")]
    allow_host: Vec<String>,
}

pub struct Access {
    token: Option<String>,
    is_loopback: bool,
    hosts: Vec<String>,
}

impl ListenArguments {
    pub(super) fn bind(&self) -> Result<Option<(TcpListener, Arc<Access>)>> {
        let Some(asked) = &self.listen else { return Ok(None) };
        let usage = |why: String| Error::Pipeline(format!("--listen {asked}: {why}"));
        let port = asked.strip_prefix(':').unwrap_or(asked).parse::<u16>();
        let address = port.map_or(asked.clone(), |port| format!("127.0.0.1:{port}"));
        let found = address
            .to_socket_addrs()
            .map_err(|error| usage(format!("{error}; give a port, or an address such as 0.0.0.0:8080")))?;
        let found: Vec<SocketAddr> = found.collect();
        let token = match &self.token_file {
            Some(file) => {
                Some(std::fs::read_to_string(file).map_err(|error| usage(format!("{}: {error}", file.display())))?)
            }
            None => std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty()),
        };
        let token = token.map(|token| token.trim_start_matches('\u{feff}').trim().to_string());
        let is_loopback = found.iter().all(|address| address.ip().is_loopback());
        if token.as_ref().map_or(!is_loopback, |token| token.len() < TOKEN_CHARS_MIN) {
            return Err(usage(format!(
                "the dashboard shows the job's data, so beyond loopback it needs a token, and a token needs {TOKEN_CHARS_MIN} \
                 characters or more; put one in {TOKEN_VARIABLE} or `--token-file`, as from `openssl rand -hex 16`"
            )));
        }
        let listener = TcpListener::bind(&found[..])
            .map_err(|error| Error::io(format!("--listen {asked}"), format!("{error}; choose another port")))?;
        let named = self.allow_host.iter().chain([&address]).filter_map(|name| host_of(name));
        Ok(Some((
            listener,
            Arc::new(Access { token, is_loopback, hosts: named.chain(["localhost".into()]).collect() }),
        )))
    }
}

fn host_of(authority: &str) -> Option<String> {
    let parsed: Authority = authority.parse().ok().filter(|_| !authority.contains('@'))?;
    Some(parsed.host().trim_matches(['[', ']']).to_lowercase())
}

/// A page elsewhere could point a name of its own at this address, and then read what is served here.
pub async fn check_host(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host_of(host.to_str().ok()?));
    let is_own = |host: String| {
        access.hosts.contains(&host) || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback() || !access.is_loopback)
    };
    let mut response = match host.is_some_and(is_own) {
        true => next.run(request).await,
        false => (StatusCode::FORBIDDEN, "this host name is not known here; start the job with `--allow-host NAME`\n")
            .into_response(),
    };
    let guards = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(guards.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A bearer token, or the password that a browser asks for.
fn given_token(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return scheme.eq_ignore_ascii_case("bearer").then(|| value.to_string());
    }
    let pair = String::from_utf8(base64::engine::general_purpose::STANDARD.decode(value).ok()?).ok()?;
    Some(pair.split_once(':')?.1.into())
}

pub async fn check_token(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let given = given_token(request.headers());
    let is_allowed = access
        .token
        .as_ref()
        .is_none_or(|token| given.is_some_and(|given| constant_time_eq(given.as_bytes(), token.as_bytes())));
    if is_allowed {
        return next.run(request).await;
    }
    let ask = [(header::WWW_AUTHENTICATE, "Basic realm=\"Tidemill: the token is the password\", charset=\"UTF-8\"")];
    (StatusCode::UNAUTHORIZED, ask, "give the token, as a bearer token or as the password of any user name\n")
        .into_response()
}
