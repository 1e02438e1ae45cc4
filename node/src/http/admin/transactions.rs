//! Prepared XA transactions, and ending one by hand.

use axum::Json;
use ferrymq_core::admin::{Deed, Prepared};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::audit::Action;
use super::{Acting, Answer, Desk, Why};
use crate::http::{Named, Routes};

pub(super) fn routes(routes: Routes) -> Routes {
    routes.on_master(routes!(transactions)).on_master(routes!(commit)).on_master(routes!(rollback))
}

#[derive(Serialize, ToSchema)]
struct Transaction {
    id: String,
    xid: Xid,
    prepared_ms: u64,
    /// Who began it.
    user: Option<String>,
    /// The messages that it has sent, and their size.
    sends: u64,
    bytes: u64,
    /// The messages that it has consumed.
    settlements: u64,
    /// Up to 20 of those that it has sent to or consumed from.
    destinations: Vec<String>,
}

/// Both parts are in hexadecimal.
#[derive(Serialize, ToSchema)]
struct Xid {
    format: i32,
    global: String,
    branch: String,
}

/// The XA transactions that are prepared, and wait for their transaction manager.
#[utoipa::path(get, path = "/api/v1/transactions", tag = "transactions",
    responses((status = 200, description = "The oldest first.", body = [Transaction])))]
async fn transactions(Desk(desk): Desk) -> Answer<Json<Vec<Transaction>>> {
    let describe = |Prepared { id, xid, since, user, sends, bytes, settlements, destinations }| Transaction {
        id: id.to_string(),
        xid: Xid {
            format: xid.format,
            global: format!("{:x}", xid.global),
            branch: format!("{:x}", xid.branch),
        },
        prepared_ms: since.0,
        user,
        sends,
        bytes,
        settlements,
        destinations,
    };
    Ok(Json(desk.look(|index| index.prepared()).await?.into_iter().map(describe).collect()))
}

/// Commits a prepared transaction in place of its transaction manager.
#[utoipa::path(post, path = "/api/v1/transactions/{id}/commit", tag = "transactions",
    params(("id" = String, Path), Why), responses((status = 200, description = "It is done.", body = Action)))]
async fn commit(desk: Desk, Named(transaction): Named<u64>, Acting(actor, _): Acting) -> Answer {
    desk.perform(actor, Deed::Resolve { transaction, commit: true }).await
}

/// Rolls a prepared transaction back in place of its transaction manager.
#[utoipa::path(post, path = "/api/v1/transactions/{id}/rollback", tag = "transactions",
    params(("id" = String, Path), Why), responses((status = 200, description = "It is done.", body = Action)))]
async fn rollback(desk: Desk, Named(transaction): Named<u64>, Acting(actor, _): Acting) -> Answer {
    desk.perform(actor, Deed::Resolve { transaction, commit: false }).await
}
