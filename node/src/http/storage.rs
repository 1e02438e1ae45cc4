//! Disk use and backups.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use ferrymq_core::admin::Label;
use ferrymq_store::backup::{self, Contents, Source};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use tracing::info;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::admin::{Acting, Why, requested};
use super::{Routes, View, refusal};
use crate::inventory::Stored;

pub(super) fn routes(routes: Routes) -> Routes {
    routes.here(routes!(storage)).on_master(routes!(backup))
}

fn source(view: &View) -> Option<Arc<dyn Source>> {
    view.standing.get()?.source()
}

#[derive(Serialize, ToSchema)]
struct Storage {
    node: String,
    /// What the store's files take.
    disk_bytes: Option<u64>,
    #[serde(flatten)]
    stored: Stored,
}

/// This node's disk use, and which destinations hold the space.
#[utoipa::path(get, path = "/api/v1/storage", tag = "node",
    responses((status = 200, description = "What is stored.", body = Storage)))]
async fn storage(State(view): State<Arc<View>>) -> Response {
    // A standby of a shared store holds nothing, and nor does a node that is still recovering.
    let (Some(source), Some(inventory)) = (source(&view), view.broker.inventory().await) else {
        return view.not_master();
    };
    let (node, disk_bytes) = (view.config.node.clone(), source.disk_bytes());
    Json(Storage { node, disk_bytes, stored: Stored::new(&inventory) }).into_response()
}

/// A consistent backup of the broker.
#[utoipa::path(get, path = "/api/v1/backup", tag = "broker", params(Why),
    responses((status = 200, description = "The backup, as a stream.", content_type = "application/octet-stream")))]
async fn backup(State(view): State<Arc<View>>, Acting(actor, _): Acting) -> Response {
    let (began, mut serving) = (SystemTime::now(), view.broker.serving());
    let epoch = *serving.borrow();
    let (Some(_), Some(source)) = (epoch, source(&view)) else { return view.not_master() };
    let label = Label::new("backup", format!("broker {}", view.config.broker.broker_name));
    let Ok(underway) = requested(&view, actor, label).await else { return view.not_master() };
    let count =
        view.broker.inventory().await.map_or(0, |all| all.queues.iter().map(|queue| queue.messages).sum());
    let mut deposed = Box::pin(async move { drop(serving.wait_for(|now| *now != epoch).await) });
    let Contents { bytes, pieces } = tokio::select! {
        () = &mut deposed => return view.not_master(),
        contents = source.contents() => match contents {
            Ok(contents) => contents,
            Err(error) => return refusal(StatusCode::SERVICE_UNAVAILABLE, format!("cannot begin a backup: {error}")),
        },
    };
    info!(bytes, "sending a backup");
    // A former master's reads from a shared store may never return.
    let pieces = stream::try_unfold(
        (pieces, deposed, underway),
        move |(mut pieces, mut deposed, underway)| async move {
            let piece = tokio::select! {
                () = &mut deposed => return Err(io::Error::other("this node is master no longer")),
                piece = pieces.next() => piece.transpose()?,
            };
            let Some(piece) = piece else {
                underway.end(count, None).await.ok();
                return Ok(None);
            };
            Ok(Some((piece, (pieces, deposed, underway))))
        },
    );
    let contents = Contents { bytes, pieces: pieces.boxed() };
    let stream = backup::encode(view.config.broker.broker_name.clone(), began, contents);
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CACHE_CONTROL, "no-store")];
    (headers, Body::from_stream(stream.map(Ok::<_, Infallible>))).into_response()
}
