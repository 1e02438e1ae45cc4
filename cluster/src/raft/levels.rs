//! What a rise of the format level needs from Raft: the level that each member knows, and a membership that stands
//! still until the rise is committed.

use ferrymq_log::FormatLevel;
use futures_util::future::join_all;
use tokio::sync::MutexGuard;

use super::link::PROBE_PATIENCE;
use super::types::Seat;
use super::{ChangeError, Node};

/// No member is added while this lives.
pub struct RollCall<'a> {
    /// Voters and learners, by name: the highest level that each knows, or why it could not be asked.
    pub members: Vec<(String, Result<u32, String>)>,
    _turn: MutexGuard<'a, ()>,
}

impl Node {
    /// Asks every member now. Only the master can.
    pub async fn call_roll(&self) -> Result<RollCall<'_>, ChangeError> {
        let (turn, metrics) = self.turn().await?;
        let seats = metrics.membership_config.nodes();
        let asked = seats.map(async |(&id, seat)| (seat.name.clone(), self.ask_level(id, seat).await));
        let mut members = join_all(asked).await;
        members.sort();
        Ok(RollCall { members, _turn: turn })
    }

    async fn ask_level(&self, id: u64, Seat { name, address, .. }: &Seat) -> Result<u32, String> {
        if id == self.shared.gate.node_id {
            return Ok(FormatLevel::HIGHEST.number());
        }
        match self.shared.link(name, None).try_probe(PROBE_PATIENCE).await {
            Ok(reply) if reply.node_id == id => Ok(reply.highest_level.max(reply.format_level)),
            Ok(_) => Err("it has come back without its data; wait until it votes again".to_owned()),
            Err(status) => Err(format!(
                "it does not answer at {address:?} ({}); start it, or use `ferrymq cluster remove`",
                status.message()
            )),
        }
    }

    /// The highest level that a member knew when this node last heard from it.
    pub fn highest_level_of(&self, name: &str) -> Option<u32> {
        let gate = &self.shared.gate;
        if name == gate.node { Some(FormatLevel::HIGHEST.number()) } else { gate.levels.highest_of(name) }
    }

    /// This node has applied a rise. From now on it refuses peers that do not know the level, and so do such releases
    /// its data directory.
    pub async fn raise_level(&self, level: FormatLevel) -> Result<(), ferrymq_store::Error> {
        self.shared.gate.levels.raise(level);
        self.shared.store.raise_level(level).await
    }
}
