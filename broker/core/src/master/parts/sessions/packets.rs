//! The packet numbers by which a session and its client tell a repeat from a new message, in both directions.
//!
//! A message gets its number when it enters the session's queue, in the same record. So delivering it logs nothing, and
//! any master repeats it under the same number. The number of an exactly-once delivery is used again only once the
//! client has answered its release, and that is durable. Shared messages are numbered as they are delivered.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use crate::backlog::Backlog;
use crate::durable::StoredSession;
use crate::entry::{Entry, Position};
use crate::session::Qos;
use crate::{Sequence, Timestamp};

/// The numbers from here up are for shared messages.
const SHARED: u16 = 1 << 15;

#[derive(Default)]
pub struct Packets {
    last_own: u16,
    last_shared: u16,
    taken: FxHashMap<u16, Stage>,
    /// The releases that the client has yet to answer, oldest first.
    releases: VecDeque<u16>,
    /// Of the client's sends that are stored, and that it may repeat.
    received: BTreeSet<u16>,
}

#[derive(Clone, Copy)]
enum Stage {
    Sent(Sequence, Qos),
    Released,
}

impl Packets {
    pub fn adopted(stored: &StoredSession, backlog: &Backlog, now: Timestamp) -> Self {
        let newest = backlog.last_until(Position::end_of(0)).and_then(Entry::ticket).map(|it| it.number);
        Self {
            last_own: newest.or(stored.releases.back().copied()).unwrap_or(0),
            // Anywhere but where the last master began, whose numbers a client may still acknowledge.
            last_shared: now.0 as u16,
            taken: stored.releases.iter().map(|&number| (number, Stage::Released)).collect(),
            releases: stored.releases.clone(),
            received: stored.received.clone(),
        }
    }

    pub fn releases(&self) -> &VecDeque<u16> {
        &self.releases
    }

    pub fn is_taken(&self, number: u16) -> bool {
        self.taken.contains_key(&number)
    }

    /// The delivery that went out under this number, unless the client has answered it.
    pub fn sent(&self, number: u16) -> Option<(Sequence, Qos)> {
        if let Stage::Sent(sequence, qos) = *self.taken.get(&number)? { Some((sequence, qos)) } else { None }
    }

    pub fn has_received(&self, number: u16) -> bool {
        self.received.contains(&number)
    }

    pub fn next_own(&mut self) -> u16 {
        self.last_own = self.last_own % (SHARED - 1) + 1;
        self.last_own
    }

    /// A window is far smaller than the range, so only a number that the client has never answered is taken twice.
    pub fn next_shared(&mut self) -> u16 {
        let mut candidates = (1..=SHARED).map(|step| self.last_shared.wrapping_add(step) | SHARED);
        self.last_shared = candidates.find(|&number| !self.is_taken(number)).unwrap_or(SHARED);
        self.last_shared
    }

    pub fn send(&mut self, number: u16, sequence: Sequence, qos: Qos) {
        self.taken.insert(number, Stage::Sent(sequence, qos));
    }

    pub fn release(&mut self, number: u16) {
        self.taken.insert(number, Stage::Released);
        self.releases.push_back(number);
    }

    /// The client has answered a release. False if there was none. The number stays taken until it is freed.
    pub fn complete(&mut self, number: u16) -> bool {
        self.releases.iter().position(|&it| it == number).and_then(|at| self.releases.remove(at)).is_some()
    }

    pub fn free(&mut self, number: u16) {
        self.taken.remove(&number);
    }

    /// The client has gone, and what it has not answered will be sent again.
    pub fn forget_sent(&mut self) {
        self.taken.retain(|_, stage| matches!(stage, Stage::Released));
    }

    /// Returns whether that changed anything.
    pub fn set_received(&mut self, number: u16, is_received: bool) -> bool {
        if is_received { self.received.insert(number) } else { self.received.remove(&number) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_released_number_stays_taken_across_a_reconnect_until_it_is_freed() {
        let mut packets = Packets::default();
        packets.send(1, Sequence(10), Qos::ExactlyOnce);
        packets.send(2, Sequence(11), Qos::ExactlyOnce);
        packets.release(1);
        packets.forget_sent();
        assert_eq!([1, 2].map(|number| packets.is_taken(number)), [true, false]);
        assert!(packets.complete(1) && !packets.complete(1) && packets.is_taken(1));
        packets.free(1);
        assert!(!packets.is_taken(1));
    }

    #[test]
    fn own_numbers_wrap_below_the_shared_ones() {
        let mut packets = Packets::default();
        assert!((0..100_000).all(|_| (1..SHARED).contains(&packets.next_own())));
        assert!(packets.next_shared() >= SHARED);
    }
}
