//! Browsing a queue or the schedules, finding a message anywhere, and reading one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use ferrymq_core::admin::{Filter, Listed, Place, Scope};
use ferrymq_core::message;
use serde::Serialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::message::{Message, plain_body};
use super::selection::{page_size, selection};
use super::{Answer, Desk, Error};
use crate::http::{Asked, Named, Routes, View};

const PAGE: usize = 50;
/// A page ends early when it has searched for this long, or when its messages' heads are this large.
const PAGE_TIME: Duration = Duration::from_secs(2);
const PAGE_BYTES: usize = 8 << 20;
const PREVIEW_CHARS: usize = 256;
const CONTENT_CHARS: usize = 1 << 20;

pub(super) fn routes(routes: Routes) -> Routes {
    routes
        .on_master(routes!(messages))
        .on_master(routes!(schedules))
        .on_master(routes!(one))
        .on_master(routes!(body))
}

selection! {
    #[derive(IntoParams)]
    #[into_params(parameter_in = Query)]
    struct Browsing in a queue {
        /// The `next` of the page before.
        after: Option<String>,
        /// 50 by default, and at most 1,000.
        limit: Option<usize>,
    }
}

selection! {
    #[derive(IntoParams)]
    #[into_params(parameter_in = Query)]
    struct Upcoming {
        /// The `next` of the page before.
        after: Option<String>,
        /// 50 by default, and at most 1,000.
        limit: Option<usize>,
    }
}

#[derive(Serialize, ToSchema)]
struct MessagePage {
    /// Each with the first 256 characters of its body.
    messages: Vec<Message>,
    /// Null at the end. A page may be short, or empty, before that.
    next: Option<String>,
    /// How many messages were looked at.
    scanned: u64,
}

/// Adds who holds each, and leaves out those that have gone since they were read.
async fn traced(Desk(desk): &Desk, messages: Vec<Message>) -> Answer<Vec<Message>> {
    let places = Vec::from_iter(messages.iter().map(|message| message.place));
    let mut found = desk.look(move |index| index.whereabouts(&places)).await?;
    Ok(messages
        .into_iter()
        .filter_map(|one| found.remove(&one.place).map(|at| one.found(at, desk.epoch)))
        .collect())
}

async fn page(
    desk: Desk,
    scope: Scope,
    filter: Filter,
    after: Option<String>,
    limit: Option<usize>,
) -> Answer<Json<MessagePage>> {
    let (limit, began, takes_all) = (page_size(limit, PAGE)?, Instant::now(), filter.is_empty());
    let mut search = desk.0.search(scope, filter).await?;
    if let Some(after) = after {
        search = search.after(after.parse()?)?;
    }
    let (mut messages, mut bytes) = (Vec::<Message>::new(), 0);
    let next = loop {
        // One more than the page holds tells whether another page follows.
        let wanted = if takes_all { limit + 1 - messages.len() } else { usize::MAX };
        let preview = |listed, message| Message::new(listed, message, PREVIEW_CHARS);
        let Some(slice) = search.next(wanted, preview).await? else { break None };
        bytes += slice.iter().map(|message| message.head_bytes).sum::<usize>();
        messages.extend(slice);
        if messages.len() > limit {
            messages.truncate(limit);
            break messages.last().map(|last| last.place);
        }
        if bytes > PAGE_BYTES || began.elapsed() > PAGE_TIME {
            break search.last;
        }
    };
    let (messages, next) = (traced(&desk, messages).await?, next.map(|place| place.to_string()));
    Ok(Json(MessagePage { messages, next, scanned: search.scanned }))
}

/// Browses a queue or a durable subscription. With neither, finds messages anywhere in the broker.
#[utoipa::path(get, path = "/api/v1/messages", tag = "messages", params(Browsing),
    responses((status = 200, description = "Those of one queue are in the order of delivery.", body = MessagePage)))]
async fn messages(desk: Desk, Asked(asked): Asked<Browsing>) -> Answer<Json<MessagePage>> {
    page(
        desk,
        asked.queue()?.map_or(Scope::Everywhere, Scope::Queue),
        asked.filter()?,
        asked.after,
        asked.limit,
    )
    .await
}

/// The scheduled messages.
#[utoipa::path(get, path = "/api/v1/schedules", tag = "schedules", params(Upcoming),
    responses((status = 200, description = "By when they are due.", body = MessagePage)))]
async fn schedules(desk: Desk, Asked(asked): Asked<Upcoming>) -> Answer<Json<MessagePage>> {
    page(desk, Scope::Schedules, asked.filter()?, asked.after, asked.limit).await
}

fn gone(key: &str) -> Error {
    Error::missing(format!("no message has the key {key:?}; it may have been consumed or moved"))
}

async fn read<T: Send + 'static>(
    desk: &Desk,
    key: &str,
    digest: impl Fn(Listed, message::Message) -> T + Send + 'static,
) -> Answer<T> {
    let place: Place = key.parse()?;
    let mut search = desk.0.search(Scope::Everywhere, Filter::default()).await?.only(&[place])?;
    search.next(1, digest).await?.and_then(|mut found| found.pop()).ok_or_else(|| gone(key))
}

/// One message, with the first 1,048,576 characters of its body.
#[utoipa::path(get, path = "/api/v1/messages/{key}", tag = "messages", params(("key" = String, Path)),
    responses((status = 200, description = "The message.", body = Message)))]
async fn one(desk: Desk, Named(key): Named<String>) -> Answer<Json<Message>> {
    let message = read(&desk, &key, |listed, message| Message::new(listed, message, CONTENT_CHARS)).await?;
    traced(&desk, vec![message]).await?.pop().map(Json).ok_or_else(|| gone(&key))
}

/// The whole body of a message. Text is UTF-8, and a map or a stream is JSON.
#[utoipa::path(get, path = "/api/v1/messages/{key}/body", tag = "messages", params(("key" = String, Path)),
    responses((status = 200, description = "The body.", content_type = "application/octet-stream")))]
async fn body(desk: Desk, State(view): State<Arc<View>>, Named(key): Named<String>) -> Answer {
    let bytes_max = view.config.broker.limits.message_bytes as usize;
    let plain = read(&desk, &key, move |_, message| plain_body(&message, bytes_max)).await?;
    let (bytes, _) = plain.map_err(|error| Error(StatusCode::CONFLICT, error.to_string()))?;
    // Whatever a producer has put in it, no browser takes it for a page.
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"body\""),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, bytes).into_response())
}
