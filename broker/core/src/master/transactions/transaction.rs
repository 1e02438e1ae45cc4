//! The work of one transaction, and how it takes effect or is undone.
//!
//! Bodies go to the log (or to scratch) as they are sent, and only their heads stay here. The commit routes them and
//! writes one unit of small records.

use std::collections::BTreeMap;

use crate::Refusal;
use crate::audit::Stamp;
use crate::command::{ConnectionId, LaneId, Outcome, Xid};
use crate::durable::{Branch, Sent};
use crate::entry::{Body, Position, QueueId};
use crate::master::epoch::{Epoch, Unit};
use crate::master::key::ConsumerKey;
use crate::master::parts::Parts;
use crate::master::parts::consumers::Held;
use crate::master::parts::queues::Amount;
use crate::master::rules::admission::{self, Candidate, Source};
use crate::master::rules::routing::Target;
use crate::master::rules::{publishing, settlement};
use crate::message::{Head, Home};
use crate::settings::Limits;

/// What a send takes beside its head: its place here, among the staged bodies, and in the commit's records.
const SEND_BYTES: u64 = 192;
/// What each copy of it takes during the commit, on its way through the log.
const COPY_BYTES: u64 = 128;

/// Only [`Transactions`](super::Transactions) can change one.
#[derive(Default)]
pub struct Transaction {
    /// The connections that have begun or joined it, while it is open.
    pub members: Vec<ConnectionId>,
    /// The lanes in which it has sent, while it is open.
    pub lanes: Vec<(ConnectionId, LaneId)>,
    /// The user who began it; empty without logins.
    pub owner: String,
    pub sends: Vec<Sent>,
    /// The memory that those take, and will take while it commits.
    pub cost: u64,
    /// What it has sent to queues that refuse when full.
    pub sent_to: BTreeMap<QueueId, Amount>,
    /// Its number in durable state.
    pub prepared: Option<u64>,
    /// Why it cannot commit.
    pub doomed: Option<String>,
    /// A branch that is being replayed is whole only once this connection has repeated this `End`.
    pub awaited_end: Option<(ConnectionId, u64)>,
    bytes: u64,
    acknowledged: BTreeMap<ConsumerKey, Vec<Held>>,
    acknowledgements: u64,
    /// What a branch has acknowledged that an earlier master prepared.
    inherited: Vec<(QueueId, Position)>,
}

impl Transaction {
    pub fn new(owner: &str) -> Self {
        Self { owner: owner.to_owned(), ..Self::default() }
    }

    /// Takes over a branch that an earlier master prepared, and holds again what it has acknowledged.
    pub fn adopt(epoch: &Epoch, parts: &mut Parts, number: u64, branch: &Branch) -> Self {
        for &(id, position) in &branch.settlements {
            if let Some(entry) = parts.queues.entry(epoch, id, position) {
                parts.queues.hold(id, &entry);
            }
        }
        let Branch { owner, sends, settlements, .. } = branch.clone();
        let cost = sends.iter().map(|sent| SEND_BYTES + sent.head_bytes() + COPY_BYTES).sum();
        Self { owner, sends, cost, inherited: settlements, prepared: Some(number), ..Self::default() }
    }

    pub fn settlements(&self) -> impl Iterator<Item = (QueueId, Position)> {
        let own = self.acknowledged.values().flatten().map(|held| (held.queue, held.position));
        own.chain(self.inherited.iter().copied())
    }

    /// Why it may not commit or be prepared.
    pub fn obstacle(&self) -> Option<String> {
        self.doomed.clone().or(self.awaited_end.map(|_| "its client replayed only a part of it".to_owned()))
    }

    pub fn check_room_to_send(&self, limits: &Limits, size: usize) -> Result<(), Refusal> {
        let (messages, bytes) = (limits.transaction_messages, limits.transaction_bytes);
        if self.sends.len() as u64 >= messages || self.bytes + size as u64 > bytes {
            let text = format!(
                "a transaction may send at most {messages} messages and {bytes} bytes; commit sooner"
            );
            return Err(Refusal::OverLimit(text));
        }
        Ok(())
    }

