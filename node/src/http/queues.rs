//! The queues, as the master counts them.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use ferrymq_core::stats::QueueStats;
use serde_json::{Value, json};

use super::{Routes, View, refusal};

pub(super) fn routes(routes: Routes) -> Routes {
    routes.on_master("/api/v1/queues", get(queues)).on_master("/api/v1/queues/{*name}", get(queue))
}

async fn queues(State(view): State<Arc<View>>) -> Response {
    let Some(mut queues) = view.broker.queues().await else { return view.not_master() };
    queues.sort_by(|a, b| a.destination.cmp(&b.destination));
    Json(queues.iter().map(describe).collect::<Value>()).into_response()
}

async fn queue(State(view): State<Arc<View>>, Path(name): Path<String>) -> Response {
    let Some(queues) = view.broker.queues().await else { return view.not_master() };
    let named = queues.iter().filter(|queue| *queue.destination.name == name);
    match named.min_by_key(|queue| queue.destination.kind.is_temporary()) {
        Some(queue) => Json(describe(queue)).into_response(),
        None => {
            refusal(StatusCode::NOT_FOUND, format!("there is no queue {name:?}; /api/v1/queues lists them"))
        }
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
