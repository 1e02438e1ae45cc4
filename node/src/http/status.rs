//! What a node says about itself: to probes, and in its status.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use ferrymq_cluster::raft;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Routes, View, cluster, levels};
use crate::mastership::Standing;

const STALLED: &str = "the broker has stalled\n";

pub(super) fn is_probe(path: &str) -> bool {
    matches!(path, "/healthz" | "/readyz")
}

pub(super) fn routes(routes: Routes) -> Routes {
    routes.here(routes!(health)).here(routes!(ready)).here(routes!(status))
}

pub(super) fn raft_status(view: &View) -> Option<raft::Status> {
    Some(view.standing.get()?.raft()?.status().borrow().clone())
}

/// A standby has the master's word for it.
fn is_log_stalled(view: &View) -> bool {
    let is_standby = view.broker.serving().borrow().is_none();
    view.broker.is_log_stalled() || (is_standby && raft_status(view).is_some_and(|raft| raft.master_stalled))
}

/// Whether the process works.
#[utoipa::path(get, path = "/healthz", tag = "node", responses(
    (status = 200, description = "It does, during recovery too.", body = String),
    (status = 503, description = "It is master, and has stalled.", body = String),
))]
async fn health(State(view): State<Arc<View>>) -> (StatusCode, &'static str) {
    if view.broker.is_stalled() {
        (StatusCode::SERVICE_UNAVAILABLE, STALLED)
    } else {
        (StatusCode::OK, "ok\n")
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Readiness {
    /// If present, the node must also be a caught-up voter.
    voter: Option<String>,
}

/// Whether a client that connects here will be served, directly or by relay.
#[utoipa::path(get, path = "/readyz", tag = "node", params(Readiness), responses(
    (status = 200, description = "It will.", body = String),
    (status = 503, description = "Why it will not.", body = String),
))]
async fn ready(State(view): State<Arc<View>>, Query(asked): Query<Readiness>) -> (StatusCode, &'static str) {
    let obstacle = if view.master().is_none() {
        "no master is known\n"
    } else if view.broker.is_stalled() {
        STALLED
    } else if !view.clients.is_accepting() {
        "this node takes no clients\n"
    } else if is_log_stalled(&view) {
        "the log commits nothing\n"
    } else if raft_status(&view).is_some_and(|raft| raft.master_out_of_reach) {
        "this node cannot reach the master\n"
    } else if asked.voter.is_some() && raft_status(&view).is_some_and(|raft| !raft.caught_up_voter) {
        "this node is not a caught-up voter\n"
    } else {
        return (StatusCode::OK, "ready\n");
    };
    (StatusCode::SERVICE_UNAVAILABLE, obstacle)
}

#[derive(Serialize, ToSchema)]
struct Status {
    broker: String,
    node: String,
    /// `master` or `standby`.
    role: &'static str,
    /// Null while there is none.
    master: Option<String>,
    /// The number of the master's spell.
    epoch: Option<u64>,
    /// As `ha.mode` has it.
    mode: &'static str,
    version: &'static str,
    format: levels::Format,
    pid: u32,
    uptime_ms: u64,
    /// Clients here, relayed ones included.
    connections: usize,
    /// Null in other modes, and during recovery.
    raft: Option<RaftStatus>,
}

#[derive(Serialize, ToSchema)]
struct RaftStatus {
    term: u64,
    /// The changes of leader that this process has seen.
    elections: u64,
    caught_up_voter: bool,
    members: Vec<cluster::Member>,
}

/// This node's view of the broker.
#[utoipa::path(get, path = "/api/v1/status", tag = "node",
    responses((status = 200, description = "The status.", body = Status)))]
async fn status(State(view): State<Arc<View>>) -> Json<Status> {
    let format = levels::describe(&view).await;
    let serving = *view.broker.serving().borrow();
    Json(Status {
        broker: view.config.broker.broker_name.clone(),
        node: view.config.node.clone(),
        role: if serving.is_some() { "master" } else { "standby" },
        master: view.master(),
        epoch: serving.or_else(|| view.standing.get().and_then(Standing::epoch)).map(|epoch| epoch.0),
        mode: view.config.ha.mode_name(),
        version: env!("CARGO_PKG_VERSION"),
        format,
        pid: std::process::id(),
        uptime_ms: view.started.elapsed().as_millis() as u64,
        connections: view.clients.admission.open(),
        raft: raft_status(&view).map(|raft| RaftStatus {
            term: raft.term,
            elections: raft.elections,
            caught_up_voter: raft.caught_up_voter,
            members: cluster::describe_members(&raft),
        }),
    })
}
