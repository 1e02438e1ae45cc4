//! What a node says about itself: to probes, and in its status.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::get;
use ferrymq_cluster::raft;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Routes, View, cluster};
use crate::mastership::Standing;

pub(super) fn routes(routes: Routes) -> Routes {
    routes.here("/healthz", get("ok\n")).here("/readyz", get(ready)).here("/api/v1/status", get(status))
}

fn raft_status(view: &View) -> Option<raft::Status> {
    Some(view.standing.get()?.raft()?.status().borrow().clone())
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
    } else if asked.voter.is_some() && raft_status(&view).is_some_and(|raft| !raft.caught_up_voter) {
        "this node is not a caught-up voter\n"
    } else {
        return (StatusCode::OK, "ready\n");
    };
    (StatusCode::SERVICE_UNAVAILABLE, obstacle)
}

async fn status(State(view): State<Arc<View>>) -> Json<Value> {
    let serving = *view.broker.serving().borrow();
    Json(json!({
        "broker": view.config.broker.broker_name,
        "node": view.config.node,
        "role": if serving.is_some() { "master" } else { "standby" },
        "master": view.master(),
        "epoch": serving.or_else(|| view.standing.get().and_then(Standing::epoch)).map(|epoch| epoch.0),
        "mode": view.config.ha.mode_name(),
        "version": env!("CARGO_PKG_VERSION"),
        "pid": std::process::id(),
        "uptime_ms": view.started.elapsed().as_millis(),
        "connections": view.clients.admission.open(),
        "raft": raft_status(&view).map(|raft| json!({
            "term": raft.term,
            "elections": raft.elections,
            "caught_up_voter": raft.caught_up_voter,
            "members": cluster::describe_members(&raft),
        })),
    }))
}
