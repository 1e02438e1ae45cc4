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
use axum::routing::get;
use ferrymq_store::backup::{self, Contents, Source};
use futures_util::{StreamExt, stream};
use serde_json::json;
use tracing::info;

use super::{Routes, View, refusal};
use crate::inventory;

pub(super) fn routes(routes: Routes) -> Routes {
    routes.here("/api/v1/storage", get(storage)).on_master("/api/v1/backup", get(backup))
}

fn source(view: &View) -> Option<Arc<dyn Source>> {
    view.standing.get()?.source()
}

async fn storage(State(view): State<Arc<View>>) -> Response {
    // A standby of a shared store holds nothing, and nor does a node that is still recovering.
    let (Some(source), Some(inventory)) = (source(&view), view.broker.inventory().await) else {
        return view.not_master();
    };
    let mut answer = inventory::describe(&inventory);
    (answer["node"], answer["disk_bytes"]) = (json!(view.config.node), json!(source.disk_bytes()));
    Json(answer).into_response()
}

async fn backup(State(view): State<Arc<View>>) -> Response {
    let (began, mut serving) = (SystemTime::now(), view.broker.serving());
    let epoch = *serving.borrow();
    let (Some(_), Some(source)) = (epoch, source(&view)) else { return view.not_master() };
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
    let pieces = stream::try_unfold((pieces, deposed), async |(mut pieces, mut deposed)| {
        let piece = tokio::select! {
            () = &mut deposed => return Err(io::Error::other("this node is master no longer")),
            piece = pieces.next() => piece.transpose()?,
        };
        Ok(piece.map(|piece| (piece, (pieces, deposed))))
    });
    let contents = Contents { bytes, pieces: pieces.boxed() };
    let stream = backup::encode(view.config.broker.broker_name.clone(), began, contents);
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CACHE_CONTROL, "no-store")];
    (headers, Body::from_stream(stream.map(Ok::<_, Infallible>))).into_response()
}
