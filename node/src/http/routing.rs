//! What stands in front of the queues: topics, exchanges and bindings.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use ferrymq_core::message::Value;
use ferrymq_core::stats::ExchangeStats;
use ferrymq_core::topology::{self, BindingTarget, ExchangeKind, ExchangeOptions};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::backlog::rounded;
use super::listing::{Cell, Field, Listing, Row, fields};
use super::{Asked, Routes, View};

pub(super) fn routes(routes: Routes) -> Routes {
    routes.on_master(routes!(topics)).on_master(routes!(exchanges)).on_master(routes!(bindings))
}

#[derive(Serialize, ToSchema)]
struct Topic {
    name: String,
    /// Those that have named it ahead of sending, as JMS producers do.
    producers: u64,
    /// Those with wildcards too.
    consumers: u64,
    /// The durable ones.
    subscriptions: u64,
    published: u64,
    /// Messages a second, over the last 5 to 10 seconds.
    publish_rate: f64,
    /// The size of the message that it keeps for new MQTT subscribers; null if there is none.
    retained_bytes: Option<u64>,
}

impl Row for Topic {
    const NAMES: &[Field<Self>] = fields![name];
    const OTHERS: &[Field<Self>] =
        fields![producers, consumers, subscriptions, published, publish_rate, retained_bytes];
}

/// The topics that have been used since the master took over or have a retained message, without advisories and
/// temporary ones.
#[utoipa::path(get, path = "/api/v1/topics", tag = "routing", params(Listing),
    responses((status = 200, description = "Those that match.", body = [Topic])))]
async fn topics(State(view): State<Arc<View>>, Asked(listing): Asked<Listing>) -> Response {
    let Some(all) = view.broker.topics().await else { return view.not_master() };
    let rows = all.into_iter().map(|topic| Topic {
        name: topic.destination.name.to_string(),
        producers: topic.producers,
        consumers: topic.consumers,
        subscriptions: topic.subscriptions,
        published: topic.published,
        publish_rate: rounded(topic.publish_rate),
        retained_bytes: topic.retained_bytes,
    });
    listing.answer(rows).await
}

#[derive(Serialize, ToSchema)]
struct Exchange {
    name: String,
    /// `direct`, `fanout`, `topic` or `headers`.
    #[serde(rename = "type")]
    kind: &'static str,
    durable: bool,
    auto_delete: bool,
    internal: bool,
    /// The exchange that gets what no binding matches.
    alternate: Option<String>,
    bindings: u64,
}

impl Row for Exchange {
    const NAMES: &[Field<Self>] =
        &[("name", |row| Cell::Text(&row.name)), ("type", |row| Cell::Text(row.kind))];
    const OTHERS: &[Field<Self>] = fields![durable, auto_delete, internal, alternate, bindings];
}

/// The exchanges of AMQP 0-9-1, without the default one.
#[utoipa::path(get, path = "/api/v1/exchanges", tag = "routing", params(Listing),
    responses((status = 200, description = "Those that match.", body = [Exchange])))]
async fn exchanges(State(view): State<Arc<View>>, Asked(listing): Asked<Listing>) -> Response {
    let Some(all) = view.broker.exchanges().await else { return view.not_master() };
    let rows = all.into_iter().map(|ExchangeStats { name, options, bindings }| {
        let ExchangeOptions { kind, durable, auto_delete, internal, alternate } = options;
        let kind = match kind {
            ExchangeKind::Direct => "direct",
            ExchangeKind::Fanout => "fanout",
            ExchangeKind::Topic => "topic",
            ExchangeKind::Headers => "headers",
        };
        Exchange { name, kind, durable, auto_delete, internal, alternate, bindings }
    });
    listing.answer(rows).await
}

#[derive(Serialize, ToSchema)]
struct Binding {
    exchange: String,
    target: String,
    /// `queue` or `exchange`.
    target_type: &'static str,
    key: String,
    #[schema(value_type = Object)]
    arguments: serde_json::Value,
}

impl Row for Binding {
    const NAMES: &[Field<Self>] = fields![exchange, target, key];
    const OTHERS: &[Field<Self>] = &[
        ("target_type", |row| Cell::Text(row.target_type)),
        ("queue", |row| if row.target_type == "queue" { Cell::Text(&row.target) } else { Cell::Null }),
    ];
}

/// The bindings from exchanges. `exchange=NAME` keeps those from one, and `queue=NAME` those to one queue.
#[utoipa::path(get, path = "/api/v1/bindings", tag = "routing", params(Listing),
    responses((status = 200, description = "Those that match.", body = [Binding])))]
async fn bindings(State(view): State<Arc<View>>, Asked(listing): Asked<Listing>) -> Response {
    let Some(all) = view.broker.bindings().await else { return view.not_master() };
    let rows = all.into_iter().map(|topology::Binding { source, target, key, arguments }| {
        let (target_type, target) = match target {
            BindingTarget::Queue(name) => ("queue", name),
            BindingTarget::Exchange(name) => ("exchange", name),
        };
        Binding { exchange: source, target, target_type, key, arguments: Value::Map(arguments).into_json() }
    });
    listing.answer(rows).await
}
