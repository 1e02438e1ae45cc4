//! The clients of the broker, whichever node they came in by, and their consumers.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use ferrymq_core::command::ConnectionId;
use ferrymq_core::stats::{ConnectionStats, ConsumerStats};
use ferrymq_log::Epoch;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::listing::{Field, Listing, Row, fields};
use super::{Asked, Named, Routes, View, refusal};

pub(super) const CONSUMERS_SHOWN: usize = 1000;

pub(super) fn routes(routes: Routes) -> Routes {
    routes.on_master(routes!(connections)).on_master(routes!(connection))
}

/// Each master numbers its connections afresh, so a name says whose number it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct ConnectionName {
    pub epoch: Epoch,
    pub id: ConnectionId,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not the id of a connection, which looks like 7-12")]
pub(super) struct NotAnId(String);

impl fmt::Display for ConnectionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.epoch, self.id.0)
    }
}

impl FromStr for ConnectionName {
    type Err = NotAnId;

    fn from_str(text: &str) -> Result<Self, NotAnId> {
        let numbers = text.split_once('-').and_then(|(epoch, id)| epoch.parse().ok().zip(id.parse().ok()));
        let (epoch, id) = numbers.ok_or_else(|| NotAnId(text.to_owned()))?;
        Ok(Self { epoch: Epoch(epoch), id: ConnectionId(id) })
    }
}

impl TryFrom<String> for ConnectionName {
    type Error = NotAnId;

    fn try_from(text: String) -> Result<Self, NotAnId> {
        text.parse()
    }
}

#[derive(Serialize, ToSchema)]
struct Connection {
    /// Never given to another connection of this broker.
    id: String,
    /// The client's own name for it.
    name: String,
    client_id: Option<String>,
    user: Option<String>,
    address: String,
    /// `openwire`, `amqp`, `amqp10`, `stomp`, `mqtt`, `grpc` or `bridge`.
    protocol: &'static str,
    age_ms: u64,
    /// Without those that listen to advisories.
    consumers: u64,
    producers: u64,
    /// Those that are open.
    transactions: u64,
    /// Messages that its consumers hold.
    unacked: u64,
    /// Sends that wait for room.
    held_sends: u64,
    /// A large message from it or for it waits for its turn within `limits.transit_bytes`.
    waits_for_memory: bool,
}

impl Connection {
    fn new(view: &View, epoch: Epoch, stats: ConnectionStats) -> Self {
        let ConnectionStats { id, client, age, consumers, producers, transactions, unacked, held_sends } =
            stats;
        Self {
            id: ConnectionName { epoch, id }.to_string(),
            name: client.id,
            client_id: client.client_id,
            user: client.user,
            address: client.address,
            protocol: client.protocol,
            age_ms: age.as_millis() as u64,
            consumers,
            producers,
            transactions,
            unacked,
            held_sends,
            waits_for_memory: view.broker.transit().keeps_waiting(id),
        }
    }
}

impl Row for Connection {
    const NAMES: &[Field<Self>] = fields![address, id, name, client_id, user, protocol];
    const OTHERS: &[Field<Self>] =
        fields![age_ms, consumers, producers, transactions, unacked, held_sends, waits_for_memory];
}

#[derive(Serialize, ToSchema)]
struct ConnectionDetail {
    #[serde(flatten)]
    connection: Connection,
    /// The first 1,000.
    consumer_list: Vec<Consumer>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Consumer {
    /// The id of its connection.
    connection: String,
    /// For a bridge, the broker whose consumers it stands for.
    name: String,
    client_id: Option<String>,
    user: Option<String>,
    address: String,
    protocol: &'static str,
    /// As it was asked for, such as `queue://orders.>`.
    destination: String,
    /// The name of its durable subscription.
    subscription: Option<String>,
    selector: Option<String>,
    /// As far as policy allows it. With 0 it asks for each message, and 4294967295 is no limit.
    prefetch: u32,
    /// Messages that it holds, from all its queues.
    unacked: u64,
    delivered: u64,
    priority: i8,
    exclusive: bool,
    browser: bool,
    bridge: bool,
    /// It gets no more until it acknowledges something.
    full: bool,
}

impl Consumer {
    pub fn all(epoch: Epoch, consumers: Vec<ConsumerStats>) -> Vec<Self> {
        let describe =
            |ConsumerStats { connection, client, subscription, unacked, delivered, bridge, full }| Self {
                connection: ConnectionName { epoch, id: connection }.to_string(),
                name: subscription.name,
                client_id: client.client_id,
                user: client.user,
                address: client.address,
                protocol: client.protocol,
                destination: subscription.destination.to_string(),
                subscription: subscription.durable,
                selector: subscription.selector,
                prefetch: subscription.prefetch,
                unacked,
                delivered,
                priority: subscription.priority,
                exclusive: subscription.exclusive,
                browser: subscription.browser,
                bridge,
                full,
            };
        consumers.into_iter().map(describe).collect()
    }
}

/// The connections of clients and bridges.
#[utoipa::path(get, path = "/api/v1/connections", tag = "connections", params(Listing),
    responses((status = 200, description = "Those that match, by address.", body = [Connection])))]
async fn connections(State(view): State<Arc<View>>, Asked(listing): Asked<Listing>) -> Response {
    let Some((epoch, all)) = view.in_epoch(view.broker.connections()).await else { return view.not_master() };
    listing.answer(all.into_iter().map(move |stats| Connection::new(&view, epoch, stats))).await
}

/// One connection, with its consumers.
#[utoipa::path(get, path = "/api/v1/connections/{id}", tag = "connections", params(("id" = String, Path)),
    responses((status = 200, description = "The connection.", body = ConnectionDetail)))]
async fn connection(State(view): State<Arc<View>>, Named(name): Named<ConnectionName>) -> Response {
    let look = view.broker.survey(move |survey| {
        Some((survey.connection(name.id)?, survey.consumers_of_connection(name.id, CONSUMERS_SHOWN)))
    });
    match view.in_epoch(look).await {
        Some((epoch, Some((stats, consumers)))) if epoch == name.epoch => {
            let (connection, consumer_list) =
                (Connection::new(&view, epoch, stats), Consumer::all(epoch, consumers));
            Json(ConnectionDetail { connection, consumer_list }).into_response()
        }
        Some(_) => {
            refusal(StatusCode::NOT_FOUND, format!("there is no connection {name}; it may have ended"))
        }
        None => view.not_master(),
    }
}
