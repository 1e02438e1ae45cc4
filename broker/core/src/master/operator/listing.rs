//! Takes the next slice of a walk over messages. It changes nothing.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use super::names::find_queue;
use crate::Sequence;
use crate::admin::{Extent, Listed, Objection, Place, QueueName, Scope, Spot, Walk};
use crate::entry::{Body, Entry, Position, QueueId, RANKS};
use crate::master::epoch::{Epoch, SLICE};
use crate::master::parts::queues::{Claim, Queues, View};
use crate::master::transactions::Transactions;

/// A slice ends with the message that takes it past this.
const SLICE_BYTES: u64 = 4 << 20;

fn queued(id: QueueId, name: &Arc<QueueName>, view: View, entry: Entry) -> Listed {
    Listed {
        place: Place(Spot::Queue(id, entry.position)),
        locator: entry.locator(),
        queue: Some(Arc::clone(name)),
        arrived: Some(entry.arrived()),
        redeliveries: view.redeliveries(&entry),
        buried: entry.is_dead_letter(),
        durable: view.is_durable(entry.position),
    }
}

fn unqueued(spot: Spot, body: Body) -> Listed {
    let (place, locator) = (Place(spot), body.locator());
    Listed { place, locator, queue: None, arrived: None, redeliveries: 0, buried: false, durable: false }
}

/// The first entry from `from` on that has arrived, has not left, and is numbered below `until`.
fn present_from(view: View, mut from: Position, until: Sequence) -> Option<Entry> {
    loop {
        let entry = view.first_from(from)?;
        from = if entry.sequence() >= until || entry.sequence() > view.horizon() {
            Position::new(Some(entry.position.rank() + 1).filter(|&rank| rank < RANKS)?, Sequence(0))
        } else if view.claim(entry.position) == Some(Claim::Leaving) {
            Position(entry.position.0 + 1)
        } else {
            return Some(entry);
        };
    }
}

/// A schedule that repeats has another time after each turn, and the same body.
pub fn follow_schedules(epoch: &Epoch, places: &mut BTreeSet<Place>) {
    let (schedules, mut moved_on) = (epoch.durable().schedules(), BTreeSet::new());
    places.retain(|place| match place.0 {
        Spot::Schedule(key) if schedules.get(&key).is_none() => {
            moved_on.insert(key.1);
            false
        }
        _ => true,
    });
    if !moved_on.is_empty() {
        let found = schedules.range(..).map(|(key, _)| key).filter(|(_, body)| moved_on.contains(body));
        places.extend(found.map(|&key| Place(Spot::Schedule(key))));
    }
}

/// Wherever a message can lie.
pub struct Listing<'a> {
    pub epoch: &'a Epoch,
    pub queues: &'a Queues,
    pub transactions: &'a Transactions,
}

