//! Dead letters, grouped by where and why they died.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use axum::Json;
use ferrymq_core::admin::{Listed, QueueName, Scope};
use ferrymq_core::message::Message;
use serde::Serialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::selection::selection;
use super::{Answer, Desk};
use crate::http::{Asked, Routes};

const GROUPS_MAX: usize = 1000;
const SEARCH_TIME: Duration = Duration::from_secs(30);

pub(super) fn routes(routes: Routes) -> Routes {
    routes.on_master(routes!(dead_letters))
}

selection! {
    #[derive(IntoParams)]
    #[into_params(parameter_in = Query)]
    struct Triage {
        /// Any queue, such as one behind a dead-letter exchange. By default, all that a policy has filled.
        queue: Option<String>,
    }
}

#[derive(Serialize, ToSchema)]
struct DeadLetterGroup {
    /// Where they are now.
    queue: String,
    /// `queue://NAME` or `subscription://CLIENT_ID/NAME`.
    origin: String,
    /// With numbers and ids masked.
    cause: String,
    count: u64,
    bytes: u64,
    /// When the first and the last of them arrived.
    oldest_ms: u64,
    newest_ms: u64,
    /// The key of one of them.
    example: String,
}

#[derive(Serialize, ToSchema)]
struct DeadLetters {
    groups: Vec<DeadLetterGroup>,
    /// False if there are more than 1,000 groups, or more messages than could be read in 30 seconds.
    complete: bool,
}

fn group_of_one(listed: Listed, message: Message) -> Option<DeadLetterGroup> {
    let (death, arrived) = (listed.death(&message.head)?, listed.arrived?.0);
    let QueueName::Queue(queue) = listed.queue.as_deref()? else { return None };
    Some(DeadLetterGroup {
        queue: queue.name.to_string(),
        origin: death.origin.to_string(),
        cause: death.kind(),
        count: 1,
        bytes: listed.locator.size.into(),
        oldest_ms: arrived,
        newest_ms: arrived,
        example: listed.place.to_string(),
    })
}

/// Dead letters by origin and cause. This reads every one of them.
#[utoipa::path(get, path = "/api/v1/dead-letters", tag = "messages", params(Triage),
    responses((status = 200, description = "The largest group first.", body = DeadLetters)))]
async fn dead_letters(Desk(desk): Desk, Asked(asked): Asked<Triage>) -> Answer<Json<DeadLetters>> {
    let scope = asked.queue.as_deref().map(QueueName::queue).map_or(Scope::DeadLetters, Scope::Queue);
    let mut search = desk.search(scope, asked.filter()?).await?;
    let (mut groups, mut complete, began) = (BTreeMap::<_, DeadLetterGroup>::new(), true, Instant::now());
    while let Some(slice) = search.next(usize::MAX, group_of_one).await? {
        for one in slice.into_iter().flatten() {
            let key = (one.queue.clone(), one.origin.clone(), one.cause.clone());
            if let Some(group) = groups.get_mut(&key) {
                (group.count, group.bytes) = (group.count + 1, group.bytes + one.bytes);
                group.oldest_ms = group.oldest_ms.min(one.oldest_ms);
                group.newest_ms = group.newest_ms.max(one.newest_ms);
            } else if groups.len() < GROUPS_MAX {
                groups.insert(key, one);
            } else {
                complete = false;
            }
        }
        if began.elapsed() > SEARCH_TIME {
            complete = false;
            break;
        }
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|group| Reverse(group.count));
    Ok(Json(DeadLetters { groups, complete }))
}
