//! Everything that a broker at rest can be asked about what it holds, and how the core is asked.

use std::collections::BTreeSet;

use bytes::Bytes;
use ferrymq_core::admin::{Listed, QueueName, Scope, Whereabouts};
use ferrymq_core::command::{ConnectionId, ConsumerId};
use ferrymq_core::stats::{Counters, QueueStats};
use ferrymq_core::{Survey, Timestamp};

use crate::rig::Rig;
use crate::trace::Name;
use crate::wire::{TICK_MILLIS, number_in};

#[derive(Clone, Debug, PartialEq)]
pub struct Census {
    /// By name, without the subscriptions that are not durable.
    pub queues: Vec<QueueCensus>,
    /// The tick at which each is due, and its message.
    pub schedules: Vec<(u64, u64)>,
    pub consumers: Vec<ConsumerCensus>,
    pub connections: Vec<ConnectionCensus>,
    pub broker: BrokerCensus,
    pub log: Bodies,
    pub scratch: Bodies,
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueueCensus {
    pub name: Name,
    /// In the order of delivery.
    pub messages: Vec<u64>,
    pub ready: u64,
    pub in_flight: u64,
    pub dead_letters: u64,
    pub consumers: u64,
    pub deliveries: u64,
    pub tally: Tally,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConsumerCensus {
    pub id: ConsumerId,
    pub unacked: u64,
    pub delivered: u64,
    pub full: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConnectionCensus {
    pub id: ConnectionId,
    pub consumers: u64,
    pub transactions: u64,
    pub unacked: u64,
    pub held_sends: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BrokerCensus {
    pub messages: u64,
    pub schedules: u64,
    pub open_transactions: u64,
    pub prepared_transactions: u64,
    pub held_sends: u64,
    /// Whether transactions take any of the budget. How much is the core's choice.
    pub is_budget_used: bool,
    pub duplicates_dropped: u64,
    pub tally: Tally,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Tally {
    pub enqueued: u64,
    pub dequeued: u64,
    pub expired: u64,
    pub dead_lettered: u64,
    pub dropped: u64,
}

/// What a store keeps alive.
#[derive(Clone, Debug, PartialEq)]
pub struct Bodies {
    pub messages: BTreeSet<u64>,
    /// With every piece and amendment. How those are shared is the core's choice, so the model gives only a bound.
    pub count: usize,
}

impl From<Counters> for Tally {
    fn from(Counters { enqueued, dequeued, expired, dead_lettered, dropped, .. }: Counters) -> Self {
        Self { enqueued, dequeued, expired, dead_lettered, dropped }
    }
}

impl Census {
    /// `start` is the time of tick 0.
    pub fn of(rig: &mut Rig, start: Timestamp) -> Self {
        let survey = rig.core().survey().unwrap();
        let (broker, connections, consumers) = (broker(survey), connections(survey), consumers(survey));
        let stats: Vec<_> = survey.queue_keys().into_iter().filter_map(|key| survey.queue(key)).collect();
        let mut queues: Vec<_> = stats.into_iter().map(|stats| queue(rig, stats)).collect();
        queues.sort_by(|a, b| a.name.cmp(&b.name));
        let schedules = schedules(rig, start);
        let (log, scratch) = (bodies(rig.live_bodies()), bodies(rig.scratch.values()));
        Self { queues, schedules, consumers, connections, broker, log, scratch }
    }

    /// Says how this one, the core's, differs from the model's.
    pub fn check(&self, model: &Self) -> Result<(), String> {
        fn same<T: PartialEq + std::fmt::Debug>(what: &str, core: &T, model: &T) -> Result<(), String> {
            if core == model {
                Ok(())
            } else {
                Err(format!("{what}:\n  core:  {core:?}\n  model: {model:?}"))
            }
        }
        same("the number of queues", &self.queues.len(), &model.queues.len())?;
        for (core, model) in self.queues.iter().zip(&model.queues) {
            same("a queue", core, model)?;
        }
        same("the schedules", &self.schedules, &model.schedules)?;
        same("the consumers", &self.consumers, &model.consumers)?;
        same("the connections", &self.connections, &model.connections)?;
        same("the broker", &self.broker, &model.broker)?;
        for (store, core, model) in
            [("the log", &self.log, &model.log), ("scratch", &self.scratch, &model.scratch)]
        {
            same(store, core, &Bodies { count: core.count.min(model.count), ..model.clone() })?;
        }
        Ok(())
    }
}

fn bodies<'a>(all: impl IntoIterator<Item = &'a Bytes>) -> Bodies {
    let numbers: Vec<_> = all.into_iter().map(|body| number_in(body)).collect();
    Bodies { count: numbers.len(), messages: numbers.into_iter().flatten().collect() }
}

fn broker(survey: Survey) -> BrokerCensus {
    let stats = survey.broker();
    BrokerCensus {
        messages: stats.messages,
        schedules: stats.schedules,
        open_transactions: stats.open_transactions,
        prepared_transactions: stats.prepared_transactions,
        held_sends: stats.held_sends,
        is_budget_used: stats.transaction_bytes > 0,
        duplicates_dropped: stats.duplicates_dropped,
        tally: stats.counters.into(),
    }
}

fn connections(survey: Survey) -> Vec<ConnectionCensus> {
    let all = survey.connection_keys().into_iter().map(|id| survey.connection(id).unwrap());
    let mut all: Vec<_> = all
        .map(|stats| ConnectionCensus {
            id: stats.id,
            consumers: stats.consumers,
            transactions: stats.transactions,
            unacked: stats.unacked,
            held_sends: stats.held_sends,
        })
        .collect();
    all.sort_by_key(|connection| connection.id);
    all
}

fn consumers(survey: Survey) -> Vec<ConsumerCensus> {
    let all =
        survey.connection_keys().into_iter().flat_map(|id| survey.consumers_of_connection(id, usize::MAX));
    let mut all: Vec<_> = all
        .map(|stats| ConsumerCensus {
            id: ConsumerId(stats.subscription.name.parse().unwrap()),
            unacked: stats.unacked,
            delivered: stats.delivered,
            full: stats.full,
        })
        .collect();
    all.sort_by_key(|consumer| consumer.id);
    all
}

fn list(rig: &mut Rig, scope: Scope) -> Vec<Listed> {
    let index = rig.core().index().unwrap();
    let mut walk = index.walk(&scope).unwrap();
    std::iter::from_fn(|| Some(index.list(&mut walk, 1000)).filter(|slice| !slice.is_empty()))
        .flatten()
        .collect()
}

fn number(rig: &Rig, listed: &Listed) -> u64 {
    rig.bodies_at(&listed.locator).unwrap().iter().find_map(|body| number_in(body)).unwrap()
}

fn schedules(rig: &mut Rig, start: Timestamp) -> Vec<(u64, u64)> {
    let mut schedules = Vec::new();
    for listed in list(rig, Scope::Schedules) {
        let found = rig.core().index().unwrap().whereabouts(&[listed.place]);
        let Whereabouts::Scheduled { due, .. } = found[&listed.place] else { panic!("{found:?}") };
        // A turn is due halfway before its tick, or just after the tick if the turn before it was late.
        schedules.push(((due.0 - start.0 + TICK_MILLIS * 3 / 4) / TICK_MILLIS, number(rig, &listed)));
    }
    schedules.sort_unstable();
    schedules
}

fn queue(rig: &mut Rig, stats: QueueStats) -> QueueCensus {
    let (name, scope) = match stats.subscription {
        Some(it) => (
            Name::Durable(it.client_id.clone()),
            QueueName::Subscription { client_id: it.client_id, name: it.name },
        ),
        None => (Name::Queue(stats.destination.name.clone()), QueueName::Queue(stats.destination)),
    };
    let listed = list(rig, Scope::Queue(scope));
    let bytes: u64 = listed.iter().map(|listed| u64::from(listed.locator.size)).sum();
    assert_eq!(stats.bytes, bytes, "the bytes of {name:?} differ from a recount");
    QueueCensus {
        name,
        messages: listed.iter().map(|listed| number(rig, listed)).collect(),
        ready: stats.ready,
        in_flight: stats.in_flight,
        dead_letters: stats.dead_letters,
        consumers: stats.consumers,
        deliveries: stats.deliveries,
        tally: stats.counters.into(),
    }
}
