//! Export and import, both as streams of the [file](crate::archive).

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use ferrymq_broker::{DeskError, Search, Underway};
use ferrymq_core::admin::{Import, Label, Listed, Order, QueueName, Scope};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::audit::{self, Action};
use super::selection::{self, selection, unnamed};
use super::{Acting, Answer, Desk, Error, Why};
use crate::archive;
use crate::http::{Routes, View};

/// An import takes a step when it has this much of the file.
const STEP_BYTES: usize = 256 << 10;
/// How long its caller may send nothing.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn routes(routes: Routes) -> Routes {
    routes.on_master(routes!(export)).on_master(routes!(import))
}

selection! {
    #[derive(IntoParams)]
    #[into_params(parameter_in = Query)]
    struct Exported in a queue {}
}

/// The next piece of the file, and what is left to do after it.
async fn export_more(
    work: Option<(Search, Underway)>,
) -> io::Result<Option<(Vec<u8>, Option<(Search, Underway)>)>> {
    let Some((mut search, mut underway)) = work else { return Ok(None) };
    let line = |listed: Listed, message| archive::line(message, listed.redeliveries);
    let Some(lines) = search.next(usize::MAX, line).await.map_err(io::Error::other)? else {
        let ended = underway.end(0, None).await.map_err(io::Error::other)?;
        return Ok(Some((archive::end(ended.count), None)));
    };
    let count = lines.len() as u64;
    if !underway.step(|action| Order::Count { action, count }).await.map_err(io::Error::other)? {
        return Err(io::Error::other("the export has been stopped"));
    }
    // A blank line tells the caller that a search which finds nothing is still going.
    let piece = if lines.is_empty() { b"\n".to_vec() } else { lines.concat() };
    Ok(Some((piece, Some((search, underway)))))
}

/// A copy of the messages that match, those in flight too. The file is whole only if its last line counts them.
#[utoipa::path(get, path = "/api/v1/messages/export", tag = "messages", params(Exported, Why),
    responses((status = 200, description = "JSON Lines.", content_type = "application/x-ndjson")))]
async fn export(
    Desk(desk): Desk,
    State(view): State<Arc<View>>,
    Acting(actor, asked): Acting<Exported>,
) -> Answer {
    let (queue, filter) = (asked.queue()?.ok_or_else(unnamed)?, asked.filter()?);
    let label = Label::new("export", &queue).with_detail(Vec::from_iter(filter.terms()).join(", "));
    let heading = archive::heading(view.config.broker.broker_name.clone(), queue.to_string());
    let work = (desk.search(Scope::Queue(queue), filter).await?, desk.begin(actor, label).await?);
    let pieces = stream::iter([Ok(heading)]).chain(stream::try_unfold(Some(work), export_more));
    let headers = [
        (header::CONTENT_TYPE, archive::MEDIA_TYPE),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"messages.jsonl\""),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, Body::from_stream(pieces)).into_response())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Imported {
    /// The name of a queue, which is created if need be.
    queue: Option<String>,
    /// With `subscription`, names a durable subscription.
    client_id: Option<String>,
    subscription: Option<String>,
    /// Any text. Sending the same file again under the same key stores only what is missing.
    key: Option<String>,
}

enum Fault {
    Desk(DeskError),
    File(String),
}

/// Returns when the file is through, or the action has ended.
async fn import_all(
    underway: &mut Underway,
    mut reader: archive::Reader,
    file: &mut (impl StreamExt<Item = Result<bytes::Bytes, axum::Error>> + Unpin),
    order: impl Fn(u64, Vec<Import>) -> Order,
) -> Result<(), Fault> {
    let refused = |error: archive::Error| Fault::File(format!("the file is refused: {error}"));
    let mut over = false;
    while !over {
        let mut bytes = Vec::new();
        while bytes.len() < STEP_BYTES && !over {
            match timeout(STALL_TIMEOUT, file.next()).await {
                Ok(Some(Ok(piece))) => bytes.extend_from_slice(&piece),
                Ok(None) => over = true,
                Ok(Some(Err(_))) | Err(_) => return Err(Fault::File("the upload broke off".to_owned())),
            }
        }
        let reading = spawn_blocking(move || {
            let mut messages = Vec::new();
            (reader.push(&bytes, &mut messages), messages, reader)
        });
        let (read, messages);
        (read, messages, reader) = reading.await.map_err(|error| Fault::File(error.to_string()))?;
        if !underway.step(|action| order(action, messages)).await.map_err(Fault::Desk)? {
            return Ok(());
        }
        read.map_err(refused)?;
    }
    reader.finish().map(drop).map_err(refused)
}

/// Adds the messages of an export to the end of a queue, unchanged. What precedes a fault in the file stays.
#[utoipa::path(post, path = "/api/v1/messages/import", tag = "messages", params(Imported, Why),
    request_body(content = String, content_type = "application/x-ndjson"),
    responses((status = 200, description = "It is done.", body = Action)))]
async fn import(
    Desk(desk): Desk,
    State(view): State<Arc<View>>,
    Acting(actor, asked): Acting<Imported>,
    file: Body,
) -> Answer {
    let mut file = file.into_data_stream();
    let work = async {
        let into = match selection::queue([&asked.queue, &asked.client_id, &asked.subscription])? {
            Some(QueueName::Queue(queue)) => QueueName::plain(&queue.name)?,
            Some(subscription) => {
                let scope = Scope::Queue(subscription.clone());
                desk.look(move |index| index.walk(&scope)).await?.map(|_| subscription)?
            }
            None => return Err(unnamed()),
        };
        let key = asked.key.clone().unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
        let mut underway =
            desk.begin(actor, Label::new("import", &into).with_detail(format!("key {key}"))).await?;
        let reader = archive::Reader::new(view.config.broker.limits.message_bytes);
        let order =
            |action, messages| Order::Import { action, into: into.clone(), key: key.clone(), messages };
        match import_all(&mut underway, reader, &mut file, order).await {
            Ok(()) => Ok(audit::answer(&*underway.end(0, None).await?)),
            Err(Fault::Desk(error)) => Err(Error::from(error)),
            Err(Fault::File(text)) => {
                let mut answer = audit::answer(&*underway.end(0, Some(text)).await?);
                *answer.status_mut() = StatusCode::BAD_REQUEST;
                Ok(answer)
            }
        }
    };
    let answer = work.await;
    // A caller that is still sending would see a broken connection, and not the reason.
    while let Ok(Some(Ok(_))) = timeout(STALL_TIMEOUT, file.next()).await {}
    answer
}
