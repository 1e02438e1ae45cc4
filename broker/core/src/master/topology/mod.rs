//! The rules of [exchanges and declared queues](crate::topology), and of the consumers that expect them.

mod consumers;
mod dead_letters;
mod exchanges;
mod matching;
mod options;
mod purge;
mod queues;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use consumers::Seat;
pub(super) use dead_letters::Rerouting;
pub(super) use options::Declared;

use super::{Answer, Master};
use crate::command::{ConnectionId, LaneId, Reply};
use crate::entry::QueueId;
use crate::topology::TopologyCommand;
use crate::{Refusal, Request};

#[derive(Default)]
pub(super) struct Topology {
    exchanges: exchanges::Exchanges,
    /// Exclusive queues, by their owners.
    owned: BTreeSet<(ConnectionId, QueueId)>,
    windows: BTreeMap<(ConnectionId, LaneId), consumers::Window>,
    purges: Vec<purge::Purge>,
    /// Messages that are being read on their way to a dead-letter exchange.
    reroutings: usize,
}

fn check_equivalent(what: &str, name: &str, difference: Option<(&str, String)>) -> Result<(), Refusal> {
    difference.map_or(Ok(()), |(argument, values)| {
        let text = format!("inequivalent arg '{argument}' for {what} '{name}' in vhost '/': {values}");
        Err(Refusal::IllegalState(text))
    })
}

impl Master {
    pub(super) fn adopt_topology(&mut self) {
        self.adopt_exchanges();
        for (id, record) in self.durable.topology().declarations.clone() {
            self.apply_options(QueueId(id), (&*record).into(), None, record.declarer.clone());
        }
    }

    pub(super) fn change_topology(
        &mut self,
        from: ConnectionId,
        request: Request,
        command: TopologyCommand,
    ) -> Result<Answer, Refusal> {
        let summarized = |summary| Answer::Durably(Reply::Queue(summary));
        match command {
            TopologyCommand::DeclareExchange { name, options } => self.declare_exchange(&name, options)?,
            TopologyCommand::DeleteExchange { name, if_unused } => self.delete_exchange(name, if_unused)?,
            TopologyCommand::Bind(binding) => self.bind(from, binding)?,
            TopologyCommand::Unbind(binding) => self.unbind(from, &binding)?,
            TopologyCommand::DeclareQueue { name, options } => {
                return self.declare_queue(from, &name, options).map(summarized);
            }
            TopologyCommand::PurgeQueue { name } => return self.purge(from, request, &name),
            TopologyCommand::DeleteQueue { name, if_unused, if_empty } => {
                return self.delete_named_queue(from, &name, if_unused, if_empty).map(summarized);
            }
        }
        Ok(Answer::DONE)
    }

    /// The connection is ending, and its consumers have gone.
    pub(super) fn drop_owned(&mut self, from: ConnectionId) {
        let owned = self.topology.owned.range((from, QueueId(0))..=(from, QueueId(u64::MAX)));
        for (_, queue) in owned.copied().collect::<Vec<_>>() {
            self.delete_queue(queue);
        }
        let windows = self.topology.windows.range((from, LaneId(0))..=(from, LaneId(u64::MAX)));
        for lane in windows.map(|(&lane, _)| lane).collect::<Vec<_>>() {
            self.topology.windows.remove(&lane);
        }
    }
}
