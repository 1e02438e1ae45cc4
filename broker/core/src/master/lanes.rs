//! The commands that cannot go on yet, in the order they came.
//!
//! A lane is a queue of commands. A send has a place in its own lane. A commit or a prepare has one in every lane in
//! which its transaction has sent, and a close in every lane of its connection; these run when they are first in all,
//! a close only after its connection's commits and prepares. So nothing overtakes what came before it in a lane, and a
//! lane holds up no other that it shares no command with.
//! Places are taken in the order of arrival, so no two commands can wait for each other.

use std::collections::{BTreeMap, VecDeque};

use super::epoch::{Answer, Epoch, Unit, Waiter};
use super::key::LaneKey;
use super::parts::Parts;
use super::parts::room::{Growth, Room, Shortage};
use super::rules::admission;
use super::send::{Receivers, Send};
use super::transactions::TransactionKey;
use super::waitlist::{Need, Round, Waitlist};
use crate::Refusal;
use crate::command::{ConnectionId, LaneId, Request, Seen, Xid};

/// A command that must follow the sends before it.
pub struct Barrier {
    pub from: ConnectionId,
    pub request: Request,
    pub command: Ending,
}

pub enum Ending {
    Prepare(Xid),
    /// Without a key, of a local transaction that is not open.
    Commit {
        key: Option<TransactionKey>,
        one_phase: bool,
    },
    Close(Seen),
}

impl Ending {
    fn ends(&self, transaction: &TransactionKey) -> bool {
        match (self, transaction) {
            (Self::Prepare(own), TransactionKey::Xa(xid)) => own == xid,
            (Self::Commit { key, .. }, _) => key.as_ref() == Some(transaction),
            _ => false,
        }
    }
}

enum Place {
    Send(Box<Send>),
    /// By its number.
    Barrier(u64),
}

#[derive(Default)]
pub struct Lanes {
    /// None is empty.
    lanes: BTreeMap<LaneKey, VecDeque<Place>>,
    /// Each with the lanes in which it has a place.
    barriers: BTreeMap<u64, (Barrier, Vec<LaneKey>)>,
    last_barrier: u64,
    /// How many of the places are sends.
    sends: u64,
    /// The connections whose close is among the barriers, each with its number.
    closing: BTreeMap<ConnectionId, u64>,
    /// The lanes whose first is a send that has been attempted.
    waitlist: Waitlist,
    /// The lanes that the next retry looks at first, and the rounds that follow.
    to_retry: VecDeque<LaneKey>,
    rounds: VecDeque<Round>,
}

impl Lanes {
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    fn of_connection(&self, id: ConnectionId) -> impl Iterator<Item = (&LaneKey, &VecDeque<Place>)> {
        self.lanes.range((id, LaneId(0))..=(id, LaneId(u64::MAX)))
    }

    pub fn held_sends(&self) -> u64 {
        self.sends
    }

    pub fn held_sends_of(&self, connection: ConnectionId) -> u64 {
        let places = self.of_connection(connection).flat_map(|(_, places)| places);
        places.filter(|place| matches!(place, Place::Send(_))).count() as u64
    }

    pub fn is_closing(&self, connection: ConnectionId) -> bool {
        self.closing.contains_key(&connection)
    }

    fn barriers_of(&self, connection: ConnectionId) -> impl Iterator<Item = u64> {
        self.barriers.iter().filter(move |(_, (it, _))| it.from == connection).map(|(&number, _)| number)
    }

    /// Whether a close of the connection would have to wait.
    pub fn hold_up(&self, connection: ConnectionId) -> bool {
        self.of_connection(connection).next().is_some() || self.barriers_of(connection).next().is_some()
    }

    /// For a connection that is [held up](Self::hold_up), and will send no more. Its close takes a place in its other
    /// lanes when another connection's commit needs them.
    pub fn close_later(&mut self, close: Barrier) {
        let from = close.from;
        let held = self.of_connection(from).map(|(&lane, _)| lane);
        let mut lanes = Vec::from_iter(held);
        lanes.extend(lanes.is_empty().then_some((from, LaneId(0))));
        let number = self.enqueue(close, lanes);
        self.closing.insert(from, number);
    }

