//! Reads from Raft's metrics who leads, and on the leader how far each member is.

use std::time::Duration;

use openraft::{Instant, LogIdOptionExt, LogIndexOptionExt, ServerState};

use super::Timeouts;
use super::types::{LeaderId, Metrics};

/// A member at most this many entries behind is caught up; under load none is ever level.
pub(super) const CAUGHT_UP_ENTRIES: u64 = 64;

pub(super) struct Progress<'a> {
    metrics: &'a Metrics,
    silence_max: Duration,
}

impl<'a> Progress<'a> {
    pub fn of(metrics: &'a Metrics, timeouts: &Timeouts) -> Progress<'a> {
        Progress { metrics, silence_max: timeouts.election }
    }

    /// This node's leadership, if it leads.
    pub fn leadership(&self) -> Option<LeaderId> {
        let Metrics { id, state, vote, current_term, .. } = self.metrics;
        // The vote shown is the one on disk, which can trail the state.
        let current = LeaderId { term: *current_term, node_id: *id };
        (*state == ServerState::Leader && vote.committed && vote.leader_id == current).then_some(current)
    }

    /// Whether a quorum has answered this leader lately. openraft keeps a leader without one leading.
    pub fn has_quorum(&self) -> bool {
        let alone = self.metrics.membership_config.voter_ids().eq([self.metrics.id]);
        alone || self.metrics.last_quorum_acked.as_ref().is_some_and(|at| at.elapsed() < self.silence_max)
    }

    /// Whether the member has answered this leader lately.
    pub fn answers(&self, id: u64) -> bool {
        let heard = self.metrics.heartbeat.as_ref().and_then(|heard| heard.get(&id)?.as_ref());
        id == self.metrics.id || heard.is_some_and(|at| at.elapsed() < self.silence_max)
    }

    /// The first index that the member is not known to have on disk.
    pub fn next_index(&self, id: u64) -> u64 {
        self.metrics.replication.as_ref().and_then(|matched| *matched.get(&id)?).next_index()
    }

    pub fn is_caught_up(&self, id: u64) -> bool {
        self.next_index(id) > 0 && self.lag(id) <= CAUGHT_UP_ENTRIES
    }

    pub fn lag(&self, id: u64) -> u64 {
        self.metrics.last_log_index.next_index().saturating_sub(self.next_index(id))
    }
}
