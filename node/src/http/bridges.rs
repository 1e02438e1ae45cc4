//! The bridges to other brokers: their links, and an operator's orders.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use ferrymq_core::Refusal;
use ferrymq_core::admin::{Actor, Label};
use ferrymq_network::{LinkReport, OrderError};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::admin::{self, Acting, Why, recorded};
use super::{Named, Routes, View, refusal};

pub(super) fn routes(routes: Routes) -> Routes {
    routes
        .on_master(routes!(bridges))
        .on_master(routes!(pause))
        .on_master(routes!(resume))
        .on_master(routes!(resolve))
}

/// One bridge to one peer. Counters start at zero when a master takes over.
#[derive(Serialize, ToSchema)]
struct BridgeLink {
    name: String,
    /// Null until one has been reached.
    peer: Option<String>,
    /// Whether this side dials.
    dials: bool,
    /// Known while the link is up.
    duplex: bool,
    /// `up`, `connecting`, `down` or `paused`.
    state: &'static str,
    address: Option<String>,
    /// Why it is not up.
    error: Option<String>,
    /// What the peer has asked for.
    interest: Vec<String>,
    forwarded: u64,
    received: u64,
    /// Transfers that the peer has not answered.
    in_doubt: u64,
    duplicates_dropped: u64,
}

/// Every link, whichever end dials.
#[utoipa::path(get, path = "/api/v1/bridges", tag = "bridges",
    responses((status = 200, description = "The links.", body = [BridgeLink])))]
async fn bridges(State(view): State<Arc<View>>) -> Response {
    list(&view, None).await
}

async fn list(view: &View, only: Option<&str>) -> Response {
    let Some(links) = view.network.links().await else { return view.not_master() };
    let links = links.into_iter().filter(|link| only.is_none_or(|name| link.stats.bridge == name));
    Json(Vec::from_iter(links.map(describe))).into_response()
}

fn describe(LinkReport { state, address, error, stats }: LinkReport) -> BridgeLink {
    BridgeLink {
        name: stats.bridge,
        peer: Some(stats.peer).filter(|peer| !peer.is_empty()),
        dials: stats.dialed,
        duplex: stats.duplex,
        state: state.name(),
        address,
        error,
        interest: stats.interest,
        forwarded: stats.forwarded,
        received: stats.received,
        in_doubt: stats.in_doubt,
        duplicates_dropped: stats.duplicates_dropped,
    }
}

/// Ends a bridge's links and refuses new ones, through failover and restarts.
#[utoipa::path(post, path = "/api/v1/bridges/{name}/pause", tag = "bridges", params(("name" = String, Path), Why),
    responses((status = 200, description = "The bridge's links.", body = [BridgeLink])))]
async fn pause(
    State(view): State<Arc<View>>,
    Named(name): Named<String>,
    Acting(actor, _): Acting,
) -> Response {
    set_paused(&view, actor, &name, true).await
}

/// Allows a paused bridge again.
#[utoipa::path(post, path = "/api/v1/bridges/{name}/resume", tag = "bridges", params(("name" = String, Path), Why),
    responses((status = 200, description = "The bridge's links.", body = [BridgeLink])))]
async fn resume(
    State(view): State<Arc<View>>,
    Named(name): Named<String>,
    Acting(actor, _): Acting,
) -> Response {
    set_paused(&view, actor, &name, false).await
}

async fn set_paused(view: &View, actor: Actor, name: &str, paused: bool) -> Response {
    let label = Label::new(if paused { "bridge-pause" } else { "bridge-resume" }, format!("bridge {name}"));
    answer(view, name, recorded(view, actor, (label, 0), view.network.set_paused(name, paused)).await).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Resolution {
    /// The broker that is gone.
    peer: String,
    /// True drops the messages here; false frees them for other consumers.
    delivered: bool,
}

/// Settles the messages in doubt with a peer that will not return.
#[utoipa::path(post, path = "/api/v1/bridges/{name}/resolve", tag = "bridges", params(("name" = String, Path), Why),
    request_body = Resolution, responses((status = 200, description = "The bridge's links.", body = [BridgeLink])))]
async fn resolve(
    State(view): State<Arc<View>>,
    Named(name): Named<String>,
    Acting(actor, _): Acting,
    body: Result<Json<Resolution>, JsonRejection>,
) -> Response {
    match body {
        Ok(Json(Resolution { peer, delivered })) => {
            let links = view.network.links().await.unwrap_or_default().into_iter().map(|link| link.stats);
            let count =
                links.filter(|link| link.bridge == name && link.peer == peer).map(|link| link.in_doubt).sum();
            let verdict = format!("peer {peer}, {}", if delivered { "delivered" } else { "not delivered" });
            let label = Label::new("bridge-resolve", format!("bridge {name}")).with_detail(verdict);
            let work = view.network.resolve(&name, &peer, delivered);
            answer(&view, &name, recorded(&view, actor, (label, count), work).await).await
        }
        Err(rejection) => refusal(rejection.status(), rejection.body_text()),
    }
}

/// An order that has been carried out is answered with the bridge's links.
async fn answer(
    view: &View,
    bridge: &str,
    outcome: Result<Result<(), OrderError>, admin::Error>,
) -> Response {
    match outcome.unwrap_or(Err(OrderError::NotMaster)) {
        Ok(()) => list(view, Some(bridge)).await,
        Err(OrderError::NotMaster) => view.not_master(),
        Err(error @ (OrderError::Unknown(_) | OrderError::Refused(Refusal::InvalidDestination(_)))) => {
            refusal(StatusCode::NOT_FOUND, error)
        }
        Err(error @ OrderError::Refused(_)) => refusal(StatusCode::CONFLICT, error),
    }
}
