//! The consumers of one queue, and which of them gets which message.
//!
//! The first ready message that any consumer with room wants goes to the exclusive consumer if there is one, else to the
//! owner of its group, else to the consumer of highest priority that has waited longest. A new group goes to the one
//! of highest priority that owns the fewest.

use std::cmp::Reverse;

use super::groups::{Groups, Owner};
use super::selection::{Member, Next, Selection};
use crate::Sequence;
use crate::entry::{Entry, Position, QueueId};
use crate::job::Job;
use crate::master::key::ConsumerKey;
use crate::master::parts::network::window::Addressee;
use crate::master::parts::queues::View;
use crate::message::Head;
use crate::selector::Selector;

#[derive(Default)]
pub struct Audience {
    pub selections: Vec<Selection>,
    /// Each has one member.
    pub browsers: Vec<Selection>,
    /// Those of its consumers that have other queues too, or may get some.
    pub wide: Vec<ConsumerKey>,
    /// The sum of its consumers' prefetches, each at least 1.
    pub window: u64,
    /// Consumers that asked to be the only one, by priority and then by age.
    exclusives: Vec<Member>,
    last_served: Option<ConsumerKey>,
    groups: Groups,
    /// A selection has passed over an entry whose group's owner has another selector.
    left_to_owner: bool,
    /// The next message has a taker, but waits to see whether one of higher priority selects it.
    awaits_selector: bool,
    /// Counts arrivals of consumers and deliveries.
    turns: u64,
}

/// The next message of a queue that a consumer with room has asked for.
#[derive(Clone, Copy)]
pub struct Offer {
    pub entry: Entry,
    /// `None` if the message is for its group's owner, which cannot take it now.
    pub recipient: Option<ConsumerKey>,
    /// Set where the consumers stand for another broker's.
    pub bound_for: Option<Addressee>,
    selection: usize,
    /// The selection's cursor has passed the entry already.
    was_set_aside: bool,
}

impl Audience {
    pub fn members(&self) -> impl Iterator<Item = ConsumerKey> {
        self.selections.iter().chain(&self.browsers).flat_map(|it| &it.members).map(|member| member.key)
    }

    /// Those that take messages here: no browser and no bridge.
    pub fn local_members(&self) -> impl Iterator<Item = &Member> {
        self.selections.iter().filter(|it| it.bound_for.is_none()).flat_map(|it| &it.members)
    }

