//! What one queue holds, as the master sees it: durable entries, live ones, and who has which.

use std::collections::VecDeque;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::backlog::Backlog;
use crate::durable::StoredQueue;
use crate::entry::{Entry, Marks, Position};
use crate::{Sequence, Timestamp};

/// A queue keeps room for so many claims when it has none.
const CLAIMS_KEPT: usize = 16_384;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub messages: u64,
    pub bytes: u64,
}

impl Amount {
    pub const UNLIMITED: Self = Self { messages: u64::MAX, bytes: u64::MAX };

    pub fn of(size: u32) -> Self {
        Self { messages: 1, bytes: size.into() }
    }

    pub fn exceeds(self, limit: Self) -> bool {
        self.messages > limit.messages || self.bytes > limit.bytes
    }

    /// The limit that this exceeds, in words.
    pub fn excess_over(self, limit: Self) -> Option<String> {
        self.exceeds(limit).then(|| match self.bytes > limit.bytes {
            true => format!("{} bytes", limit.bytes),
            false => format!("{} messages", limit.messages),
        })
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self += other;
        self
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(mut self, other: Self) -> Self {
        self -= other;
        self
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
    }
}

impl SubAssign for Amount {
    fn sub_assign(&mut self, other: Self) {
        self.messages -= other.messages;
        self.bytes -= other.bytes;
    }
}

/// Why an entry that is still in a backlog is not ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// By a consumer, a transaction or a redelivery delay. It may come back.
    Held,
    /// Its removal has been decided.
    Leaving,
}

/// The entries that one unit has added, which must not be dispatched until it is committed.
struct Arrival {
    /// `None` for an entry that waits for earlier units.
    unit: Option<u64>,
    first: Sequence,
    amount: Amount,
    /// The earliest.
    expires: Option<Timestamp>,
}

#[derive(Default)]
pub struct Contents {
    /// The entries that are live state. They share the durable ones' numbering, so neither kind overtakes.
    pub transient: Backlog,
    claims: FxHashMap<Position, Claim>,
    /// Oldest first. Nothing from the first of them on is visible.
    arrivals: VecDeque<Arrival>,
    /// The last entry added to each rank.
    pub last: Marks,
    /// Counts that are ahead of the durable entries'.
    pending_failures: FxHashMap<Position, u16>,
    /// Durable entries that are suspect, though the record that says so is not committed yet.
    pending_flags: FxHashSet<Position>,
    /// Everything that is not leaving, which includes the two below.
    pub total: Amount,
    pub held: Amount,
    arriving: Amount,
}

impl Contents {
    pub fn over(backlog: &Backlog) -> Self {
        let total = Amount { messages: backlog.len(), bytes: backlog.bytes() };
        Self { total, last: backlog.last_of_each_rank(), ..Self::default() }
    }

    pub fn view<'a>(&'a self, stored: Option<&'a StoredQueue>) -> View<'a> {
        View { contents: self, stored }
    }

    pub fn ready(&self) -> Amount {
        self.total - self.held - self.arriving
    }

    /// Counts an entry that has been put in a backlog, or is on its way there.
    pub fn add(&mut self, entry: &Entry) {
        self.total += Amount::of(entry.weight());
        self.last.raise(entry.position);
    }

    /// Hides the entry just added, and all after it, until [`Self::arrived`]. Returns whether that takes a call of its
    /// own, which it does not for a further entry of the same unit.
    pub fn expect(&mut self, entry: &Entry, unit: Option<u64>) -> bool {
        let (amount, expires) = (Amount::of(entry.weight()), entry.expires());
        self.arriving += amount;
        if let Some(last) = self.arrivals.back_mut().filter(|last| unit.is_some() && last.unit == unit) {
            last.amount += amount;
            last.expires = last.expires.into_iter().chain(expires).min();
            return false;
        }
        self.arrivals.push_back(Arrival { unit, first: entry.sequence(), amount, expires });
        true
    }

    /// Returns when the first of the arrivals expires.
    pub fn arrived(&mut self) -> Option<Timestamp> {
        let arrival = self.arrivals.pop_front()?;
        self.arriving -= arrival.amount;
        arrival.expires
    }

