//! `run --listen`: metrics, health routes and the dashboard. Nothing here changes the job.

mod access;
mod metrics;

use std::cmp::Reverse;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde::Deserialize;
use serde_json::json;
use tidemill_engine::error::At;
use tidemill_engine::meters::{Phase, RECENT_MAX};
use tidemill_engine::saved::Selection;
use tidemill_engine::{Error, Result};
use tokio::sync::Semaphore;

use self::access::Access;
pub use self::access::ListenArguments;
use crate::observe::sum;
use crate::running::Running;
use crate::{carried, journal};

type Job = State<Arc<Shown>>;

struct Shown {
    running: Arc<dyn Running>,
    home: PathBuf,
}

/// A port that is bound, so that one in use is found before the job starts.
pub struct Port(Option<(TcpListener, Arc<Access>)>);

pub fn bind(arguments: &ListenArguments) -> Result<Port> {
    arguments.bind().map(Port)
}

/// Serves until the process ends.
pub fn serve(port: Port, running: Arc<dyn Running>, home: PathBuf) -> Result<()> {
    let Port(Some((listener, access))) = port else { return Ok(()) };
    tracing::info!("the dashboard is at http://{}/", listener.local_addr().at("--listen")?);
    let private =
        Router::new()
            .route("/", get(|| asset(Path("index.html".into()))))
            .route("/assets/{*path}", get(asset))
            .route(
                "/metrics",
                get(|job: Job| async move {
                    ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render(&*job.running))
                }),
            )
            .route("/api/status", get(|job: Job| async move { Json(job.running.status()) }))
            .route("/api/history", get(|job: Job| async move { Json(sum::points(&job.running.observers())) }))
            .route("/api/activity", get(activity))
            .route("/api/state", get(state))
            .layer(middleware::from_fn_with_state(access.clone(), access::check_token));
    let (health, readiness) = (get(|| async { "ok\n" }), get(readiness));
    let public =
        [("/healthz", health.clone()), ("/health", health), ("/readyz", readiness.clone()), ("/ready", readiness)];
    let routes = public.into_iter().fold(private, |routes, (path, route)| routes.route(path, route));
    let routes = routes
        .layer(middleware::from_fn_with_state(access, access::check_host))
        .with_state(Arc::new(Shown { running, home }));

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().at("--listen")?;
    listener.set_nonblocking(true).at("--listen")?;
    let serve = async move { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await };
    let run =
        move || runtime.block_on(serve).inspect_err(|error| tracing::error!("the dashboard has stopped: {error}"));
    std::thread::Builder::new().name("web".into()).spawn(run).map(drop).at("a new thread")
}

async fn readiness(job: Job) -> (StatusCode, String) {
    job.running
        .unreadiness()
        .map_or((StatusCode::OK, "ready\n".into()), |why| (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")))
}

async fn asset(Path(path): Path<String>) -> Response {
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    let found = carried::file(&format!("host/cli/dashboard/{path}"));
    found.map_or(StatusCode::NOT_FOUND.into_response(), |bytes| ([(header::CONTENT_TYPE, kind)], bytes).into_response())
}

/// Each list has the newest first.
async fn activity(job: Job) -> Json<serde_json::Value> {
    let (mut checkpoints, mut dead_letters) = (Vec::new(), Vec::new());
    for (own_checkpoints, own_letters) in
        job.running.observers().iter().map(|observer| observer.control.meters.recent())
    {
        checkpoints.extend(own_checkpoints);
        dead_letters.extend(own_letters);
    }
    checkpoints.sort_by_key(|checkpoint| Reverse(checkpoint.taken_at));
    dead_letters.sort_by_key(|letter| Reverse(letter["at"].as_i64()));
    checkpoints.truncate(RECENT_MAX);
    dead_letters.truncate(RECENT_MAX);
    Json(json!({ "checkpoints": checkpoints, "journal": journal::recent(&job.home), "dead_letters": dead_letters }))
}

#[derive(Deserialize)]
struct Lookup {
    key: String,
    only: Option<String>,
}

/// Entries stay the text that `state get` prints, since a browser would round their large numbers.
async fn state(State(job): Job, Query(Lookup { key, only }): Query<Lookup>) -> Response {
    /// A stalled job answers no lookup, and each that waits holds a thread.
    static TURN: Semaphore = Semaphore::const_new(1);
    let failure = |status, why: &str| (status, Json(json!({ "error": why }))).into_response();
    let Some(turn) = TURN.try_acquire().ok().filter(|_| job.running.status().phase == Phase::Running) else {
        return failure(StatusCode::SERVICE_UNAVAILABLE, "the job is starting, or busy with another lookup; try again");
    };
    let selection = Selection { key: Some(key), only: only.filter(|only| !only.is_empty()) };
    let look = move || (job.running.find(selection), turn).0;
    match tokio::task::spawn_blocking(look).await.unwrap_or_else(|error| Err(Error::io("the lookup", error))) {
        Ok(found) => Json(found).into_response(),
        Err(error) => failure(StatusCode::BAD_REQUEST, &error.to_string()),
    }
}