impl Listing<'_> {
    pub fn walk(&self, scope: &Scope) -> Result<Walk, Objection> {
        let extent = match scope {
            Scope::Queue(name) => Extent::Queue(find_queue(self.queues, name)?),
            Scope::Schedules => Extent::Schedules,
            Scope::DeadLetters => Extent::DeadLetters,
            Scope::Everywhere => Extent::Everywhere,
        };
        Ok(Walk { extent, until: self.epoch.next_sequence(), after: None, only: None })
    }

    pub fn next_slice(&self, walk: &mut Walk, count_max: usize) -> Vec<Listed> {
        let (after, until) = (walk.after.map(|place| place.0), walk.until);
        let mut rest: Box<dyn Iterator<Item = Listed> + '_> = match (&mut walk.only, walk.extent) {
            (Some(only), _) => {
                follow_schedules(self.epoch, only);
                Box::new(std::iter::from_fn(|| only.pop_first()).filter_map(|place| self.listed(place)))
            }
            (_, Extent::Queue(id)) => Box::new(self.entries(id, after, until)),
            (_, Extent::Schedules) => Box::new(self.scheduled(after, until)),
            (_, Extent::DeadLetters) => {
                let holds_dead =
                    |id| self.epoch.durable().queue(id).is_some_and(|queue| queue.backlog.dead_letters() > 0);
                Box::new(self.entries_where(holds_dead, after, until))
            }
            (_, Extent::Everywhere) => {
                // Gathering what transactions have sent is left until the walk gets there.
                let sent = std::iter::once_with(move || self.sent(after)).flatten();
                Box::new(
                    self.entries_where(|_| true, after, until)
                        .chain(self.scheduled(after, until))
                        .chain(sent),
                )
            }
        };
        let (mut slice, mut bytes) = (Vec::new(), 0);
        while slice.len() < count_max.min(SLICE) && bytes < SLICE_BYTES {
            let Some(listed) = rest.next() else { break };
            bytes += u64::from(listed.locator.size);
            slice.push(listed);
        }
        walk.after = slice.last().map(|last| last.place).or(walk.after);
        slice
    }

    fn listed(&self, place: Place) -> Option<Listed> {
        match place.0 {
            Spot::Queue(id, position) => {
                let view = self.queues.view(self.epoch, id)?;
                let entry = present_from(view, position, self.epoch.next_sequence())?;
                (entry.position == position).then(|| queued(id, &self.queues[id].name().into(), view, entry))
            }
            Spot::Schedule(key) => {
                Some(unqueued(place.0, self.epoch.durable().schedules().get(&key)?.body(key)))
            }
            Spot::Sent(id) => {
                self.sent_bodies().find(|body| body.id == id).map(|body| unqueued(place.0, body))
            }
        }
    }

    fn entries(&self, id: QueueId, after: Option<Spot>, until: Sequence) -> impl Iterator<Item = Listed> {
        let from = match after {
            Some(Spot::Queue(queue, position)) if queue == id => Position(position.0.saturating_add(1)),
            _ => Position(0),
        };
        self.queues.view(self.epoch, id).into_iter().flat_map(move |view| {
            let name = Arc::new(self.queues[id].name());
            let next = move |entry: &Entry| present_from(view, Position(entry.position.0 + 1), until);
            std::iter::successors(present_from(view, from, until), next)
                .map(move |entry| queued(id, &name, view, entry))
        })
    }

    fn entries_where(
        &self,
        wanted: impl Fn(QueueId) -> bool,
        after: Option<Spot>,
        until: Sequence,
    ) -> impl Iterator<Item = Listed> {
        let is_ahead = |id| after.is_none_or(|after| after <= Spot::Queue(id, Position(u64::MAX)));
        let filled = self.queues.iter().filter(|(_, queue)| queue.contents.total.messages > 0);
        let mut ids: Vec<_> = filled.map(|(id, _)| id).filter(|&id| is_ahead(id) && wanted(id)).collect();
        ids.sort_unstable();
        ids.into_iter().flat_map(move |id| self.entries(id, after, until))
    }

    fn scheduled(&self, after: Option<Spot>, until: Sequence) -> impl Iterator<Item = Listed> {
        let from = match after {
            None | Some(Spot::Queue(..)) => Some(Bound::Unbounded),
            Some(Spot::Schedule(key)) => Some(Bound::Excluded(key)),
            Some(Spot::Sent(_)) => None,
        };
        let rest = from
            .into_iter()
            .flat_map(|from| self.epoch.durable().schedules().range((from, Bound::Unbounded)));
        rest.filter(move |(key, _)| key.1 < until)
            .map(|(&key, schedule)| unqueued(Spot::Schedule(key), schedule.body(key)))
    }

    fn sent_bodies(&self) -> impl Iterator<Item = Body> {
        self.transactions.iter().flat_map(|(_, transaction)| &transaction.sends).map(|sent| sent.body)
    }

    /// Enough for one slice.
    fn sent(&self, after: Option<Spot>) -> impl Iterator<Item = Listed> {
        let mut bodies: Vec<_> =
            self.sent_bodies().filter(|body| Some(Spot::Sent(body.id)) > after).collect();
        if bodies.len() > SLICE {
            bodies.select_nth_unstable_by_key(SLICE, |body| body.id);
            bodies.truncate(SLICE);
        }
        bodies.sort_unstable_by_key(|body| body.id);
        bodies.into_iter().map(|body| unqueued(Spot::Sent(body.id), body))
    }
}
