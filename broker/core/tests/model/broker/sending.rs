//! Where a message goes, whether there is room for it, and whether it has been stored before.

use ferrymq_core::settings::WhenFull;
use ferrymq_core::topology::Overflow;

use super::lanes::Send;
use super::queues::Queue;
use super::{Asker, Broker, Move};
use crate::program::{Arguments, Schedule, To};
use crate::situations::Situation::*;
use crate::trace::{Answer, Message, Name};

/// Something by which a resend is known.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stamp {
    Number(u64),
    Key(u8, To),
    /// The message of this key is in this queue, though others have refused it.
    KeyIn(u8, To, Name),
}

fn stamps(Message { number, draft, .. }: Message) -> impl Iterator<Item = Stamp> {
    let number = (!draft.to.is_exchange()).then_some(Stamp::Number(number));
    number.into_iter().chain(draft.key.map(|key| Stamp::Key(key, draft.to)))
}

fn stamp_in(message: Message, queue: &Queue) -> Option<Stamp> {
    Some(Stamp::KeyIn(message.draft.key?, message.draft.to, queue.name.clone()))
}

fn is_addressed(message: Message, queue: &Queue) -> bool {
    match (message.draft.to, &queue.name) {
        (To::Fanout, _) => queue.is_bound,
        (To::Name(parts) | To::Direct(parts), Name::Queue(name)) => {
            parts.split(',').any(|part| *part == **name)
        }
        (To::Name(parts) | To::Direct(parts), _) => {
            parts.contains("topic://") && queue.selector.is_none_or(|kind| kind == message.draft.kind)
        }
    }
}

impl Broker {
    fn is_audited(&self, stamp: Stamp) -> bool {
        self.audit.iter().any(|(known, _)| *known == stamp)
    }

    fn remember(&mut self, stamps: impl IntoIterator<Item = Stamp>, durably: bool) {
        self.audit.extend(stamps.into_iter().map(|stamp| (stamp, durably)));
        self.audit.sort();
    }

    fn is_resend(&self, message: Message) -> bool {
        stamps(message).any(|stamp| self.is_audited(stamp))
    }

    /// Whether the queue took an earlier send of the message, which other queues refused.
    fn has_copy(&self, message: Message, queue: &Queue) -> bool {
        stamp_in(message, queue).is_some_and(|stamp| self.is_audited(stamp))
    }

    /// The queues that get a copy now. A scheduled message has none yet.
    fn targets(&self, message: Message) -> Vec<usize> {
        let wants = |queue| message.draft.schedule.is_none() && is_addressed(message, queue);
        (0..self.queues.len()).filter(|&q| wants(&self.queues[q])).collect()
    }

    /// Its targets that take the send, and those that refuse it. A transaction's own earlier sends count against it.
    fn takers_and_refusers(&self, send: Send) -> (Vec<usize>, Vec<usize>) {
        let transaction = send.transaction.and_then(|serial| self.transaction(serial));
        let mut targets = self.targets(send.message);
        targets.retain(|&q| transaction.is_some() || !self.has_copy(send.message, &self.queues[q]));
        targets.into_iter().partition(|&q| {
            let queue = &self.queues[q];
            let own = transaction.map_or(0, |it| it.sent_to.iter().filter(|name| **name == queue.name).count());
            let by_policy = matches!(queue.policy.limit, Some((max, WhenFull::Refuse)) if queue.copies.len() + own >= max);
            let as_declared = queue.rejects_at().is_some_and(|max| queue.ready().count() + own >= max);
            send.is_staged || !(by_policy || as_declared)
        })
    }

    fn is_logged(&self, send: Send, takers: &[usize]) -> bool {
        let draft = send.message.draft;
        let is_xa = send.transaction.and_then(|serial| self.transaction(serial)).is_some_and(|it| it.is_xa());
        let lasts = send.transaction.is_some() || takers.iter().any(|&q| self.queues[q].is_durable());
        (draft.persistent && lasts) || is_xa || draft.schedule.is_some() || send.is_staged
    }

    fn lacks_room(&self, send: Send, queues: &[usize]) -> bool {
        let no_disk = match self.is_logged(send, queues) {
            true => self.log_full,
            false => self.scratch_full && (send.transaction.is_some() || !queues.is_empty()),
        };
        !send.is_staged && (no_disk || queues.iter().any(|&q| self.queues[q].blocks()))
    }

    /// A held send need not be looked at again while what held it may remain, even if it would now be refused or
    /// dropped, or would go to the other store because a durable subscription has come or gone.
    pub(super) fn may_be_held(&self, send: Send) -> bool {
        let draft = send.message.draft;
        let has_either_store = draft.persistent && matches!(draft.to, To::Name("topic://t"));
        self.lacks_room(send, &self.targets(send.message))
            || (has_either_store && (self.log_full || self.scratch_full))
    }

    /// It is confirmed and not stored: a resend, or part of a transaction that cannot commit.
    fn is_needless(&self, send: Send) -> bool {
        match send.transaction {
            Some(serial) => self.transaction(serial).is_none_or(|it| it.is_doomed || it.is_prepared),
            None => self.is_resend(send.message),
        }
    }

    /// Outside a transaction, an exchange's queues refuse each for itself. Otherwise one refuses for all.
    fn is_refused(&self, send: Send) -> bool {
        let (takers, refusers) = self.takers_and_refusers(send);
        let is_divisible = send.message.draft.to.is_exchange() && send.transaction.is_none();
        !refusers.is_empty() && (takers.is_empty() || !is_divisible)
    }

