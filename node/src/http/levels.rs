//! The format level: how a status shows it, and the route that raises it.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use ferrymq_core::FormatLevel;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::admin::{self, Acting, Why};
use super::{Routes, View, refusal};
use crate::levels::{self, Member, Upgrade, UpgradeError};
use crate::mastership::Standing;

pub(super) fn routes(routes: Routes) -> Routes {
    routes.on_master(routes!(upgrade))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Format {
    /// The format level in force. Null during recovery, and on a standby of a shared store.
    level: Option<u32>,
    members: Vec<KnownLevels>,
}

/// The range of format levels that a node knows. Both ends are null if it has not been heard from.
#[derive(Serialize, ToSchema)]
struct KnownLevels {
    name: String,
    lowest: Option<u32>,
    highest: Option<u32>,
}

impl From<Member> for KnownLevels {
    fn from(Member { name, highest_level }: Member) -> Self {
        let highest = highest_level.ok();
        Self { name, lowest: highest.map(|_| FormatLevel::FIRST.number()), highest }
    }
}

pub(super) async fn describe(view: &View) -> Format {
    let Some(standing) = view.standing.get() else { return Format { level: None, members: Vec::new() } };
    let members = levels::members(standing, &view.config.node).await;
    let holds_state = view.is_master() || !matches!(standing, Standing::Shared(_));
    Format {
        level: holds_state.then(|| view.broker.level().borrow().number()),
        members: members.into_iter().map(KnownLevels::from).collect(),
    }
}

#[derive(Serialize, ToSchema)]
struct Upgraded {
    /// The same as `level` if there was nothing to do.
    previous_level: u32,
    level: u32,
    members: Vec<KnownLevels>,
}

/// Raises the format level to the highest that all members know. No older release can run the broker afterwards.
#[utoipa::path(put, path = "/api/v1/cluster/format-level", tag = "cluster", params(Why),
    responses((status = 200, description = "The level in force.", body = Upgraded)))]
async fn upgrade(State(view): State<Arc<View>>, Acting(actor, _): Acting) -> Response {
    // A caller that hangs up must not stop it half way.
    let upgrading = tokio::spawn(async move {
        let Some(standing) = view.standing.get() else { return view.not_master() };
        match levels::upgrade(&view.broker, standing, &view.config.node, actor).await {
            Ok(Upgrade { from, to, members }) => {
                let members = members.into_iter().map(KnownLevels::from).collect();
                Json(Upgraded { previous_level: from.number(), level: to.number(), members }).into_response()
            }
            Err(UpgradeError::Desk(error)) => admin::Error::from(error).into_response(),
            Err(error @ UpgradeError::Blocked { .. }) => refusal(StatusCode::CONFLICT, error),
            Err(error) => refusal(StatusCode::SERVICE_UNAVAILABLE, error),
        }
    });
    upgrading.await.unwrap_or_else(|error| refusal(StatusCode::INTERNAL_SERVER_ERROR, error))
}
