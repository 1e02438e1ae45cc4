//! Which nodes share a store, and which format levels they know.
//!
//! A shared store has no membership, so each node signs in when it starts. Its entry stays when it stops, since the
//! node may come back as an older release.

use ferrymq_log::FormatLevel;
use futures_util::future::BoxFuture;

use crate::error::Result;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    /// The highest format level that it knows, or why it cannot be asked and what to do about that.
    pub highest_level: Result<u32, String>,
}

/// The master's access to the entries, and to the format level that the store is labelled with.
pub(crate) trait Roster: Send + Sync {
    /// By name, the master included.
    fn members(&self) -> BoxFuture<'_, Result<Vec<Member>>>;

    /// Labels the store, so that a release that does not know the level refuses it before it makes a claim.
    fn raise_level(&self, level: FormatLevel) -> BoxFuture<'_, Result<()>>;
}

/// The highest level that all running members know.
pub(crate) fn common_level(members: &[Member]) -> FormatLevel {
    let levels = members.iter().filter_map(|member| member.highest_level.clone().ok());
    levels.map(FormatLevel::shared_with).min().unwrap_or(FormatLevel::HIGHEST)
}
