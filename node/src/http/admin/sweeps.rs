//! Deleting, moving and replaying messages, and cancelling schedules.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use axum::Json;
use axum::response::IntoResponse;
use ferrymq_broker::DeskError;
use ferrymq_core::admin::{Actor, Place, QueueName, Scope, Sweep, Tally, Treatment};
use serde::Serialize;
use tokio::time::timeout;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::audit::{self, Action};
use super::selection::{selection, unnamed};
use super::{Acting, Answer, Body, Desk, Error, Why};
use crate::http::Routes;

/// How long a caller is kept waiting for a sweep to end.
const WAIT: Duration = Duration::from_secs(2);

pub(super) fn routes(routes: Routes) -> Routes {
    routes
        .on_master(routes!(delete))
        .on_master(routes!(shift))
        .on_master(routes!(replay))
        .on_master(routes!(cancel))
}

selection! {
    #[derive(ToSchema)]
    struct MessageSelection in a queue {
        /// Only the messages with these keys.
        keys: Option<Vec<String>>,
        /// At most this many messages, in the order of delivery.
        #[schema(value_type = Option<u64>, minimum = 1)]
        limit: Option<NonZeroU64>,
        /// At most this many messages a second.
        #[schema(value_type = Option<u32>, minimum = 1)]
        rate: Option<NonZeroU32>,
        /// For a move: the queue, which is created if need be.
        to: Option<String>,
        /// Only count.
        #[serde(default)]
        dry_run: bool,
    }
}

selection! {
    #[derive(ToSchema)]
    struct ScheduleSelection {
        /// Only the schedules with these keys.
        keys: Option<Vec<String>>,
        /// Must be true to cancel without a filter.
        #[serde(default)]
        all: bool,
        /// Only count.
        #[serde(default)]
        dry_run: bool,
    }
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub(super) enum Outcome {
    #[expect(dead_code, reason = "it only describes the answer")]
    Ended(Box<Action>),
    DryRun {
        dry_run: bool,
        count: u64,
        skipped: u64,
        note: String,
    },
}

pub(super) async fn run(desk: Desk, actor: Actor, sweep: Sweep, dry_run: bool) -> Answer {
    if dry_run {
        let Tally { count, skipped, note } = desk.0.rehearse(sweep).await?;
        return Ok(Json(Outcome::DryRun { dry_run, count, skipped, note }).into_response());
    }
    let (id, ending) = desk.0.sweep(actor, sweep).await?;
    let action = match timeout(WAIT, ending).await {
        Ok(ended) => ended.ok().and_then(Result::ok),
        Err(_) => audit::find(&desk, id).await.ok(),
    };
    Ok(audit::answer(&*action.ok_or(DeskError::OutcomeUnknown)?))
}

fn places(keys: &Option<Vec<String>>) -> Answer<Option<Vec<Place>>> {
    Ok(keys.as_ref().map(|keys| keys.iter().map(|key| key.parse()).collect()).transpose()?)
}

impl MessageSelection {
    fn sweep(&self, treatment: Treatment) -> Answer<Sweep> {
        if self.to.is_some() && !matches!(treatment, Treatment::Move(_)) {
            return Err(Error::invalid("only a move takes `to`"));
        }
        let scope = Scope::Queue(self.queue()?.ok_or_else(unnamed)?);
        Ok(Sweep {
            scope,
            filter: self.filter()?,
            keys: places(&self.keys)?,
            limit: self.limit,
            rate: self.rate,
            treatment,
        })
    }
}

/// Deletes the ready messages that match. It needs a filter, keys or a limit.
#[utoipa::path(post, path = "/api/v1/messages/delete", tag = "messages", params(Why),
    request_body = MessageSelection, responses(
        (status = 200, description = "The action has ended, or this is what a dry run has counted.", body = Outcome),
        (status = 202, description = "The action goes on, and the audit trail follows it.", body = Action)))]
async fn delete(desk: Desk, Acting(actor, _): Acting, body: Body<MessageSelection>) -> Answer {
    let Json(asked) = body?;
    let sweep = asked.sweep(Treatment::Delete)?;
    if sweep.takes_all() {
        return Err(Error::invalid("say which messages to delete; to delete all of them, purge"));
    }
    run(desk, actor, sweep, asked.dry_run).await
}

/// Moves the ready messages that match to the end of another queue.
#[utoipa::path(post, path = "/api/v1/messages/move", tag = "messages", params(Why),
    request_body = MessageSelection, responses(
        (status = 200, description = "The action has ended, or this is what a dry run has counted.", body = Outcome),
        (status = 202, description = "The action goes on, and the audit trail follows it.", body = Action)))]
async fn shift(desk: Desk, Acting(actor, _): Acting, body: Body<MessageSelection>) -> Answer {
    let Json(asked) = body?;
    let to = asked.to.as_deref().ok_or_else(|| Error::invalid("give `to`, the queue to move them to"))?;
    run(desk, actor, asked.sweep(Treatment::Move(QueueName::plain(to)?))?, asked.dry_run).await
}

/// Returns the dead letters that match, each to the one queue or durable subscription that it died in.
#[utoipa::path(post, path = "/api/v1/messages/replay", tag = "messages", params(Why),
    request_body = MessageSelection, responses(
        (status = 200, description = "The action has ended, or this is what a dry run has counted.", body = Outcome),
        (status = 202, description = "The action goes on, and the audit trail follows it.", body = Action)))]
async fn replay(desk: Desk, Acting(actor, _): Acting, body: Body<MessageSelection>) -> Answer {
    let Json(asked) = body?;
    run(desk, actor, asked.sweep(Treatment::Replay)?, asked.dry_run).await
}

/// Cancels the schedules that match, with all their repeats.
#[utoipa::path(post, path = "/api/v1/schedules/cancel", tag = "schedules", params(Why),
    request_body = ScheduleSelection, responses(
        (status = 200, description = "The action has ended, or this is what a dry run has counted.", body = Outcome),
        (status = 202, description = "The action goes on, and the audit trail follows it.", body = Action)))]
async fn cancel(desk: Desk, Acting(actor, _): Acting, body: Body<ScheduleSelection>) -> Answer {
    let Json(asked) = body?;
    let everything = Sweep::new(Scope::Schedules, Treatment::Delete);
    let sweep = Sweep { filter: asked.filter()?, keys: places(&asked.keys)?, ..everything };
    if sweep.takes_all() != asked.all {
        return Err(Error::invalid("either say which schedules to cancel, or ask for all of them"));
    }
    run(desk, actor, sweep, asked.dry_run).await
}
