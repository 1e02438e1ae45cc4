//! What a broker must remember about its bridges: what is in doubt, what it has received, and what is paused.

use std::collections::BTreeMap;

use ferrymq_proto::record::{self as pb, record::Kind};

use crate::bridge::Pauses;
use crate::entry::{Position, QueueId};
use crate::message::FormatError;
use crate::runs::Runs;

/// Part of the stored format.
const ENDED_KEPT: usize = 10_000;

/// Names one bridge to one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LinkKey(pub u64);

impl LinkKey {
    pub fn tie(self, number: u64, queue: QueueId, position: Position) -> Kind {
        let place = Some(position.in_queue(queue));
        Kind::Tie(pb::Tie { link: self.0, number, place, more_positions: Vec::new() })
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Network {
    pub broker_id: String,
    pub links: BTreeMap<LinkKey, pb::Link>,
    /// By transfer number.
    pub ties: BTreeMap<(LinkKey, u64), (QueueId, Position)>,
    pub received: Received,
    pub ended: Ended,
    pub pauses: Pauses,
}

/// The transfers that each source has had stored. It has no window: only the source's floor makes it smaller.
#[derive(Clone, Debug, Default)]
pub(crate) struct Received(BTreeMap<u64, Runs>);

impl Received {
    pub fn contains(&self, source: u64, number: u64) -> bool {
        self.0.get(&source).is_some_and(|numbers| numbers.contains(number))
    }

    pub fn add(&mut self, record: &pb::Received) {
        let numbers = self.0.entry(record.source).or_default();
        numbers.add(record.first, record.first.saturating_add(record.more));
        if let Some(last) = record.floor.checked_sub(1) {
            numbers.add(0, last);
        }
    }
}

/// The versions at which the latest durable subscriptions were ended, by client id and name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ended(BTreeMap<(String, String), u64>);

impl Ended {
    pub fn version(&self, name: &(String, String)) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub fn add(&mut self, ended: &pb::DurableSubscription) {
        self.0.insert((ended.client_id.clone(), ended.name.clone()), ended.version);
        if self.0.len() > ENDED_KEPT {
            let oldest = self.0.values().min().copied();
            self.0.retain(|_, version| Some(*version) != oldest);
        }
    }

    pub fn records(&self) -> impl Iterator<Item = pb::DurableSubscription> {
        self.0.iter().map(|((client_id, name), &version)| pb::DurableSubscription {
            client_id: client_id.clone(),
            name: name.clone(),
            version,
            ..Default::default()
        })
    }
}

impl Pauses {
    pub(crate) fn apply(&mut self, pb::Pause { bridge, paused }: pb::Pause) {
        match bridge {
            None => *self = Self { all: paused, named: BTreeMap::new() },
            Some(bridge) if paused == self.all => drop(self.named.remove(&bridge)),
            Some(bridge) => drop(self.named.insert(bridge, paused)),
        }
    }
}

impl Network {
    fn is_restored_as(&self, broker_id: &str) -> bool {
        !self.broker_id.is_empty() && self.broker_id != broker_id
    }

    /// The pauses once the broker has this id. What a restored broker has in doubt, or has long since forwarded, must
    /// not flow before an operator says so.
    pub fn pauses_as(&self, broker_id: &str) -> Pauses {
        let all_paused = Pauses { all: true, named: BTreeMap::new() };
        if self.is_restored_as(broker_id) { all_paused } else { self.pauses.clone() }
    }

    /// Returns whether this is a restore.
    pub(super) fn incarnate(&mut self, broker_id: String) -> bool {
        let restored = self.is_restored_as(&broker_id);
        self.pauses = self.pauses_as(&broker_id);
        self.broker_id = broker_id;
        restored
    }

    pub(super) fn tie(&mut self, tie: pb::Tie) -> Result<(), FormatError> {
        let place = tie.place.ok_or(FormatError::Unknown("place"))?;
        for (step, position) in (0..).zip([place.position].into_iter().chain(tie.more_positions)) {
            let key = (LinkKey(tie.link), tie.number.saturating_add(step));
            self.ties.insert(key, (QueueId(place.queue), Position(position)));
        }
        Ok(())
    }

    pub(super) fn untie(&mut self, &pb::Untie { link, first, more }: &pb::Untie) {
        let run = (LinkKey(link), first)..=(LinkKey(link), first.saturating_add(more));
        for key in Vec::from_iter(self.ties.range(run).map(|(&key, _)| key)) {
            self.ties.remove(&key);
        }
    }

    /// The records that rebuild this state.
    pub(super) fn records(&self) -> impl Iterator<Item = Kind> {
        let ties =
            self.ties.iter().map(|(&(link, number), &(queue, position))| link.tie(number, queue, position));
        let received = self.received.0.iter().flat_map(|(&source, numbers)| {
            numbers.iter().map(move |(first, last)| {
                Kind::Received(pb::Received { source, first, more: last - first, floor: 0 })
            })
        });
        let named = self.pauses.named.iter().map(|(bridge, &paused)| (Some(bridge.clone()), paused));
        let pauses = [(None, self.pauses.all)].into_iter().chain(named);
        [Kind::Incarnation(self.broker_id.clone())]
            .into_iter()
            .chain(self.links.values().cloned().map(Kind::Link))
            .chain(ties)
            .chain(received)
            .chain(self.ended.records().map(Kind::EndSubscription))
            .chain(pauses.map(|(bridge, paused)| Kind::Pause(pb::Pause { bridge, paused })))
    }
}