    /// For a send that is first in its lane.
    pub(super) fn next_move(&self, at: usize, send: Send) -> Option<Move> {
        let (takers, _) = self.takers_and_refusers(send);
        let needs_pieces = send.message.draft.large && self.is_logged(send, &takers);
        match () {
            () if self.is_needless(send) || self.is_refused(send) => Some(Move::Run(at)),
            () if self.lacks_room(send, &takers) => None,
            () if send.is_staged && self.log_full => Some(Move::SetBack(at)),
            () if needs_pieces && !send.is_staged => Some(Move::Stage(at)),
            () => Some(Move::Run(at)),
        }
    }

    pub(super) fn store(&mut self, from: Asker, send: Send) {
        let message = send.message;
        let (takers, refusers) = self.takers_and_refusers(send);
        let is_logged = self.is_logged(send, &takers);
        if let Some(serial) = send.transaction {
            let answer = match () {
                // It has come after its branch's prepare or commit, which only a replay does.
                () if self.transaction(serial).is_none_or(|it| it.is_prepared) => {
                    return self.owe(from, vec![Answer::Done, Answer::UnknownTransaction], false);
                }
                () if self.is_needless(send) => Answer::Done,
                () if self.is_refused(send) => {
                    self.doom(serial);
                    Answer::Full
                }
                () => {
                    self.add_send(serial, message, is_logged, &takers);
                    Answer::Done
                }
            };
            return self.answer(from, answer);
        }
        let durably = is_logged || message.draft.persistent;
        if self.is_resend(message) {
            self.drop_resend();
            return if durably { self.confirm(from, Answer::Done) } else { self.answer(from, Answer::Done) };
        }
        self.reached.add_if(self.queues.iter().any(|queue| self.has_copy(message, queue)), ResendSkipsQueue);
        for &q in &refusers {
            let forwards = |it: Arguments| {
                it.overflow == Overflow::RejectPublishDlx && it.dead_letters && !self.log_full
            };
            self.refused.extend(self.queues[q].arguments.is_some_and(forwards).then_some(message));
        }
        if self.is_refused(send) {
            self.reached.add(Refused);
            return self.answer(from, Answer::Full);
        }
        self.reached.add_if(send.is_staged, LargeStored);
        let answer = if refusers.is_empty() {
            self.remember(stamps(message), durably);
            Answer::Done
        } else {
            self.reached.add(FanOutPartlyRefused);
            self.remember(
                Vec::from_iter(takers.iter().filter_map(|&q| stamp_in(message, &self.queues[q]))),
                durably,
            );
            Answer::Full
        };
        self.publish(message, is_logged, &takers);
        if durably { self.confirm(from, answer) } else { self.answer(from, answer) }
    }

    fn drop_resend(&mut self) {
        self.duplicates_dropped += 1;
        self.reached.add(ResendDropped);
    }

    /// The send of a transaction that commits. It goes to the queues that there are now, whatever their limits.
    pub(super) fn publish_committed(&mut self, message: Message, is_logged: bool) {
        if self.is_resend(message) {
            return self.drop_resend();
        }
        self.remember(stamps(message), is_logged);
        self.publish(message, is_logged, &self.targets(message));
    }

    /// A message for an exchange lives from now, and any other from when it was made.
    fn publish(&mut self, mut message: Message, is_logged: bool, targets: &[usize]) {
        let draft = message.draft;
        if draft.schedule.is_some() {
            return self.schedule(message);
        }
        if draft.to.is_exchange() {
            self.reached.add_if(draft.life.is_some() && message.made < self.now, RouteTtlStartsLate);
            message.made = self.now;
        }
        for &q in targets {
            self.enqueue(q, message, is_logged, draft.life.map(|life| message.made + life));
        }
        self.reached.add_if(!draft.persistent && !targets.is_empty(), NonPersistentStored);
        self.reached.add_if(matches!(draft.to, To::Name(name) if name.contains(',')), CompositeStored);
    }

    fn schedule(&mut self, message: Message) {
        self.schedules.push((self.now + 1, Message { producer: None, ..message }));
        self.schedules.sort_by_key(|(due, message)| (*due, message.number));
    }

    /// A schedule that is due waits while one of its queues is at a limit, unless that queue is empty.
    pub(super) fn may_fire(&self, at: usize) -> bool {
        let (due, mut message) = self.schedules[at];
        message.draft.schedule = None;
        let is_full = |&q: &usize| {
            let queue = &self.queues[q];
            let by_policy =
                matches!(queue.policy.limit, Some((max, WhenFull::Refuse)) if queue.copies.len() >= max);
            let as_declared = queue.rejects_at().is_some_and(|max| queue.ready().count() >= max);
            !queue.copies.is_empty() && (queue.blocks() || by_policy || as_declared)
        };
        due <= self.now && !self.targets(message).iter().any(is_full)
    }

    pub(super) fn fire(&mut self, at: usize) {
        let (_, mut message) = self.schedules.remove(at);
        let schedule = message.draft.schedule.take();
        if schedule == Some(Schedule::Twice) {
            let mut again = message;
            again.draft.schedule = Some(Schedule::Once);
            self.schedule(again);
        }
        self.reached.add(match schedule {
            Some(Schedule::Twice) => ScheduleRepeated,
            Some(Schedule::Republished) => RepublishedFired,
            _ => ScheduleFired,
        });
        message.made = self.now;
        self.publish(message, true, &self.targets(message));
    }
}
