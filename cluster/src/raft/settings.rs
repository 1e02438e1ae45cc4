//! What a Raft node is started from.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_store::StoreConfig;
use openraft::{Config, SnapshotPolicy};

use super::StartError;
use crate::Guard;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Also names the broker, the host and, in its mode, this node.
    pub store: StoreConfig,
    /// The nodes that found the broker, or through which this one finds it, itself included: name to "host:port".
    /// Once it has a log, the membership in the log rules.
    pub peers: BTreeMap<String, String>,
    pub timeouts: Timeouts,
    pub guard: Guard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// Between the master's heartbeats.
    pub heartbeat: Duration,
    /// The silence after which a master steps down or is given up. The election follows within as long again.
    pub election: Duration,
    /// How long a client is held while no master takes it.
    pub hold: Duration,
    /// How long a stream to a peer, or the master's own disk, may make no progress.
    pub stall: Duration,
}

impl Default for Timeouts {
    fn default() -> Timeouts {
        Timeouts {
            heartbeat: Duration::from_millis(50),
            election: Duration::from_millis(500),
            hold: Duration::from_secs(3),
            stall: Duration::from_secs(10),
        }
    }
}

impl Timeouts {
    pub(super) fn raft_config(&self) -> Result<Config, StartError> {
        let invalid = || StartError::Timeouts(*self);
        let millis =
            |duration: Duration| u32::try_from(duration.as_millis()).map(u64::from).map_err(|_| invalid());
        let (heartbeat, election) = (millis(self.heartbeat)?, millis(self.election)?);
        if heartbeat == 0 || election < 4 * heartbeat || millis(self.stall)? < heartbeat {
            return Err(invalid());
        }
        let config = Config {
            heartbeat_interval: heartbeat,
            election_timeout_min: election * 3 / 5,
            election_timeout_max: election,
            // Until `dismissal` has asked whether this node is still a member.
            enable_elect: false,
            enable_pre_vote: Some(true),
            // A restarted leader would otherwise campaign without a pre-vote, and depose its successor.
            enable_leader_restore: Some(false),
            // The heartbeats of a leader without a quorum would otherwise keep the rest from electing another.
            quorum_loss_probe_interval: Some(2 * election),
            // A member whose disk lost synced entries is sent them again instead of staying behind for good.
            allow_log_reversion: Some(true),
            // Checkpoints and purges are decided in `retention`.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            ..Config::default()
        };
        config.validate().map_err(|_| invalid())
    }
}
