//! The members of a Raft broker: who they are, changing them, and recovering from the loss of a quorum.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use ferrymq_cluster::raft::{self, ChangeError, Recovery, RecoveryError, WindDown};
use ferrymq_core::admin::Label;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::admin::{self, Acting, Why, recorded};
use super::{Named, Routes, View, refusal};
use crate::config::Address;
use crate::mastership::Standing;

/// How long the caller of a recovery waits for the node to serve, and so for the record of it.
const RECORD_WAIT: Duration = Duration::from_secs(10);

pub(super) fn routes(routes: Routes) -> Routes {
    routes
        .on_master(routes!(members))
        .on_master(routes!(add, remove))
        .on_master(routes!(transfer))
        .here(routes!(plan_recovery, recover))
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
    #[error(transparent)]
    Unrecorded(#[from] admin::Error),
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::Unrecorded(error) => error.0,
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

type Answer<T> = Result<Json<T>, Error>;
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

#[derive(Serialize, ToSchema)]
pub(super) struct Member {
    name: String,
    id: String,
    address: String,
    master: bool,
    /// False for a learner, which votes once it has caught up.
    voter: bool,
    /// Whether it has been heard from lately. Only the master knows.
    answers: Option<bool>,
    /// The log entries that it lacks. Only the master knows.
    lag: Option<u64>,
}

pub(super) fn describe_members(status: &raft::Status) -> Vec<Member> {
    let describe = |raft::Member { name, id, address, voter, answers, lag }| {
        let master = voter && status.master.as_ref() == Some(&name);
        Member { name, id: format!("{id:016x}"), address, master, voter, answers, lag }
    };
    status.members.iter().cloned().map(describe).collect()
}

/// The nodes of a Raft broker, with their lag.
#[utoipa::path(get, path = "/api/v1/cluster/members", tag = "cluster",
    responses((status = 200, description = "The members.", body = [Member])))]
async fn members(State(view): State<Arc<View>>) -> Answer<Vec<Member>> {
    Ok(Json(describe_members(&node(&view)?.status().borrow())))
}

#[derive(Deserialize, ToSchema)]
#[schema(as = NewMember)]
#[serde(deny_unknown_fields)]
struct Add {
    /// `host:port`, with the node's peer port.
    address: String,
}

/// Adds a node, or gives a member a new address.
#[utoipa::path(put, path = "/api/v1/cluster/members/{name}", tag = "cluster", params(("name" = String, Path), Why), request_body = Add,
    responses((status = 200, description = "The members.", body = [Member])))]
async fn add(
    view: State<Arc<View>>,
    Named(name): Named<String>,
    Acting(actor, _): Acting,
    body: Body<Add>,
) -> Answer<Vec<Member>> {
    let Json(Add { address }) = body?;
    let address = Address::parse(&address).ok_or(Error::Address(address))?;
    let label = Label::new("cluster-add", format!("node {name}")).with_detail(&address);
    recorded(&view, actor, (label, 0), node(&view)?.add(&name, &address.to_string())).await??;
    members(view).await
}

/// Removes a node.
#[utoipa::path(delete, path = "/api/v1/cluster/members/{name}", tag = "cluster", params(("name" = String, Path), Why),
    responses((status = 200, description = "The members.", body = [Member])))]
async fn remove(
    view: State<Arc<View>>,
    Named(name): Named<String>,
    Acting(actor, _): Acting,
) -> Answer<Vec<Member>> {
    let label = Label::new("cluster-remove", format!("node {name}"));
    recorded(&view, actor, (label, 0), node(&view)?.remove(&name, wind_down(&view))).await??;
    members(view).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Transfer {
    node: String,
}

#[derive(Serialize, ToSchema)]
struct Transferred {
    master: String,
}

/// Hands mastership to another node.
#[utoipa::path(put, path = "/api/v1/cluster/master", tag = "cluster", params(Why), request_body = Transfer,
    responses((status = 200, description = "The new master.", body = Transferred)))]
async fn transfer(
    State(view): State<Arc<View>>,
    Acting(actor, _): Acting,
    body: Body<Transfer>,
) -> Answer<Transferred> {
    let Json(Transfer { node: name }) = body?;
    let label = Label::new("cluster-transfer", format!("node {name}"));
    recorded(&view, actor, (label, 0), node(&view)?.transfer(&name, wind_down(&view))).await??;
    Ok(Json(Transferred { master: name }))
}

#[derive(Serialize, ToSchema)]
struct RecoveryPlan {
    /// The node whose data the broker goes on with.
    node: String,
    /// The end of its log.
    last_index: u64,
    /// The members that do not answer with their data. What only they stored is lost.
    lost: Vec<String>,
    /// The members that answer, and hold nothing that this node lacks.
    others: Vec<String>,
}

fn describe_recovery(view: &View, Recovery { last_index, lost, others }: Recovery) -> Json<RecoveryPlan> {
    Json(RecoveryPlan { node: view.config.node.clone(), last_index, lost, others })
}

/// What a recovery from this node would lose. Changes nothing.
#[utoipa::path(get, path = "/api/v1/cluster/recovery", tag = "cluster",
    responses((status = 200, description = "The plan.", body = RecoveryPlan)))]
async fn plan_recovery(State(view): State<Arc<View>>) -> Answer<RecoveryPlan> {
    Ok(describe_recovery(&view, node(&view)?.plan_recovery().await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Recover {
    #[serde(default)]
    accept_loss: bool,
}

/// Makes this node the only member of a broker that has lost its quorum for good.
#[utoipa::path(post, path = "/api/v1/cluster/recovery", tag = "cluster", params(Why), request_body = Recover,
    responses((status = 200, description = "What was done.", body = RecoveryPlan)))]
async fn recover(
    State(view): State<Arc<View>>,
    Acting(actor, _): Acting,
    body: Body<Recover>,
) -> Answer<RecoveryPlan> {
    if !body?.accept_loss {
        return Err(Error::NotAccepted);
    }
    // A caller that hangs up must not stop it half way.
    let recovering = tokio::spawn(async move {
        let plan = describe_recovery(&view, node(&view)?.recover().await?);
        let detail = format!("up to log entry {}, without {}", plan.last_index, plan.lost.join(", "));
        let label = Label::new("cluster-recover", format!("node {}", plan.node)).with_detail(detail);
        // There was no master to record it beforehand.
        let recording = tokio::spawn(async move {
            view.broker.serving().wait_for(Option::is_some).await.ok()?;
            admin::requested(&view, actor, label).await.ok()?.end(0, None).await.ok()
        });
        timeout(RECORD_WAIT, recording).await.ok();
        Ok(plan)
    });
    recovering.await.unwrap_or(Err(RecoveryError::Interrupted.into()))
}
