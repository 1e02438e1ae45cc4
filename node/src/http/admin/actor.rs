//! Who acts and why, and the record of actions that happen outside the core.

use std::fmt::Display;

use axum::extract::rejection::QueryRejection;
use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use ferrymq_broker::{DeskError, Underway};
use ferrymq_core::admin::{Actor, Label, TEXT_BYTES_MAX};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use super::Error;
use crate::http::{Caller, View};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(in crate::http) struct Why {
    /// For the audit trail. At most 1,024 bytes.
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::http) struct NothingElse {}

/// The caller with their reason, and the rest of the query. `Q` must refuse a parameter that it does not know, since
/// the caller may count on that to limit the action.
pub(in crate::http) struct Acting<Q = NothingElse>(pub Actor, pub Q);

impl<Q: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Acting<Q> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let invalid = |rejection: QueryRejection| Error::invalid(rejection.body_text());
        let Query(Why { reason }) = Query::try_from_uri(&parts.uri).map_err(invalid)?;
        let reason = reason.unwrap_or_default();
        if reason.len() > TEXT_BYTES_MAX {
            return Err(Error::invalid(format!(
                "the reason has {} bytes; the limit is {TEXT_BYTES_MAX}",
                reason.len()
            )));
        }
        let others = parts
            .uri
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| pair.split('=').next() != Some("reason"));
        let others = format!("/?{}", Vec::from_iter(others).join("&")).parse().map_err(Error::invalid)?;
        let Query(query) = Query::try_from_uri(&others).map_err(invalid)?;
        let unknown = || Error(StatusCode::INTERNAL_SERVER_ERROR, "the request has no caller".to_owned());
        let caller: &Caller = parts.extensions.get().ok_or_else(unknown)?;
        Ok(Self(Actor { user: caller.name.clone(), address: caller.address.to_string(), reason }, query))
    }
}

/// Puts an action in the trail, before anything is done.
pub(in crate::http) async fn requested(view: &View, actor: Actor, label: Label) -> Result<Underway, Error> {
    let desk = view.broker.desk().await.ok_or(DeskError::Deposed)?;
    // Whatever became of the record, the action has not happened.
    Ok(desk.request(actor, label).await.map_err(|_| DeskError::Deposed)?)
}

/// Does the work once the trail has it, and then records its outcome if this node is still master. `count` is how
/// many messages it concerns.
pub(in crate::http) async fn recorded<E: Display>(
    view: &View,
    actor: Actor,
    (label, count): (Label, u64),
    work: impl Future<Output = Result<(), E>>,
) -> Result<Result<(), E>, Error> {
    let underway = requested(view, actor, label).await?;
    let outcome = work.await;
    let failure = outcome.as_ref().err().map(E::to_string);
    underway.end(if failure.is_some() { 0 } else { count }, failure).await.ok();
    Ok(outcome)
}
