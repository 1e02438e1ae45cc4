//! The HTTP routes: health for probes, and a read-only view of the node and its queues.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use ferrymq_broker::Broker;
use ferrymq_cluster::raft;
use ferrymq_core::stats::QueueStats;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::clients::Clients;
use crate::config::Config;
use crate::listener::Admission;

const CONNECTIONS: u32 = 128;
const REQUEST_HEAD_BYTES: usize = 64 << 10;
/// A connection carries one request, and is closed after this long whatever it has got to.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

/// What the routes can see.
pub struct View {
    pub config: Config,
    pub started: Instant,
    pub broker: Broker,
    pub clients: Arc<Clients>,
    /// Empty on a standalone node, and until recovery is over.
    pub raft: OnceLock<watch::Receiver<raft::Status>>,
}

impl View {
    fn raft(&self) -> Option<raft::Status> {
        self.raft.get().map(|status| status.borrow().clone())
    }

    fn is_master(&self) -> bool {
        self.broker.serving().borrow().is_some()
    }

    /// The node that serves clients. This one counts only once its broker does.
    fn master(&self) -> Option<String> {
        if self.is_master() {
            return Some(self.config.node.clone());
        }
        self.raft()?.master.filter(|master| *master != self.config.node)
    }
}

pub async fn serve(listener: TcpListener, view: Arc<View>) {
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/api/v1/status", get(status))
        .route("/api/v1/queues", get(queues))
        .route("/api/v1/queues/{*name}", get(queue))
        .fallback(no_route)
        .with_state(view);
    let admission = Admission::new("the limit for HTTP", CONNECTIONS);
    loop {
        let (stream, _, place) = admission.accept(&listener).await;
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(REQUEST_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        tokio::spawn(async move {
            tokio::time::timeout(CONNECTION_TIMEOUT, connection).await.ok();
            drop(place);
        });
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Readiness {
    voter: Option<String>,
}

async fn ready(State(view): State<Arc<View>>, Query(asked): Query<Readiness>) -> (StatusCode, &'static str) {
    let obstacle = if view.master().is_none() {
        "no master is known\n"
    } else if !view.clients.is_accepting() {
        "this node takes no clients\n"
    } else if asked.voter.is_some() && view.raft().is_some_and(|raft| !raft.caught_up_voter) {
        "this node is not a caught-up voter\n"
    } else {
        return (StatusCode::OK, "ready\n");
    };
    (StatusCode::SERVICE_UNAVAILABLE, obstacle)
}

async fn status(State(view): State<Arc<View>>) -> Json<Value> {
    let raft = view.raft();
    let serving = *view.broker.serving().borrow();
    let member = |m: &raft::Member| json!({ "name": m.name, "id": format!("{:016x}", m.id), "voter": m.voter, "lag": m.lag });
    Json(json!({
        "broker": view.config.broker.broker_name,
        "node": view.config.node,
        "role": if serving.is_some() { "master" } else { "standby" },
        "master": view.master(),
        "epoch": serving.or(raft.as_ref().and_then(|raft| raft.epoch)).map(|epoch| epoch.0),
        "mode": if view.config.raft.is_some() { "raft" } else { "none" },
        "version": env!("CARGO_PKG_VERSION"),
        "pid": std::process::id(),
        "uptime_ms": view.started.elapsed().as_millis(),
        "connections": view.clients.admission.open(),
        "raft": raft.map(|raft| json!({
            "term": raft.term,
            "elections": raft.elections,
            "caught_up_voter": raft.caught_up_voter,
            "members": raft.members.iter().map(member).collect::<Value>(),
        })),
    }))
}

async fn queues(State(view): State<Arc<View>>) -> Response {
    let Some(mut queues) = view.broker.queues().await else { return not_master(&view) };
    queues.sort_by(|a, b| a.destination.cmp(&b.destination));
    Json(queues.iter().map(describe).collect::<Value>()).into_response()
}

async fn queue(State(view): State<Arc<View>>, Path(name): Path<String>) -> Response {
    let Some(queues) = view.broker.queues().await else { return not_master(&view) };
    let named = queues.iter().filter(|queue| *queue.destination.name == name);
    match named.min_by_key(|queue| queue.destination.kind.is_temporary()) {
        Some(queue) => Json(describe(queue)).into_response(),
        None => not_found(format!("there is no queue {name:?}; /api/v1/queues lists them")),
    }
}

fn describe(queue: &QueueStats) -> Value {
    let QueueStats { destination, ready, in_flight, bytes, consumers, oldest_age, counters } = queue;
    json!({
        "name": *destination.name,
        "temporary": destination.kind.is_temporary(),
        "ready": ready,
        "in_flight": in_flight,
        "bytes": bytes,
        "consumers": consumers,
        "oldest_age_ms": oldest_age.map(|age| age.as_millis()),
        "enqueued": counters.enqueued,
        "dequeued": counters.dequeued,
        "expired": counters.expired,
        "dead_lettered": counters.dead_lettered,
        "repeats_dead_lettered": counters.repeats_dead_lettered,
        "dropped": counters.dropped,
    })
}

fn not_master(view: &View) -> Response {
    let master = view.master();
    let error = match &master {
        Some(master) => format!("only the master knows its queues; ask node {master:?}"),
        None => "there is no master; try again shortly".to_owned(),
    };
    (StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "error": error, "master": master }))).into_response()
}

async fn no_route() -> Response {
    not_found("no such route; there are /healthz, /readyz, /api/v1/status and /api/v1/queues".to_owned())
}

fn not_found(error: String) -> Response {
    (StatusCode::NOT_FOUND, Json(json!({ "error": error }))).into_response()
}