    /// `targets` are where the message would go now.
    pub fn add_send(
        &mut self,
        parts: &Parts,
        from: ConnectionId,
        head: Head,
        body: Body,
        targets: &[Target],
    ) {
        self.bytes += u64::from(body.size);
        let sent = Sent::new(body, head, Some(parts.connections[from].sender.clone()));
        self.cost += SEND_BYTES + sent.head_bytes() + COPY_BYTES * targets.len() as u64;
        self.sends.push(sent);
        for target in targets.iter().filter(|target| parts.queues[target.queue].refuses_when_full()) {
            *self.sent_to.entry(target.queue).or_default() += Amount::of(body.size);
        }
    }

    /// Returns how many messages it has acknowledged in all.
    pub fn add_acknowledged(&mut self, consumer: ConsumerKey, taken: Vec<Held>) -> u64 {
        self.acknowledgements += taken.len() as u64;
        self.acknowledged.entry(consumer).or_default().extend(taken);
        self.acknowledgements
    }

    /// Makes the branch outlive its connections and its master.
    pub fn prepare(&mut self, unit: &mut Unit, parts: &Parts, xid: &Xid) {
        let settlements = self.settlements().filter(|&(queue, at)| parts.queues.is_durable(unit, queue, at));
        let branch = Branch {
            xid: xid.clone(),
            owner: self.owner.clone(),
            since: unit.now().0,
            sends: self.sends.clone(),
            settlements: settlements.collect(),
        };
        let number = unit.allocate(1).0;
        for record in branch.records(number) {
            unit.write(record);
        }
        self.unstage(unit);
        self.prepared = Some(number);
        self.members.clear();
        self.lanes.clear();
    }

    /// The bodies of a prepared branch are kept by its own records.
    fn unstage(&self, unit: &mut Unit) {
        for sent in self.sends.iter().filter(|_| self.prepared.is_none()) {
            unit.unstage(sent.body);
        }
    }

    pub fn commit(self, unit: &mut Unit, parts: &mut Parts) {
        // Whatever is durable about it is written first, so that its live messages wait for the commit as well.
        self.unstage(unit);
        for (&consumer, taken) in &self.acknowledged {
            parts.consumers.change_holdings(&mut parts.queues, consumer, |held| held.forget_claims(taken));
        }
        for (queue, position) in self.settlements() {
            settlement::conclude(unit, parts, queue, position, &Outcome::Consumed(None));
        }
        for sent in self.sends {
            let (head, Sent { body, sender, .. }) = (sent.head(), sent);
            if parts.duplicates.is_resend(unit, &head, &self.owner) {
                parts.duplicates.count_dropped();
                unit.release(body);
                continue;
            }
            parts.duplicates.remember(unit, Stamp::all_of(&head, &self.owner), body.home == Home::Log);
            let candidate = Candidate::stored(
                Source::Commit { sender: sender.as_deref(), owner: &self.owner },
                &head,
                body,
            );
            let plan = admission::admit_accepted(unit, parts, candidate).plan;
            publishing::carry_out(unit, parts, plan, &head, body, true);
        }
    }

    pub fn drop_sends(&mut self, unit: &mut Unit) {
        self.unstage(unit);
        for sent in std::mem::take(&mut self.sends) {
            unit.release(sent.body);
        }
        self.cost = 0;
    }

    /// What it has acknowledged stays with its consumer if that is still there, and has failed otherwise.
    pub fn undo(mut self, unit: &mut Unit, parts: &mut Parts) {
        self.drop_sends(unit);
        let mut failed = self.inherited;
        for (consumer, taken) in self.acknowledged {
            if parts.consumers.get(consumer).is_some() {
                parts.consumers.change_holdings(&mut parts.queues, consumer, |held| held.restore(taken));
            } else {
                failed.extend(taken.iter().map(|held| (held.queue, held.position)));
            }
        }
        for (queue, position) in failed {
            settlement::conclude(unit, parts, queue, position, &Outcome::Released);
        }
    }
}