    /// Attempts the send, unless its lane is held.
    pub fn send(
        &mut self,
        unit: &mut Unit,
        to: &mut Receivers,
        lane: LaneId,
        mut send: Send,
    ) -> Result<Answer, Refusal> {
        let lane = (send.from, lane);
        let is_first = !self.lanes.contains_key(&lane);
        let answer = if is_first { send.attempt(unit, to)? } else { Answer::Later };
        if let Answer::Later = answer {
            if is_first {
                self.waitlist.enter(lane, send.need(), send.size());
            }
            self.lanes.entry(lane).or_default().push_back(Place::Send(Box::new(send)));
            self.sends += 1;
        }
        Ok(answer)
    }

    /// Gives the command back if none of these lanes is held, and otherwise a place in each.
    pub fn pass(&mut self, barrier: Barrier, lanes: &[LaneKey]) -> Option<Barrier> {
        if !lanes.iter().any(|lane| self.lanes.contains_key(lane) || self.is_closing(lane.0)) {
            return Some(barrier);
        }
        for lane in lanes {
            let Some(number) = self.closing.get(&lane.0) else { continue };
            if let Some((_, places)) = self.barriers.get_mut(number).filter(|(_, it)| !it.contains(lane)) {
                places.push(*lane);
                self.lanes.entry(*lane).or_default().push_back(Place::Barrier(*number));
            }
        }
        self.enqueue(barrier, lanes.to_vec());
        None
    }

    fn enqueue(&mut self, barrier: Barrier, lanes: Vec<LaneKey>) -> u64 {
        self.last_barrier += 1;
        for &lane in &lanes {
            self.lanes.entry(lane).or_default().push_back(Place::Barrier(self.last_barrier));
        }
        self.barriers.insert(self.last_barrier, (barrier, lanes));
        self.last_barrier
    }

    pub fn can_retry(&self, room: &Room) -> bool {
        room.has_grown() || !self.to_retry.is_empty()
    }

    pub fn start_retry(&mut self, growth: Growth) {
        if growth.of_anything {
            self.to_retry = self.lanes.keys().copied().collect();
            self.to_retry.make_contiguous().sort_by_cached_key(|&lane| self.waitlist.ticket(lane));
            return;
        }
        let needs = growth
            .of
            .into_iter()
            .flat_map(|shortage| [true, false].map(|is_forwarded| Need { shortage, is_forwarded }));
        self.rounds
            .extend(needs.filter(|&need| self.waitlist.has_any(need)).map(|need| self.waitlist.round(need)));
    }

    /// Goes on with the retry until a barrier is due, which the caller must run before it calls again. Each send is
    /// a unit of its own.
    pub fn retry(&mut self, epoch: &mut Epoch, to: &mut Receivers) -> Option<Barrier> {
        while let Some(lane) = self.to_retry.pop_front().or_else(|| self.next_in_rounds()) {
            while self.retry_first_send(&mut epoch.unit(), to, lane) {}
            self.learn_from(epoch, to.parts, lane);
            if let Some(barrier) = self.take_due_barrier(lane) {
                return Some(barrier);
            }
        }
        None
    }

    fn next_in_rounds(&mut self) -> Option<LaneKey> {
        loop {
            match self.waitlist.next(self.rounds.front_mut()?) {
                Some(lane) => return Some(lane),
                None => self.rounds.pop_front(),
            };
        }
    }

    /// A lane that is held again for what this round is about shows which others would be. Its attempt has asked to be
    /// told of more room.
    fn learn_from(&mut self, epoch: &Epoch, parts: &Parts, lane: LaneKey) {
        let Some(Place::Send(send)) = self.lanes.get(&lane).and_then(VecDeque::front) else { return };
        let Some(round) = self.rounds.front_mut().filter(|round| round.need == send.need()) else { return };
        if parts.room.is_awaited(round.need.shortage) {
            let Need { shortage, is_forwarded } = round.need;
            round.rule_out(admission::too_large(epoch, parts, shortage, is_forwarded, send.size()));
        }
    }

