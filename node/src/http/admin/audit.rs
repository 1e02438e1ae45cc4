//! The audit trail, which is also how a long action is followed and stopped.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use ferrymq_core::admin::{self, Deed, State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::selection::page_size;
use super::{Acting, Answer, Desk, Error, Why};
use crate::http::{Asked, Named, Routes};

const PAGE: usize = 100;

pub(super) fn routes(routes: Routes) -> Routes {
    routes.on_master(routes!(trail)).on_master(routes!(action)).on_master(routes!(stop))
}

/// An entry of the audit trail.
#[derive(Serialize, ToSchema)]
pub(super) struct Action {
    id: u64,
    time_ms: u64,
    user: String,
    address: String,
    /// Such as `purge`, `replay` or `cluster-remove`.
    action: String,
    target: String,
    detail: String,
    reason: String,
    /// `running`, `done`, `failed`, `stopped`, `interrupted` by a change of master, or `requested` where the outcome
    /// could not be recorded.
    state: String,
    /// Messages. Exact in every state.
    count: u64,
    skipped: u64,
    /// Why it failed, or else why it skipped the first message that it did.
    note: String,
    ended_ms: Option<u64>,
    /// The note again, where the answer is a refusal.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl From<&admin::Action> for Action {
    fn from(own: &admin::Action) -> Self {
        let state = own.state().as_str_name().to_lowercase();
        let admin::Action {
            id,
            time,
            user,
            address,
            reason,
            action,
            target,
            detail,
            count,
            skipped,
            note,
            ended,
            ..
        } = own.clone();
        let ended_ms = Some(ended).filter(|&ended| ended != 0);
        Self {
            id,
            time_ms: time,
            user,
            address,
            action,
            target,
            detail,
            reason,
            state,
            count,
            skipped,
            note,
            ended_ms,
            error: None,
        }
    }
}

/// What the caller who ordered the action gets.
pub(super) fn answer(action: &admin::Action) -> Response {
    let (status, error) = match action.state() {
        State::Running => (StatusCode::ACCEPTED, None),
        State::Failed => (StatusCode::CONFLICT, Some(failure(action))),
        _ => (StatusCode::OK, None),
    };
    (status, Json(Action { error, ..action.into() })).into_response()
}

pub(super) fn failure(admin::Action { action, count, note, .. }: &admin::Action) -> String {
    format!("the {action} failed after {count} messages: {note}")
}

pub(super) async fn find(desk: &Desk, id: u64) -> Answer<Arc<admin::Action>> {
    let found = desk.0.look(move |index| index.trail().get(&id).cloned()).await?;
    found.ok_or_else(|| Error::missing(format!("the audit trail has no action {id}")))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Paging {
    /// Part of the user, action, target, detail, reason or state, in any case.
    search: Option<String>,
    /// The `next` of the page before.
    before: Option<u64>,
    /// 100 by default, and at most 1,000.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct AuditPage {
    actions: Vec<Action>,
    next: Option<u64>,
}

/// Who did what, when and why: the latest 10,000 actions.
#[utoipa::path(get, path = "/api/v1/audit", tag = "audit", params(Paging),
    responses((status = 200, description = "The newest first.", body = AuditPage)))]
async fn trail(
    desk: Desk,
    Asked(Paging { search, before, limit }): Asked<Paging>,
) -> Answer<Json<AuditPage>> {
    let (limit, search) = (page_size(limit, PAGE)?, search.unwrap_or_default().to_lowercase());
    let needed = if search.is_empty() { limit + 1 } else { usize::MAX };
    let older = desk.0.look(move |index| {
        let older = index.trail().range(..before.unwrap_or(u64::MAX)).rev();
        Vec::from_iter(older.take(needed).map(|(_, action)| action.clone()))
    });
    let older = older.await?;
    let mut matching = older.iter().map(|action| Action::from(&**action)).filter(|one| {
        let texts = [&one.user, &one.action, &one.target, &one.detail, &one.reason, &one.state];
        texts.iter().any(|text| text.to_lowercase().contains(&search))
    });
    let actions: Vec<_> = matching.by_ref().take(limit).collect();
    let next = matching.next().and(actions.last().map(|last| last.id));
    Ok(Json(AuditPage { actions, next }))
}

/// One action, and how far it has got.
#[utoipa::path(get, path = "/api/v1/audit/{id}", tag = "audit", params(("id" = u64, Path)),
    responses((status = 200, description = "The action.", body = Action)))]
async fn action(desk: Desk, Named(id): Named<u64>) -> Answer<Json<Action>> {
    Ok(Json(Action::from(&*find(&desk, id).await?)))
}

/// Stops a running action. What it has done stays done.
#[utoipa::path(post, path = "/api/v1/audit/{id}/stop", tag = "audit", params(("id" = u64, Path), Why),
    responses((status = 200, description = "The stop, as an action of its own.", body = Action)))]
async fn stop(desk: Desk, Named(action): Named<u64>, Acting(actor, _): Acting) -> Answer {
    desk.perform(actor, Deed::Stop { action }).await
}