    pub fn count(&self) -> usize {
        self.selections.iter().chain(&self.browsers).map(|selection| selection.members.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.selections.is_empty() && self.browsers.is_empty()
    }

    /// Whether it has consumers other than bridges.
    pub fn is_attended(&self) -> bool {
        self.selections.iter().chain(&self.browsers).any(|selection| selection.bound_for.is_none())
    }

    pub fn is_scanning(&self) -> bool {
        self.selections.iter().chain(&self.browsers).any(Selection::is_scanning)
    }

    /// Whether a ready message is about to be delivered, and so is not one too many.
    pub fn awaits_selector(&self) -> bool {
        self.awaits_selector && self.is_scanning()
    }

    /// The only consumer that may be served, if any has asked for that.
    pub fn exclusive(&self) -> Option<ConsumerKey> {
        self.exclusives.first().map(|member| member.key)
    }

    /// The consumer that has lost its place to [`Self::exclusive`], which must wait until that one holds nothing.
    pub fn outgoing(&self) -> Option<ConsumerKey> {
        self.exclusives.iter().skip(1).map(|member| member.key).find(|&key| Some(key) == self.last_served)
    }

    pub fn waits_for_group_owner(&self) -> bool {
        self.left_to_owner || self.groups.has_waiting()
    }

    /// The consumer joins a selection like `selection` if there is one, and else `selection` itself.
    pub fn attach(&mut self, key: ConsumerKey, priority: i8, selection: Selection, exclusive: bool) {
        let is_like = |other: &Selection| {
            other.bound_for == selection.bound_for
                && other.selector.as_ref().map(Selector::text)
                    == selection.selector.as_ref().map(Selector::text)
        };
        let at = self.selections.iter().position(is_like).unwrap_or_else(|| {
            self.selections.push(selection);
            self.selections.len() - 1
        });
        self.turns += 1;
        let member = Member { key, priority, joined: self.turns, turn: self.turns };
        self.selections[at].join(member);
        if exclusive {
            self.add_exclusive(member);
        }
    }

    fn add_exclusive(&mut self, member: Member) {
        let seniority = |member: &Member| (Reverse(member.priority), member.joined);
        let at = self.exclusives.partition_point(|other| seniority(other) < seniority(&member));
        self.exclusives.insert(at, member);
        let freed = self.groups.stop_waiting();
        self.reconsider(freed);
    }

    /// From now on only one of the present consumers is served at a time.
    pub fn make_exclusive(&mut self) {
        self.exclusives.clear();
        for member in Vec::from_iter(self.local_members().copied()) {
            self.add_exclusive(member);
        }
    }

    pub fn detach(&mut self, key: ConsumerKey) {
        for selections in [&mut self.selections, &mut self.browsers] {
            selections.retain_mut(|selection| {
                selection.members.retain(|member| member.key != key);
                !selection.members.is_empty()
            });
        }
        self.exclusives.retain(|member| member.key != key);
        self.last_served.take_if(|last| *last == key);
        self.wide.retain(|&other| other != key);
        let freed = self.groups.disown(key);
        self.reconsider(freed);
    }

    /// Some group has lost its owner, so what waited for that owner or was left to it is anybody's again.
    fn reconsider(&mut self, freed: impl IntoIterator<Item = Position>) {
        if std::mem::take(&mut self.left_to_owner) {
            self.selections.iter_mut().for_each(Selection::restart);
        }
        for position in freed {
            self.returned(position);
        }
    }

    /// An entry is being added, after `previous` in its rank.
    pub fn adding(&mut self, position: Position, previous: Sequence, head: &Head) {
        for selection in &mut self.selections {
            selection.adding(position, previous, head);
        }
    }

    /// The entry is ready again.
    pub fn returned(&mut self, position: Position) {
        for selection in &mut self.selections {
            selection.returned(position);
        }
    }

    /// Selections that must read messages to go on add a job to `scans`.
    pub fn next_offer(
        &mut self,
        queue: QueueId,
        view: View,
        has_room: impl Fn(ConsumerKey) -> bool,
        scans: &mut Vec<Job>,
    ) -> Option<Offer> {
        let exclusive = self.exclusive();
        let is_open =
            |member: &&Member| exclusive.is_none_or(|only| only == member.key) && has_room(member.key);
        let mut best = None;
        let mut searching = Vec::new();
        for (index, selection) in self.selections.iter_mut().enumerate() {
            let Some(&first) = selection.members.iter().find(is_open) else { continue };
            let entry = match selection.peek(queue, view) {
                Next::Entry(entry) => entry,
                Next::Scan(job) => {
                    scans.push(job);
                    searching.push((index, first.priority));
                    continue;
                }
                Next::Wait => {
                    searching.push((index, first.priority));
                    continue;
                }
                Next::Nothing => continue,
            };
            let starts_group = entry.group().is_some() && self.groups.owner(&entry).is_none();
            let rank = |member: &Member| {
                let groups = if starts_group { self.groups.owned_by(member.key) } else { 0 };
                (entry.position, Reverse(member.priority), groups, member.turn)
            };
            let member = match starts_group {
                true => selection.members.iter().filter(is_open).min_by_key(|it| rank(it)).unwrap_or(&first),
                false => &first,
            };
            if best.is_none_or(|(best_rank, _)| rank(member) < best_rank) {
                best = Some((rank(member), (entry, index, member.key)));
            }
        }
        // A consumer of higher priority may yet find that it wants the entry.
        let is_contested = |position, priority| {
            searching
                .iter()
                .any(|&(index, rival)| rival > priority && !self.selections[index].has_refused(position))
        };
        self.awaits_selector =
            best.is_some_and(|((at, Reverse(priority), ..), _)| is_contested(at, priority));
        if self.awaits_selector {
            return None;
        }
        let found = best.map(|(_, found)| found);
        // An owner whose selector is still searching may yet find an earlier message, even of the same group.
        let is_searching =
            |owner| searching.iter().any(|&(index, _)| self.selections[index].has_member(owner));
        let waiting = self.groups.first_waiting(view, |owner| has_room(owner) && !is_searching(owner));
        if let Some(entry) =
            waiting.filter(|it| found.is_none_or(|(found, ..)| it.position <= found.position))
        {
            let owner = self.groups.owner(&entry)?.key;
            let selection = self.selections.iter().position(|selection| selection.has_member(owner))?;
            let bound_for = self.selections[selection].bound_for;
            return Some(Offer { entry, recipient: Some(owner), bound_for, selection, was_set_aside: true });
        }
        let (entry, selection, first) = found?;
        let recipient = match self.binding_owner(&entry) {
            None => Some(first),
            Some(owner) => {
                Some(owner).filter(|&it| self.selections[selection].has_member(it) && has_room(it))
            }
        };
        let bound_for = self.selections[selection].bound_for;
        Some(Offer { entry, recipient, bound_for, selection, was_set_aside: false })
    }

    /// The owner of the entry's group, unless an exclusive consumer overrules it. A bridge has no claim to what was
    /// forwarded for others, though it owns the group.
    fn binding_owner(&self, entry: &Entry) -> Option<ConsumerKey> {
        let owner = self.groups.owner(entry).filter(|_| self.exclusives.is_empty())?;
        (!(entry.is_forwarded() && owner.is_bridge)).then_some(owner.key)
    }

    /// The selection that the offer came from does not get its entry.
    pub fn decline(&mut self, offer: &Offer) {
        self.selections[offer.selection].pass(offer.entry.position);
    }

    /// For an offer without a recipient.
    pub fn leave_to_owner(&mut self, offer: &Offer, view: View) {
        self.decline(offer);
        match self.binding_owner(&offer.entry) {
            Some(owner) if self.selections[offer.selection].has_member(owner) => {
                self.groups.set_aside(&offer.entry, view);
            }
            _ => self.left_to_owner = true,
        }
    }

    /// The offer's recipient gets the entry. Returns whether that makes it the owner of the entry's group.
    pub fn accept(&mut self, offer: &Offer, recipient: ConsumerKey, view: View) -> bool {
        let (entry, selection) = (&offer.entry, &mut self.selections[offer.selection]);
        if !offer.was_set_aside {
            selection.pass(entry.position);
        }
        self.turns += 1;
        let place = selection.members.iter().position(|member| member.key == recipient);
        if let Some(member) = place.and_then(|place| selection.members.remove(place)) {
            selection.join(Member { turn: self.turns, ..member });
        }
        self.last_served = Some(recipient);
        if entry.group().is_none() {
            return false;
        }
        let owner = Owner { key: recipient, is_bridge: offer.bound_for.is_some() };
        let before = self.groups.owner(entry);
        // A consumer here takes a group over from a bridge; another bridge does not.
        if entry.is_forwarded() && owner.is_bridge && before.is_some_and(|before| before.is_bridge) {
            return false;
        }
        let (starts_group, freed) = self.groups.assign(entry, owner, view);
        if entry.closes_group() || (starts_group && before.is_some()) {
            self.reconsider(freed);
        }
        starts_group
    }
}