    /// Whether the first of the lane was a send, and has left it.
    fn retry_first_send(&mut self, unit: &mut Unit, to: &mut Receivers, lane: LaneKey) -> bool {
        let Some(Place::Send(send)) = self.lanes.get(&lane).and_then(VecDeque::front) else { return false };
        if send.staging.must_go_alone() && self.is_staging() {
            to.parts.room.wait(Shortage::Log, &[]);
            self.waitlist.enter(lane, Need { shortage: Shortage::Log, ..send.need() }, send.size());
            return false;
        }
        let Some(Place::Send(send)) = self.lanes.get_mut(&lane).and_then(VecDeque::front_mut) else {
            return false;
        };
        let pieces = send.staging.pieces();
        let answer = send.attempt(unit, to);
        let is_held = matches!(answer, Ok(Answer::Later));
        if !is_held || send.staging.pieces() != pieces {
            self.waitlist.leave(lane);
        }
        to.parts.answer(unit, send.from, send.request, answer);
        if is_held {
            self.waitlist.enter(lane, send.need(), send.size());
        } else {
            self.pop(lane);
            self.sends -= 1;
        }
        !is_held
    }

    /// Whether a held send has pieces in the log.
    fn is_staging(&self) -> bool {
        let mut firsts = self.lanes.values().filter_map(VecDeque::front);
        firsts.any(|first| matches!(first, Place::Send(send) if send.staging.pieces().is_some()))
    }

    fn first_barrier(&self, lane: LaneKey) -> Option<u64> {
        if let Place::Barrier(number) = self.lanes.get(&lane)?.front()? { Some(*number) } else { None }
    }

    fn take_due_barrier(&mut self, lane: LaneKey) -> Option<Barrier> {
        let number = self.first_barrier(lane)?;
        let (barrier, lanes) = &self.barriers[&number];
        let close = self.closing.get(&barrier.from).copied();
        let is_due = lanes.iter().all(|&lane| self.first_barrier(lane) == Some(number))
            && (close != Some(number) || self.barriers_of(barrier.from).eq([number]));
        let (barrier, lanes) = is_due.then(|| self.barriers.remove(&number))??;
        if close == Some(number) {
            self.closing.remove(&barrier.from);
        }
        self.retry_close_of(barrier.from);
        for lane in lanes {
            self.pop(lane);
            self.to_retry.push_front(lane);
        }
        Some(barrier)
    }

    /// One of the connection's barriers has gone, which its close may have waited for.
    fn retry_close_of(&mut self, connection: ConnectionId) {
        let close = self.closing.get(&connection).and_then(|number| self.barriers.get(number));
        self.to_retry.extend(close.into_iter().flat_map(|(_, lanes)| lanes));
    }

    fn pop(&mut self, lane: LaneKey) {
        if self.lanes.get_mut(&lane).is_some_and(|places| places.pop_front().is_some() && places.is_empty()) {
            self.lanes.remove(&lane);
        }
    }

    /// Takes out of these lanes what is `unwanted`, and returns the sends among that. Their pieces are given up.
    fn remove(&mut self, unit: &mut Unit, lanes: &[LaneKey], unwanted: impl Fn(&Place) -> bool) -> Vec<Send> {
        let mut sends = Vec::new();
        for lane in lanes {
            if self.lanes.get(lane).and_then(VecDeque::front).is_some_and(&unwanted) {
                self.waitlist.leave(*lane);
                self.to_retry.push_back(*lane);
            }
            let (removed, kept): (VecDeque<_>, _) =
                self.lanes.remove(lane).into_iter().flatten().partition(&unwanted);
            self.lanes.extend(Some((*lane, kept)).filter(|(_, kept)| !kept.is_empty()));
            for place in removed {
                if let Place::Send(mut send) = place {
                    send.staging.abandon(unit);
                    sends.push(*send);
                }
            }
        }
        self.sends -= sends.len() as u64;
        sends
    }