    pub fn hold(&mut self, entry: &Entry) {
        assert!(
            self.claims.insert(entry.position, Claim::Held).is_none(),
            "only a ready entry is handed out"
        );
        self.held += Amount::of(entry.weight());
    }

    pub fn unhold(&mut self, entry: &Entry) {
        assert!(self.claims.remove(&entry.position) == Some(Claim::Held), "only a held entry comes back");
        self.held -= Amount::of(entry.weight());
        self.give_back_memory();
    }

    /// Stops counting an entry. It stays in its backlog, claimed, until [`Self::forget`].
    pub fn leave(&mut self, entry: &Entry) {
        match self.claims.insert(entry.position, Claim::Leaving) {
            Some(Claim::Held) => self.held -= Amount::of(entry.weight()),
            Some(Claim::Leaving) => unreachable!("an entry leaves once"),
            None => {}
        }
        self.total -= Amount::of(entry.weight());
    }

    pub fn forget(&mut self, position: Position) {
        self.claims.remove(&position);
        self.give_back_memory();
    }

    /// A burst must not leave its tables behind.
    fn give_back_memory(&mut self) {
        if self.claims.capacity() > CLAIMS_KEPT.max(8 * self.claims.len()) {
            self.claims.shrink_to(2 * self.claims.len());
        }
    }

    /// The entries that are held, in no order.
    pub fn held_positions(&self) -> impl Iterator<Item = Position> {
        self.claims.iter().filter(|(_, claim)| **claim == Claim::Held).map(|(&position, _)| position)
    }

    pub fn set_pending_flag(&mut self, position: Position) {
        self.pending_flags.insert(position);
    }

    pub fn flag_logged(&mut self, position: Position) {
        self.pending_flags.remove(&position);
    }

    pub fn set_pending_failures(&mut self, position: Position, failures: u16) {
        self.pending_failures.insert(position, failures);
    }

    pub fn failures_logged(&mut self, position: Position, failures: u16) {
        if self.pending_failures.get(&position) == Some(&failures) {
            self.pending_failures.remove(&position);
        }
    }
}

/// A queue's durable and live entries as one ordered whole.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub contents: &'a Contents,
    /// `None` if the queue is live state, or its creation is pending.
    pub stored: Option<&'a StoredQueue>,
}

impl<'a> View<'a> {
    pub fn backlogs(self) -> impl Iterator<Item = &'a Backlog> {
        self.stored.map(|stored| &stored.backlog).into_iter().chain([&self.contents.transient])
    }

    fn current(self, entry: &Entry) -> Entry {
        let mut entry = *entry;
        entry.failures =
            self.contents.pending_failures.get(&entry.position).copied().unwrap_or(entry.failures);
        if self.contents.pending_flags.contains(&entry.position) { entry.as_suspect() } else { entry }
    }

    pub fn get(self, position: Position) -> Option<Entry> {
        self.backlogs().find_map(|backlog| backlog.get(position)).map(|entry| self.current(entry))
    }

    pub fn first_from(self, position: Position) -> Option<Entry> {
        let firsts = self.backlogs().filter_map(|backlog| backlog.first_from(position));
        firsts.min_by_key(|entry| entry.position).map(|entry| self.current(entry))
    }

    pub fn is_durable(self, position: Position) -> bool {
        self.stored.is_some() && self.contents.transient.get(position).is_none()
    }

    pub fn claim(self, position: Position) -> Option<Claim> {
        self.contents.claims.get(&position).copied()
    }

    /// The entry at `position`, if nothing has a claim on it.
    pub fn ready(self, position: Position) -> Option<Entry> {
        self.get(position).filter(|_| self.claim(position).is_none())
    }

    /// The highest number that may be dispatched.
    pub fn horizon(self) -> Sequence {
        Sequence(self.contents.arrivals.front().map_or(u64::MAX, |arrival| arrival.first.0 - 1))
    }

    /// How often the entry may have reached an application. Deliveries that it is not blamed for count as one, and
    /// only where it has no failures.
    pub fn redeliveries(self, entry: &Entry) -> u32 {
        let suspect =
            entry.is_suspect() || self.stored.is_some_and(|stored| stored.suspects.covers(entry.position));
        u32::from(entry.failures).max(suspect.into())
    }
}
