//! The parts of a master that the [rules](super::rules) read and change.
//!
//! Each keeps its state private and states its invariant. A part that needs another is handed that one, never all.

pub mod connections;
pub mod consumers;
pub mod duplicates;
pub mod exchanges;
pub mod network;
pub mod postponed;
pub mod queues;
pub mod retained;
pub mod room;
mod segments;
pub mod sessions;
pub mod settlements;
pub mod temporaries;
pub mod topics;
pub mod wills;

use super::epoch::{Answer, Unit};
use crate::Refusal;
use crate::command::{ConnectionId, Request};
use connections::Connections;
use consumers::Consumers;
use duplicates::Duplicates;
use exchanges::Exchanges;
use network::definitions::Definitions;
use network::interests::{Demand, Interests, Peers};
use network::links::Links;
use network::proxies::Proxies;
use network::stranding::Stranding;
use network::transfers::Transfers;
use postponed::Postponed;
use queues::Queues;
use retained::Retained;
use room::Room;
use sessions::Sessions;
use settlements::Settlements;
use temporaries::Temporaries;
use topics::{Topics, Usage};
use wills::Wills;

pub struct Parts {
    pub connections: Connections,
    pub queues: Queues,
    pub consumers: Consumers,
    pub topics: Topics,
    pub usage: Usage,
    pub temporaries: Temporaries,
    pub exchanges: Exchanges,
    pub sessions: Sessions,
    pub retained: Retained,
    pub wills: Wills,
    pub duplicates: Duplicates,
    pub settlements: Settlements,
    pub room: Room,
    pub postponed: Postponed,
    pub network: Network,
}

pub struct Network {
    pub links: Links,
    pub transfers: Transfers,
    pub interests: Interests,
    pub proxies: Proxies,
    pub stranding: Stranding,
    pub definitions: Definitions,
}

impl Parts {
    /// Takes over what earlier masters have made durable.
    pub fn adopt(unit: &mut Unit, broker_id: &str) -> Self {
        let mut queues = Queues::adopt(unit);
        let network = Network {
            links: Links::adopt(unit, broker_id),
            transfers: Transfers::adopt(unit, &mut queues),
            interests: Interests::default(),
            proxies: Proxies::default(),
            stranding: Stranding::default(),
            definitions: Definitions::adopt(unit),
        };
        Self {
            connections: Connections::default(),
            consumers: Consumers::default(),
            topics: Topics::default(),
            usage: Usage::default(),
            temporaries: Temporaries::default(),
            exchanges: Exchanges::adopt(unit, &queues),
            sessions: Sessions::default(),
            retained: Retained::adopt(unit),
            wills: Wills::adopt(unit),
            duplicates: Duplicates::default(),
            settlements: Settlements::default(),
            room: Room::default(),
            postponed: Postponed::default(),
            queues,
            network,
        }
    }

    /// Ends a command. A denial goes to the node's log too.
    pub fn answer(
        &mut self,
        unit: &mut Unit,
        to: ConnectionId,
        request: Request,
        answer: Result<Answer, Refusal>,
    ) {
        match &answer {
            Err(Refusal::Denied(reason)) => self.connections.log_denial(to, reason, unit.now()),
            Ok(Answer::Settled) if self.settlements.has_any_of(to) => {
                return self.settlements.reply_later(to, request);
            }
            _ => {}
        }
        unit.answer(to, request, answer);
    }
}

impl Network {
    /// The interests, and whom they are announced to.
    pub fn interests_with<'a>(&'a mut self, connections: &'a Connections) -> (&'a mut Interests, Peers<'a>) {
        (&mut self.interests, Peers { links: &self.links, connections })
    }

    /// Tells other brokers of a demand here, and returns its id.
    pub fn announce(&mut self, unit: &mut Unit, connections: &Connections, demand: Demand) -> u64 {
        let (interests, peers) = self.interests_with(connections);
        interests.add_own(unit, peers, demand)
    }

    pub fn withdraw(
        &mut self,
        unit: &mut Unit,
        connections: &Connections,
        ids: impl IntoIterator<Item = u64>,
    ) {
        let (interests, peers) = self.interests_with(connections);
        for id in ids {
            interests.withdraw_own(unit, peers, id);
        }
    }
}
