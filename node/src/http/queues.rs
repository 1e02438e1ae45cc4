//! Queues and durable subscriptions, as the master counts them.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use ferrymq_core::stats::{QueueStats, SubscriptionStats};
use ferrymq_core::{Destination, DestinationKind, QueueKey, Survey};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::backlog::{Backlog, backlog_fields};
use super::connections::{CONSUMERS_SHOWN, Consumer};
use super::listing::{Field, Listing, Row, fields};
use super::{Asked, Named, Routes, View, refusal};

pub(super) fn routes(routes: Routes) -> Routes {
    routes
        .on_master(routes!(queues))
        .on_master(routes!(queue))
        .on_master(routes!(subscriptions))
        .on_master(routes!(subscription))
}

#[derive(Serialize, ToSchema)]
struct Queue {
    name: String,
    temporary: bool,
    #[serde(flatten)]
    backlog: Backlog,
}

impl Queue {
    fn of(stats: &QueueStats) -> Option<Self> {
        stats.subscription.is_none().then(|| Self {
            name: stats.destination.name.to_string(),
            temporary: stats.destination.kind.is_temporary(),
            backlog: stats.into(),
        })
    }
}

impl Row for Queue {
    const NAMES: &[Field<Self>] = fields![name];
    const OTHERS: &[Field<Self>] = backlog_fields![temporary];
}

#[derive(Serialize, ToSchema)]
struct Subscription {
    client_id: String,
    name: String,
    topic: String,
    selector: Option<String>,
    /// Its subscriber is connected, here or across a bridge.
    active: bool,
    #[serde(flatten)]
    backlog: Backlog,
}

impl Subscription {
    fn of(stats: &QueueStats) -> Option<Self> {
        let SubscriptionStats { client_id, name, selector } = stats.subscription.clone()?;
        let topic = stats.destination.name.to_string();
        Some(Self { client_id, name, topic, selector, active: stats.consumers > 0, backlog: stats.into() })
    }
}

impl Row for Subscription {
    const NAMES: &[Field<Self>] = fields![client_id, name, topic];
    const OTHERS: &[Field<Self>] = backlog_fields![selector, active];
}

#[derive(Serialize, ToSchema)]
struct Detail {
    /// The first 1,000.
    consumer_list: Vec<Consumer>,
    /// Those that have named it ahead of sending, as JMS producers do.
    producers: u64,
    /// Null for no limit.
    max_messages: Option<u64>,
    max_bytes: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct QueueDetail {
    #[serde(flatten)]
    queue: Queue,
    #[serde(flatten)]
    detail: Detail,
}

#[derive(Serialize, ToSchema)]
struct SubscriptionDetail {
    #[serde(flatten)]
    subscription: Subscription,
    #[serde(flatten)]
    detail: Detail,
}

/// The queues.
#[utoipa::path(get, path = "/api/v1/queues", tag = "queues", params(Listing),
    responses((status = 200, description = "Those that match.", body = [Queue])))]
async fn queues(State(view): State<Arc<View>>, Asked(listing): Asked<Listing>) -> Response {
    let Some(all) = view.broker.queues().await else { return view.not_master() };
    listing.answer(all.into_iter().filter_map(|stats| Queue::of(&stats))).await
}

/// The durable subscriptions.
#[utoipa::path(get, path = "/api/v1/subscriptions", tag = "subscriptions", params(Listing),
    responses((status = 200, description = "Those that match.", body = [Subscription])))]
async fn subscriptions(State(view): State<Arc<View>>, Asked(listing): Asked<Listing>) -> Response {
    let Some(all) = view.broker.queues().await else { return view.not_master() };
    listing.answer(all.into_iter().filter_map(|stats| Subscription::of(&stats))).await
}

/// One queue, with its consumers.
#[utoipa::path(get, path = "/api/v1/queues/{name}", tag = "queues", params(("name" = String, Path)),
    responses((status = 200, description = "The queue.", body = QueueDetail)))]
async fn queue(State(view): State<Arc<View>>, Named(name): Named<String>) -> Response {
    let missing = format!("there is no queue {name:?}");
    let find = move |survey: Survey| {
        let kinds = [DestinationKind::Queue, DestinationKind::TemporaryQueue];
        kinds.into_iter().find_map(|kind| survey.queue_named(&Destination::new(kind, name.as_str())))
    };
    show(&view, find, missing, |stats, detail| Some(QueueDetail { queue: Queue::of(stats)?, detail })).await
}

/// One durable subscription, with its consumer.
#[utoipa::path(get, path = "/api/v1/subscriptions/{client_id}/{name}", tag = "subscriptions",
    params(("client_id" = String, Path), ("name" = String, Path)),
    responses((status = 200, description = "The subscription.", body = SubscriptionDetail)))]
async fn subscription(
    State(view): State<Arc<View>>,
    Named((client_id, name)): Named<(String, String)>,
) -> Response {
    let missing = format!("client {client_id:?} has no durable subscription {name:?}");
    let find = move |survey: Survey| survey.subscription_named(client_id, name);
    let describe =
        |stats: &_, detail| Some(SubscriptionDetail { subscription: Subscription::of(stats)?, detail });
    show(&view, find, missing, describe).await
}

async fn show<T: Serialize>(
    view: &View,
    find: impl FnOnce(Survey) -> Option<QueueKey> + Send + 'static,
    missing: String,
    describe: impl FnOnce(&QueueStats, Detail) -> Option<T>,
) -> Response {
    let look = view.broker.survey(|survey| {
        let key = find(survey)?;
        Some((survey.queue(key)?, survey.consumers_of_queue(key, CONSUMERS_SHOWN)))
    });
    let Some((epoch, found)) = view.in_epoch(look).await else { return view.not_master() };
    let described = found.and_then(|(stats, consumers)| {
        let QueueStats { producers, max_messages, max_bytes, .. } = stats;
        let consumer_list = Consumer::all(epoch, consumers);
        describe(&stats, Detail { consumer_list, producers, max_messages, max_bytes })
    });
    described.map_or_else(|| refusal(StatusCode::NOT_FOUND, missing), |found| Json(found).into_response())
}
