//! The bridges to other brokers: their links, and an operator's orders.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use ferrymq_core::Refusal;
use ferrymq_core::bridge::LinkStats;
use ferrymq_network::{LinkReport, OrderError};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Routes, View, refusal};

pub(super) fn routes(routes: Routes) -> Routes {
    routes
        .on_master("/api/v1/bridges", get(async |State(view): State<Arc<View>>| list(&view, None).await))
        .on_master("/api/v1/bridges/{name}/pause", post(|view, name| set_paused(view, name, true)))
        .on_master("/api/v1/bridges/{name}/resume", post(|view, name| set_paused(view, name, false)))
        .on_master("/api/v1/bridges/{name}/resolve", post(resolve))
}

async fn list(view: &View, only: Option<&str>) -> Response {
    let Some(links) = view.network.links().await else { return view.not_master() };
    let links = links.iter().filter(|link| only.is_none_or(|name| link.stats.bridge == name));
    Json(links.map(describe).collect::<Value>()).into_response()
}

fn describe(LinkReport { state, address, error, stats }: &LinkReport) -> Value {
    let LinkStats {
        bridge, peer, dialed, interest, forwarded, received, in_doubt, duplicates_dropped, ..
    } = stats;
    json!({
        "name": bridge,
        "peer": Some(peer).filter(|peer| !peer.is_empty()),
        "dials": dialed,
        "state": state.name(),
        "address": address,
        "error": error,
        "interest": interest,
        "forwarded": forwarded,
        "received": received,
        "in_doubt": in_doubt,
        "duplicates_dropped": duplicates_dropped,
    })
}

async fn set_paused(State(view): State<Arc<View>>, Path(name): Path<String>, paused: bool) -> Response {
    answer(&view, &name, view.network.set_paused(&name, paused).await).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Resolution {
    peer: String,
    delivered: bool,
}

async fn resolve(
    State(view): State<Arc<View>>,
    Path(name): Path<String>,
    body: Result<Json<Resolution>, JsonRejection>,
) -> Response {
    match body {
        Ok(Json(Resolution { peer, delivered })) => {
            answer(&view, &name, view.network.resolve(&name, &peer, delivered).await).await
        }
        Err(rejection) => refusal(rejection.status(), rejection.body_text()),
    }
}

/// An order that has been carried out is answered with the bridge's links.
async fn answer(view: &View, bridge: &str, outcome: Result<(), OrderError>) -> Response {
    match outcome {
        Ok(()) => list(view, Some(bridge)).await,
        Err(OrderError::NotMaster) => view.not_master(),
        Err(error @ (OrderError::Unknown(_) | OrderError::Refused(Refusal::InvalidDestination(_)))) => {
            refusal(StatusCode::NOT_FOUND, error)
        }
        Err(error @ OrderError::Refused(_)) => refusal(StatusCode::CONFLICT, error),
    }
}
