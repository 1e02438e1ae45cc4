//! Creating a durable subscription ahead of its subscriber.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use ferrymq_broker::{DeskError, Link};
use ferrymq_core::admin::{Label, Objection, QueueName, Scope};
use ferrymq_core::command::{Client, Command, ConsumerId, Event, RequestId, Seen, Subscription};
use ferrymq_core::{Destination, Refusal};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::audit::{self, Action};
use super::{Acting, Answer, Body, Desk, Why};
use crate::http::{Named, Routes, View};

pub(super) fn routes(routes: Routes) -> Routes {
    routes.on_master(routes!(create_subscription))
}

#[derive(Deserialize)]
struct Which {
    client_id: String,
    name: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSubscription {
    /// A name or a pattern.
    topic: String,
    selector: Option<String>,
    #[serde(default)]
    no_local: bool,
}

async fn ask(link: &mut Link, command: Command) -> Result<(), DeskError> {
    link.commands.send(Some(RequestId(0)), command).await.map_err(|_| DeskError::OutcomeUnknown)?;
    loop {
        match link.events.next().await.ok_or(DeskError::OutcomeUnknown)? {
            Event::Reply { result: Ok(_), .. } => return Ok(()),
            Event::Reply { result: Err(refusal @ Refusal::ClientIdInUse { .. }), .. } => {
                return Err(Objection::Conflict(refusal.to_string()).into());
            }
            Event::Reply { result: Err(refusal), .. } => return Err(Objection::from(refusal).into()),
            _ => {}
        }
    }
}

/// Creates a durable subscription that belongs to no user yet. Refused if it exists, or its client is connected.
#[utoipa::path(put, path = "/api/v1/subscriptions/{client_id}/{name}", tag = "subscriptions",
    params(("client_id" = String, Path), ("name" = String, Path), Why), request_body = NewSubscription,
    responses((status = 200, description = "It is done.", body = Action)))]
async fn create_subscription(
    Desk(desk): Desk,
    State(view): State<Arc<View>>,
    Named(Which { client_id, name }): Named<Which>,
    Acting(actor, _): Acting,
    body: Body<NewSubscription>,
) -> Answer {
    let Json(NewSubscription { topic, selector, no_local }) = body?;
    let queue = QueueName::Subscription { client_id: client_id.clone(), name: name.clone() };
    let client = Client {
        id: format!("operator-{:016x}", fastrand::u64(..)),
        client_id: Some(client_id),
        address: actor.address.clone(),
        protocol: "http",
        ..Client::default()
    };
    let underway = desk.begin(actor, Label::new("create-subscription", &queue).with_detail(&topic)).await?;
    let subscription = Subscription {
        destination: Destination::topic(topic),
        selector: selector.filter(|selector| !selector.trim().is_empty()),
        durable: Some(name),
        no_local,
        ..Subscription::default()
    };
    let mut link = view.broker.connect_trusted().await.ok_or(DeskError::Deposed)?;
    let work = async {
        // While it holds the client id, nobody else can make the subscription, which subscribing might replace.
        ask(&mut link, Command::Open(client)).await?;
        let scope = Scope::Queue(queue.clone());
        if desk.look(move |index| index.walk(&scope).is_ok()).await? {
            return Err(Objection::Conflict(format!("{:?} exists", queue.to_string())).into());
        }
        ask(&mut link, Command::AddConsumer { consumer: ConsumerId(0), subscription: subscription.into() })
            .await?;
        ask(&mut link, Command::Close { seen: Seen::Unknown }).await
    };
    let outcome = work.await;
    drop(link);
    let action = underway.end(0, outcome.as_ref().err().map(ToString::to_string)).await?;
    outcome?;
    Ok(audit::answer(&action))
}
