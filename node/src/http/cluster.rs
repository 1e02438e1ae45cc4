//! The members of a Raft broker: who they are, changing them, and recovering from the loss of a quorum.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use ferrymq_cluster::raft::{self, ChangeError, Recovery, RecoveryError, WindDown};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Routes, View, refusal};
use crate::config::Address;
use crate::mastership::Standing;

pub(super) fn routes(routes: Routes) -> Routes {
    routes
        .on_master("/api/v1/cluster/members", get(members))
        .on_master("/api/v1/cluster/members/{name}", put(add).delete(remove))
        .on_master("/api/v1/cluster/master", put(transfer))
        .here("/api/v1/cluster/recovery", get(plan_recovery).post(recover))
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("this broker has the mode {0:?}; only one with ha.mode = \"raft\" has members")]
    NotRaft(&'static str),
    #[error("this node is still starting; try again shortly")]
    Starting,
    #[error("{}", .0.body_text())]
    Body(#[from] JsonRejection),
    #[error("{0:?} is not an address; write \"host:port\", with the node's peer port")]
    Address(String),
    #[error(
        "a recovery can lose confirmed messages; GET this route to see whose, then send {{\"accept_loss\": true}}"
    )]
    NotAccepted,
    #[error(transparent)]
    Change(#[from] ChangeError),
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::Starting
            | Self::Change(ChangeError::Interrupted)
            | Self::Recovery(RecoveryError::Interrupted) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Body(_) | Self::Address(_) | Self::NotAccepted => StatusCode::BAD_REQUEST,
            Self::Change(ChangeError::NoSuchMember { .. }) => StatusCode::NOT_FOUND,
            Self::Recovery(RecoveryError::Store(_)) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::NotRaft(_) | Self::Change(_) | Self::Recovery(_) => StatusCode::CONFLICT,
        };
        refusal(status, self)
    }
}

type Answer = Result<Json<Value>, Error>;
type Body<T> = Result<Json<T>, JsonRejection>;

fn node(view: &View) -> Result<&raft::Node, Error> {
    if view.config.ha.raft.is_none() {
        return Err(Error::NotRaft(view.config.ha.mode_name()));
    }
    view.standing.get().and_then(Standing::raft).ok_or(Error::Starting)
}

fn wind_down(view: &View) -> WindDown {
    let broker = view.broker.clone();
    Box::new(move |epoch| Box::pin(async move { broker.wind_down(epoch).await }))
}

pub(super) fn describe_members(status: &raft::Status) -> Value {
    let describe = |raft::Member { name, id, address, voter, answers, lag }: &raft::Member| {
        json!({
            "name": name,
            "id": format!("{id:016x}"),
            "address": address,
            "master": *voter && status.master.as_ref() == Some(name),
            "voter": voter,
            "answers": answers,
            "lag": lag,
        })
    };
    status.members.iter().map(describe).collect()
}

async fn members(State(view): State<Arc<View>>) -> Answer {
    Ok(Json(describe_members(&node(&view)?.status().borrow())))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Add {
    address: String,
}

async fn add(view: State<Arc<View>>, Path(name): Path<String>, body: Body<Add>) -> Answer {
    let Json(Add { address }) = body?;
    let address = Address::parse(&address).ok_or(Error::Address(address))?;
    node(&view)?.add(&name, &address.to_string()).await?;
    members(view).await
}

async fn remove(view: State<Arc<View>>, Path(name): Path<String>) -> Answer {
    node(&view)?.remove(&name, wind_down(&view)).await?;
    members(view).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Transfer {
    node: String,
}

async fn transfer(State(view): State<Arc<View>>, body: Body<Transfer>) -> Answer {
    let Json(Transfer { node: name }) = body?;
    node(&view)?.transfer(&name, wind_down(&view)).await?;
    Ok(Json(json!({ "master": name })))
}

fn describe_recovery(view: &View, Recovery { last_index, lost, others }: Recovery) -> Json<Value> {
    Json(json!({ "node": view.config.node, "last_index": last_index, "lost": lost, "others": others }))
}

async fn plan_recovery(State(view): State<Arc<View>>) -> Answer {
    Ok(describe_recovery(&view, node(&view)?.plan_recovery().await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Recover {
    #[serde(default)]
    accept_loss: bool,
}

async fn recover(State(view): State<Arc<View>>, body: Body<Recover>) -> Answer {
    if !body?.accept_loss {
        return Err(Error::NotAccepted);
    }
    // A caller that hangs up must not stop it half way.
    let recovering = tokio::spawn(async move { Ok(describe_recovery(&view, node(&view)?.recover().await?)) });
    recovering.await.unwrap_or(Err(RecoveryError::Interrupted.into()))
}
