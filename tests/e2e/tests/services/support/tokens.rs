//! A mock OAuth server. It issues tokens that the broker's OAuth listener accepts, for a user with all rights.

use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::*;
use tidemill_e2e::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::{Proxy, RUNTIME, now, variable};

pub struct TokenEndpoint {
    pub proxy: Proxy,
    issuer: Arc<Issuer>,
    server: JoinHandle<()>,
}

struct Issuer {
    lifetime_seconds: i64,
    given: Mutex<Vec<String>>,
}

impl TokenEndpoint {
    pub const CLIENT: &str = "job";
    pub const SECRET: &str = "hunter2-plugh";
    pub const SCOPE: &str = "kafka streams";

    pub fn new(lifetime_seconds: i64) -> Self {
        let issuer = Arc::new(Issuer { lifetime_seconds, given: Mutex::default() });
        let routes = Router::new().route("/token", post(issue)).with_state(issuer.clone());
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let proxy = Proxy::http(&listener.local_addr().unwrap().to_string());
        Self { proxy, issuer, server: RUNTIME.spawn(async { axum::serve(listener, routes).await.unwrap() }) }
    }

    pub fn tokens(&self) -> Vec<String> {
        self.issuer.given.lock().unwrap().clone()
    }
}

impl Drop for TokenEndpoint {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn issue(State(issuer): State<Arc<Issuer>>, headers: HeaderMap, form: String) -> (StatusCode, Json<Value>) {
    let login = BASE64_STANDARD.encode(format!("{}:{}", TokenEndpoint::CLIENT, TokenEndpoint::SECRET));
    if headers.get("authorization").is_none_or(|given| *given != format!("Basic {login}")) {
        return (StatusCode::UNAUTHORIZED, Json(json!({"error": "invalid_client"})));
    }
    if form != "grant_type=client_credentials&scope=kafka+streams" {
        return (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_scope"})));
    }
    let seconds = now() / 1000;
    let claims = json!({"sub": variable("KAFKA_USER"), "iat": seconds, "exp": seconds + issuer.lifetime_seconds});
    let [header, claims] = [json!({"alg": "none"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let token = format!("{header}.{claims}.");
    issuer.given.lock().unwrap().push(token.clone());
    (StatusCode::OK, Json(json!({"access_token": token, "token_type": "Bearer"})))
}
