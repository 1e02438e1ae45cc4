//! The routes that act on the broker, and those that show messages. Every action goes through the master's desk,
//! which records it in the audit trail.

mod actor;
mod audit;
mod browse;
mod dead_letters;
mod message;
mod queues;
mod selection;
mod send;
mod subscribe;
mod sweeps;
mod transactions;
mod transfer;

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use ferrymq_broker::DeskError;
use ferrymq_core::admin::{Actor, Deed, Objection, Order};

pub(super) use self::actor::{Acting, Why, recorded, requested};
use super::{Routes, View, refusal};

pub(super) fn routes(routes: Routes) -> Routes {
    let modules = [
        audit::routes,
        browse::routes,
        dead_letters::routes,
        queues::routes,
        send::routes,
        subscribe::routes,
        sweeps::routes,
        transactions::routes,
        transfer::routes,
    ];
    modules.into_iter().fold(routes, |routes, add| add(routes))
}

/// Whether the request carries messages, so that its handler reads the body itself, as it arrives.
pub(super) fn is_streamed(request: &Request) -> bool {
    request.method() == Method::POST
        && matches!(request.uri().path(), "/api/v1/messages" | "/api/v1/messages/import")
}

/// A refusal: its status, and its text.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub(super) struct Error(pub StatusCode, String);

type Answer<T = Response> = Result<T, Error>;
type Body<T> = Result<Json<T>, JsonRejection>;

impl Error {
    fn invalid(text: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, text.to_string())
    }

    fn missing(text: impl ToString) -> Self {
        Self(StatusCode::NOT_FOUND, text.to_string())
    }
}

impl From<DeskError> for Error {
    fn from(error: DeskError) -> Self {
        let status = match error {
            DeskError::Deposed => StatusCode::SERVICE_UNAVAILABLE,
            DeskError::OutcomeUnknown => StatusCode::BAD_GATEWAY,
            DeskError::Objection(Objection::Missing(_)) => StatusCode::NOT_FOUND,
            DeskError::Objection(Objection::Invalid(_)) => StatusCode::BAD_REQUEST,
            DeskError::Objection(Objection::Conflict(_)) => StatusCode::CONFLICT,
        };
        Self(status, error.to_string())
    }
}

impl From<Objection> for Error {
    fn from(objection: Objection) -> Self {
        DeskError::from(objection).into()
    }
}

impl From<JsonRejection> for Error {
    fn from(rejection: JsonRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        refusal(self.0, self.1)
    }
}

/// The desk of this node, which is master.
struct Desk(ferrymq_broker::Desk);

impl FromRequestParts<Arc<View>> for Desk {
    type Rejection = Response;

    async fn from_request_parts(_: &mut Parts, view: &Arc<View>) -> Result<Self, Response> {
        view.broker.desk().await.map(Self).ok_or_else(|| view.not_master())
    }
}

impl Desk {
    async fn perform(&self, actor: Actor, deed: Deed) -> Answer {
        Ok(audit::answer(&*self.0.order(Order::Perform(actor, deed)).await?))
    }
}
