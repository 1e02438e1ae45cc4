//! Orders for a whole queue, durable subscription or connection.

use ferrymq_core::admin::{Deed, QueueName, Scope, Sweep, Treatment};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::audit::Action;
use super::sweeps::{self, Outcome};
use super::{Acting, Answer, Desk, Error, Why};
use crate::http::connections::ConnectionName;
use crate::http::{Named, Routes};

pub(super) fn routes(routes: Routes) -> Routes {
    let all = [
        routes!(create_queue, delete_queue),
        routes!(pause_queue),
        routes!(resume_queue),
        routes!(purge_queue),
        routes!(drop_subscription),
        routes!(pause_subscription),
        routes!(resume_subscription),
        routes!(purge_subscription),
        routes!(drop_connection),
    ];
    all.into_iter().fold(routes, Routes::on_master)
}

/// The path of a queue or a durable subscription.
#[derive(Deserialize)]
struct Which {
    client_id: Option<String>,
    name: String,
}

impl From<Which> for QueueName {
    fn from(Which { client_id, name }: Which) -> Self {
        match client_id {
            Some(client_id) => Self::Subscription { client_id, name },
            None => Self::queue(&name),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Purge {
    /// Only count.
    #[serde(default)]
    dry_run: bool,
}

/// A body, under a name that keeps it out of the description.
type Unwanted = bytes::Bytes;

async fn purge(desk: Desk, which: Which, Acting(actor, asked): Acting<Purge>, body: &[u8]) -> Answer {
    // Its caller may count on a filter or a dry run in there.
    if !matches!(body.trim_ascii(), b"" | b"{}") {
        return Err(Error::invalid("a purge takes no body; /api/v1/messages/delete deletes some messages"));
    }
    sweeps::run(desk, actor, Sweep::new(Scope::Queue(which.into()), Treatment::Delete), asked.dry_run).await
}

/// Creates a queue, unless it exists.
#[utoipa::path(put, path = "/api/v1/queues/{name}", tag = "queues",
    params(("name" = String, Path), Why),
    responses((status = 200, description = "It is done.", body = Action)))]
async fn create_queue(desk: Desk, Named(which): Named<Which>, Acting(actor, _): Acting) -> Answer {
    desk.perform(actor, Deed::CreateQueue(which.name)).await
}

/// Deletes a queue with its messages. Refused while it has a consumer that cannot be told.
#[utoipa::path(delete, path = "/api/v1/queues/{name}", tag = "queues",
    params(("name" = String, Path), Why),
    responses((status = 200, description = "It is done.", body = Action)))]
async fn delete_queue(desk: Desk, Named(which): Named<Which>, Acting(actor, _): Acting) -> Answer {
    desk.perform(actor, Deed::Delete(which.into())).await
}

/// Stops deliveries from a queue, which still takes messages.
#[utoipa::path(post, path = "/api/v1/queues/{name}/pause", tag = "queues",
    params(("name" = String, Path), Why),
    responses((status = 200, description = "It is done.", body = Action)))]
async fn pause_queue(desk: Desk, Named(which): Named<Which>, Acting(actor, _): Acting) -> Answer {
    desk.perform(actor, Deed::SetPaused(which.into(), true)).await
}

/// Lets a queue deliver again.
#[utoipa::path(post, path = "/api/v1/queues/{name}/resume", tag = "queues",
    params(("name" = String, Path), Why),
    responses((status = 200, description = "It is done.", body = Action)))]
async fn resume_queue(desk: Desk, Named(which): Named<Which>, Acting(actor, _): Acting) -> Answer {
    desk.perform(actor, Deed::SetPaused(which.into(), false)).await
}

/// Deletes all the ready messages of a queue.
#[utoipa::path(post, path = "/api/v1/queues/{name}/purge", tag = "queues",
    params(("name" = String, Path), Purge, Why),
    responses(
        (status = 200, description = "The action has ended, or this is what a dry run has counted.", body = Outcome),
        (status = 202, description = "The action goes on, and the audit trail follows it.", body = Action)))]
async fn purge_queue(
    desk: Desk,
    Named(which): Named<Which>,
    acting: Acting<Purge>,
    body: Unwanted,
) -> Answer {
    purge(desk, which, acting, &body).await
}

/// Deletes a durable subscription with its messages. Refused while it has a consumer.
#[utoipa::path(delete, path = "/api/v1/subscriptions/{client_id}/{name}", tag = "subscriptions",
    params(("client_id" = String, Path), ("name" = String, Path), Why),
    responses((status = 200, description = "It is done.", body = Action)))]
async fn drop_subscription(desk: Desk, Named(which): Named<Which>, Acting(actor, _): Acting) -> Answer {
    desk.perform(actor, Deed::Delete(which.into())).await
}

/// Stops deliveries from a durable subscription, which still takes messages.
#[utoipa::path(post, path = "/api/v1/subscriptions/{client_id}/{name}/pause", tag = "subscriptions",
    params(("client_id" = String, Path), ("name" = String, Path), Why),
    responses((status = 200, description = "It is done.", body = Action)))]
async fn pause_subscription(desk: Desk, Named(which): Named<Which>, Acting(actor, _): Acting) -> Answer {
    desk.perform(actor, Deed::SetPaused(which.into(), true)).await
}

/// Lets a durable subscription deliver again.
#[utoipa::path(post, path = "/api/v1/subscriptions/{client_id}/{name}/resume", tag = "subscriptions",
    params(("client_id" = String, Path), ("name" = String, Path), Why),
    responses((status = 200, description = "It is done.", body = Action)))]
async fn resume_subscription(desk: Desk, Named(which): Named<Which>, Acting(actor, _): Acting) -> Answer {
    desk.perform(actor, Deed::SetPaused(which.into(), false)).await
}

/// Deletes all the ready messages of a durable subscription.
#[utoipa::path(post, path = "/api/v1/subscriptions/{client_id}/{name}/purge", tag = "subscriptions",
    params(("client_id" = String, Path), ("name" = String, Path), Purge, Why),
    responses(
        (status = 200, description = "The action has ended, or this is what a dry run has counted.", body = Outcome),
        (status = 202, description = "The action goes on, and the audit trail follows it.", body = Action)))]
async fn purge_subscription(
    desk: Desk,
    Named(which): Named<Which>,
    acting: Acting<Purge>,
    body: Unwanted,
) -> Answer {
    purge(desk, which, acting, &body).await
}

/// Closes a connection as if its socket had broken. Its client may connect again.
#[utoipa::path(delete, path = "/api/v1/connections/{id}", tag = "connections", params(("id" = String, Path), Why),
    responses((status = 200, description = "It is done.", body = Action)))]
async fn drop_connection(desk: Desk, Named(name): Named<ConnectionName>, Acting(actor, _): Acting) -> Answer {
    if name.epoch != desk.0.epoch {
        return Err(Error::missing(format!("there is no connection {name}; it may have ended")));
    }
    desk.perform(actor, Deed::DropConnection(name.id)).await
}