    fn remove_barriers(&mut self, unit: &mut Unit, numbers: Vec<u64>) -> Vec<Barrier> {
        let removed = Vec::from_iter(numbers.iter().filter_map(|number| self.barriers.remove(number)));
        let (barriers, lanes): (Vec<Barrier>, Vec<_>) = removed.into_iter().unzip();
        for barrier in &barriers {
            self.retry_close_of(barrier.from);
        }
        self.remove(
            unit,
            &lanes.concat(),
            |place| matches!(place, Place::Barrier(it) if numbers.contains(it)),
        );
        barriers
    }

    /// The transaction, which has sent in these lanes, has been undone. What it has waiting is answered and dropped.
    pub fn drop_transaction(&mut self, unit: &mut Unit, key: &TransactionKey, lanes: &[LaneKey]) {
        let is_own = |place: &Place| matches!(place, Place::Send(send) if send.transaction() == Some(key));
        for send in self.remove(unit, lanes, is_own) {
            unit.answer(send.from, send.request, Ok(Answer::Now));
        }
        let own = self.barriers.iter().filter(|(_, (barrier, _))| barrier.command.ends(key));
        for barrier in self.remove_barriers(unit, own.map(|(&number, _)| number).collect()) {
            let refusal = Refusal::RolledBack("it was undone while this command waited".to_owned());
            unit.urgently(Waiter::finish(barrier.from, barrier.request, Err(refusal)));
        }
    }

    /// Forgets what an ended connection had waiting, and its lanes.
    pub fn drop_connection(&mut self, unit: &mut Unit, connection: ConnectionId) {
        self.closing.remove(&connection);
        self.remove_barriers(unit, self.barriers_of(connection).collect());
        let lanes = Vec::from_iter(self.of_connection(connection).map(|(&lane, _)| lane));
        self.remove(unit, &lanes, |_| true);
        // The barriers of other connections that waited only there are due, one after another.
        let last_lane = (connection, LaneId(0));
        for (&number, (_, lanes)) in &mut self.barriers {
            if lanes.extract_if(.., |lane| lane.0 == connection).count() == 0 {
                continue;
            }
            if lanes.is_empty() {
                lanes.push(last_lane);
                self.lanes.entry(last_lane).or_default().push_back(Place::Barrier(number));
            }
            self.to_retry.push_back(lanes[0]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn barrier(from: u64, command: Ending) -> Barrier {
        Barrier { from: ConnectionId(from), request: Request::default(), command }
    }

    #[test]
    fn a_close_follows_its_connections_commits_and_holds_no_lane_of_another() {
        let (mut lanes, workers) = (Lanes::default(), (ConnectionId(1), LaneId(7)));
        let commit = |from| barrier(from, Ending::Commit { key: None, one_phase: true });
        assert!(lanes.pass(commit(2), &[workers]).is_some(), "nothing holds the lane");

        lanes.enqueue(commit(1), vec![workers]);
        assert!(lanes.pass(commit(2), &[workers]).is_none() && lanes.hold_up(ConnectionId(2)));
        lanes.close_later(barrier(2, Ending::Close(Seen::None)));
        let managers = (ConnectionId(2), LaneId(0));
        assert!(lanes.take_due_barrier(managers).is_none());

        let due = [workers, workers].map(|lane| lanes.take_due_barrier(lane).unwrap().from.0);
        assert_eq!((due, lanes.hold_up(ConnectionId(1))), ([1, 2], false));
        assert!(lanes.to_retry.contains(&managers) && lanes.take_due_barrier(managers).is_some());
        assert!(lanes.is_empty() && !lanes.is_closing(ConnectionId(2)));
    }
}
