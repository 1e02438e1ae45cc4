//! Raises the format level once every member knows it, and keeps the store labelled with the level in force.
//!
//! The level is a record in the log. The label follows it, and makes an older release refuse the store and the peers
//! before it has changed anything. One that gets in between the two stops at the record.

use std::io;
use std::time::Duration;

use ferrymq_broker::{Broker, DeskError};
use ferrymq_cluster::raft::ChangeError;
use ferrymq_core::FormatLevel;
use ferrymq_core::admin::{Actor, Deed, Order};
use tokio::time::{sleep, timeout};
use tracing::{debug, info};

use crate::mastership::Standing;

const LABEL_RETRY: Duration = Duration::from_millis(100);
/// A status is not held up for longer by a shared store that hangs.
const ROSTER_PATIENCE: Duration = Duration::from_millis(500);

pub struct Member {
    pub name: String,
    /// The highest level that it knows, or why that is not known.
    pub highest_level: Result<u32, String>,
}

#[derive(Debug, thiserror::Error)]
pub enum UpgradeError {
    #[error("the broker stays at format level {level}: {}", .obstacles.join(". "))]
    Blocked { level: FormatLevel, obstacles: Vec<String> },
    #[error(transparent)]
    Desk(#[from] DeskError),
    #[error(transparent)]
    Membership(#[from] ChangeError),
    #[error("cannot use the store: {0}; ask again")]
    Store(#[from] io::Error),
}

/// Runs for as long as the node does.
pub async fn keep_labelled(broker: Broker, standing: Standing) {
    let mut levels = broker.level();
    loop {
        let level = *levels.borrow_and_update();
        if let Err(error) = label(&standing, level).await {
            // A store that has failed stops the node by itself, and a shared one is not at hand until this node serves.
            debug!(%error, "cannot label the store with format level {level} yet");
            sleep(LABEL_RETRY).await;
        } else if levels.changed().await.is_err() {
            return;
        }
    }
}

async fn label(standing: &Standing, level: FormatLevel) -> io::Result<()> {
    match standing {
        _ if level == FormatLevel::FIRST => Ok(()),
        Standing::Standalone(store) => Ok(store.raise_level(level).await?),
        Standing::Raft(node) => Ok(node.raise_level(level).await?),
        Standing::Shared(standing) => standing.raise_level(level).await,
    }
}

fn this_node(name: &str) -> Member {
    Member { name: name.to_owned(), highest_level: Ok(FormatLevel::HIGHEST.number()) }
}

async fn shared_members(standing: &ferrymq_shared::Standing) -> io::Result<Vec<Member>> {
    let members = standing.members().await?.into_iter();
    Ok(members.map(|member| Member { name: member.name, highest_level: member.highest_level }).collect())
}

/// What the node of this name knows without calling a peer. A standby of a shared store knows only itself.
pub async fn members(standing: &Standing, node: &str) -> Vec<Member> {
    match standing {
        Standing::Standalone(_) => vec![this_node(node)],
        Standing::Raft(raft) => {
            let mut names = Vec::from_iter(raft.status().borrow().members.iter().map(|one| one.name.clone()));
            names.dedup();
            let member = |name: String| {
                let highest_level =
                    raft.highest_level_of(&name).ok_or_else(|| "it has not called".to_owned());
                Member { name, highest_level }
            };
            names.into_iter().map(member).collect()
        }
        Standing::Shared(standing) => match timeout(ROSTER_PATIENCE, shared_members(standing)).await {
            Ok(Ok(members)) => members,
            _ => vec![this_node(node)],
        },
    }
}

pub struct Upgrade {
    pub from: FormatLevel,
    pub to: FormatLevel,
    pub members: Vec<Member>,
}

/// Call it on the master, and let it run to its end: the membership must stand still until the rise is committed.
pub async fn upgrade(
    broker: &Broker,
    standing: &Standing,
    node: &str,
    actor: Actor,
) -> Result<Upgrade, UpgradeError> {
    // The desk works for one epoch, so no other master can have changed the members that are asked below.
    let desk = broker.desk().await.ok_or(DeskError::Deposed)?;
    let (members, _roll_call) = match standing {
        Standing::Standalone(_) => (vec![this_node(node)], None),
        Standing::Raft(raft) => {
            let roll_call = raft.call_roll().await?;
            let members = roll_call.members.iter().cloned();
            (members.map(|(name, highest_level)| Member { name, highest_level }).collect(), Some(roll_call))
        }
        Standing::Shared(standing) => (shared_members(standing).await?, None),
    };
    let from = *broker.level().borrow();
    let to = target(from, &members)?;
    if to > from {
        desk.order(Order::Perform(actor, Deed::RaiseLevel(to))).await?;
        info!("raised the format level from {from} to {to}");
    }
    label(standing, to).await?;
    Ok(Upgrade { from, to, members })
}

/// The highest level that all members know. It is an error if a member keeps the level from rising at all.
fn target(level: FormatLevel, members: &[Member]) -> Result<FormatLevel, UpgradeError> {
    if level == FormatLevel::HIGHEST {
        return Ok(level);
    }
    let (mut common, mut obstacles) = (FormatLevel::HIGHEST, Vec::new());
    for Member { name, highest_level } in members {
        match highest_level {
            Ok(highest) if *highest > level.number() => {
                common = common.min(FormatLevel::shared_with(*highest))
            }
            Ok(highest) => obstacles.push(format!(
                "node {name:?} knows only format levels up to {highest}; run this release on it first"
            )),
            Err(reason) => obstacles.push(format!("node {name:?} cannot be asked, as {reason}")),
        }
    }
    if obstacles.is_empty() { Ok(common) } else { Err(UpgradeError::Blocked { level, obstacles }) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(levels: [Result<u32, &str>; 3]) -> Vec<Member> {
        let member = |(name, level): (char, Result<u32, &str>)| Member {
            name: name.to_string(),
            highest_level: level.map_err(String::from),
        };
        ('a'..).zip(levels).map(member).collect()
    }

    #[test]
    fn the_level_rises_no_higher_than_the_master_knows() {
        let highest = FormatLevel::HIGHEST.number();
        let all = members([Ok(highest), Ok(highest + 1), Ok(highest + 5)]);
        assert_eq!(target(FormatLevel::FIRST, &all).unwrap(), FormatLevel::HIGHEST);
    }

    #[test]
    fn every_member_in_the_way_is_named_unless_there_is_nothing_to_do() {
        let all = members([Ok(2), Ok(1), Err("it is away")]);
        let refusal = target(FormatLevel::FIRST, &all).unwrap_err().to_string();
        assert!(refusal.contains(r#""b" knows only format levels up to 1"#), "{refusal}");
        assert!(refusal.contains(r#""c" cannot be asked, as it is away"#) && !refusal.contains(r#""a""#));
        assert_eq!(target(FormatLevel::HIGHEST, &all).unwrap(), FormatLevel::HIGHEST);
    }
}
