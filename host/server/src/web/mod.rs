//! The HTTP server of `run --listen`: metrics, health routes and the dashboard. No route changes the job.

mod access;
mod activity;
mod ending;
mod metrics;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde::Deserialize;
use serde_json::json;
use tidemill_core::error::At;
use tidemill_core::{Error, Result};
use tidemill_pipeline::Folders;
use tidemill_runtime::metrics::Phase;
use tidemill_runtime::saved::Selection;
use tokio::sync::Semaphore;

use self::access::Access;
pub use self::access::ListenArguments;
use self::activity::Activity;
use self::ending::{AnnounceOnDrop, Announcer};
use crate::observe::sum;
use crate::running::{Running, lookup};

type Job = State<Arc<WebState>>;

struct WebState {
    running: Arc<dyn Running>,
    folders: Folders,
    announcer: Arc<Announcer>,
}

/// The dashboard's files, by their paths in the repository.
static DASHBOARD: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/embedded.rs"));

/// A port that is bound early, so that a conflict is found before the job starts.
pub struct Port {
    bound: Option<(TcpListener, Arc<Access>)>,
    on_exit: Arc<AnnounceOnDrop>,
}

/// Binds the port. When `arguments` is dropped, open dashboards are told how the job ended.
pub fn bind(arguments: &ListenArguments) -> Result<Port> {
    Ok(Port { bound: arguments.bind()?, on_exit: arguments.on_exit.clone() })
}

/// Serves until the process ends. `say` shows the user a line at any log level.
pub fn serve(port: Port, running: Arc<dyn Running>, folders: Folders, say: impl Fn(&str)) -> Result<()> {
    let Some((listener, access)) = port.bound else { return Ok(()) };
    let link = format!("http://{}/", listener.local_addr().at("--listen")?);
    match access.generated_token() {
        // Print this at any log level, since it is the only way in. Browsers never send a fragment to a server or
        // proxy.
        Some(token) => say(&format!("the dashboard is at {link}#token={token}")),
        None => tracing::info!("the dashboard is at {link}"),
    }
    let announcer = port.on_exit.0.get_or_init(|| Announcer::new(running.clone())).clone();
    let routes = routes(access).with_state(Arc::new(WebState { running, folders, announcer }));

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().at("--listen")?;
    listener.set_nonblocking(true).at("--listen")?;
    let serve = async move { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await };
    let run =
        move || runtime.block_on(serve).inspect_err(|error| tracing::error!("the dashboard has stopped: {error}"));
    std::thread::Builder::new().name("web".into()).spawn(run).map(drop).at("a new thread")
}

fn routes(access: Arc<Access>) -> Router<Arc<WebState>> {
    let with_users_data = Router::new()
        .route("/api/status", get(status))
        .route("/api/cluster", get(cluster))
        .route("/api/history", get(|job: Job| async move { Json(sum::points(&job.running.observers())) }))
        .route("/api/activity", get(|job: Job| async move { Json(Activity::of(&*job.running, &job.folders)) }))
        .route("/api/state", get(state))
        .route("/api/ending", get(|job: Job| async move { Json(job.announcer.wait().await) }))
        .route_layer(middleware::from_fn_with_state(access.clone(), access::check_token));
    let metrics =
        |job: Job| async move { ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render(&*job.running)) };
    let guarded = with_users_data
        .route("/", get(|| asset(Path("index.html".into()))))
        .route("/assets/{*path}", get(asset))
        .route("/metrics", get(metrics))
        .layer(middleware::from_fn_with_state(access.clone(), access::check_token_beyond_loopback));
    let health = get(|| async { "ok\n" });
    guarded
        .route("/healthz", health.clone())
        .route("/health", health)
        .route("/readyz", get(readiness))
        .route("/ready", get(readiness))
        .layer(middleware::from_fn_with_state(access, access::check_host))
}

/// The status is fixed once the job has ended, so a dashboard can take any later status to be from a new process.
async fn status(job: Job) -> Response {
    Json(job.announcer.ending().map_or_else(|| job.running.status(), |ending| ending.status.clone())).into_response()
}

fn failure(status: StatusCode, why: &str) -> Response {
    (status, Json(json!({ "error": why }))).into_response()
}

async fn cluster(State(job): Job) -> Response {
    /// Allows one reading at a time. During an outage of the store, each would hold a thread for long.
    static READING_SLOT: Semaphore = Semaphore::const_new(1);
    const WAIT_MAX: Duration = Duration::from_secs(3);
    let reading = async {
        let permit = READING_SLOT.acquire().await;
        tokio::task::spawn_blocking(move || (job.running.cluster_status(), permit).0).await
    };
    match tokio::time::timeout(WAIT_MAX, reading).await {
        Ok(Ok(Ok(status))) => Json(status).into_response(),
        Ok(Ok(Err(Error::Unavailable { place, cause }))) => {
            failure(StatusCode::SERVICE_UNAVAILABLE, &format!("{place} is unavailable: {cause}"))
        }
        Ok(Ok(Err(error))) => failure(StatusCode::SERVICE_UNAVAILABLE, &error.to_string()),
        _ => failure(StatusCode::SERVICE_UNAVAILABLE, "the object store does not answer"),
    }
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
    let found = DASHBOARD.iter().find(|(name, _)| name.strip_prefix("host/server/dashboard/") == Some(&path));
    found.map_or(StatusCode::NOT_FOUND.into_response(), |(_, bytes)| {
        ([(header::CONTENT_TYPE, kind)], *bytes).into_response()
    })
}

#[derive(Deserialize)]
struct Lookup {
    key: String,
    only: Option<String>,
}

/// Looks up a key. Entries are sent as the text that `state get` prints, since a browser would round large numbers.
async fn state(State(job): Job, Query(Lookup { key, only }): Query<Lookup>) -> Response {
    /// Allows one lookup at a time. A stalled job never answers, and each waiting lookup holds a thread.
    static LOOKUP_SLOT: Semaphore = Semaphore::const_new(1);
    let Some(permit) = LOOKUP_SLOT.try_acquire().ok().filter(|_| job.running.status().phase == Phase::Running) else {
        return failure(StatusCode::SERVICE_UNAVAILABLE, "the job is starting, or busy with another lookup; try again");
    };
    let selection = Selection { key: Some(key), only: only.filter(|only| !only.is_empty()) };
    let look = move || (lookup::in_running(&*job.running, &selection), permit).0;
    match tokio::task::spawn_blocking(look).await.unwrap_or_else(|error| Err(Error::io("the lookup", error))) {
        Ok(found) => Json(found).into_response(),
        Err(error) => failure(StatusCode::BAD_REQUEST, &error.to_string()),
    }
}
