//! What the index keeps for one waiting message, and how places in a queue are ordered.

use std::ops::{Index, Range};

use bytes::{Buf, BufMut};
use ferrymq_proto::record as pb;
use xxhash_rust::xxh3::xxh3_64;

use crate::message::{Head, Home, Locator};
use crate::session::{Qos, Ticket};
use crate::{Sequence, Timestamp};

/// Names a queue of any kind. Never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QueueId(pub u64);

/// One rank for each priority. A queue that ignores priority has only rank 0.
pub(crate) const RANKS: usize = 16;

/// A place in a queue: by rank, then by sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Position(pub u64);

impl Position {
    const RANK_SHIFT: u32 = 60;

    pub fn new(rank: usize, sequence: Sequence) -> Self {
        Self((rank as u64) << Self::RANK_SHIFT | sequence.0)
    }

    /// The last possible place of a rank.
    pub fn end_of(rank: usize) -> Self {
        Self::new(rank, Sequence((1 << Self::RANK_SHIFT) - 1))
    }

    pub fn rank(self) -> usize {
        (self.0 >> Self::RANK_SHIFT) as usize
    }

    pub fn sequence(self) -> Sequence {
        Sequence(self.0 & ((1 << Self::RANK_SHIFT) - 1))
    }

    pub fn in_queue(self, queue: QueueId) -> pb::Place {
        pb::Place { queue: queue.0, position: self.0 }
    }
}

/// How far something has got in each rank of a queue. Most queues have only the first, and each has several of these.
#[derive(Clone, Debug, Default)]
pub(crate) struct Marks {
    first: Sequence,
    others: Option<Box<[Sequence; RANKS - 1]>>,
}

impl Marks {
    pub fn covers(&self, position: Position) -> bool {
        position.sequence() <= self[position.rank()]
    }

    pub fn raise(&mut self, position: Position) {
        let mark = match position.rank() {
            0 => &mut self.first,
            rank => &mut self.others.get_or_insert_default()[rank - 1],
        };
        *mark = position.sequence().max(*mark);
    }

    /// The ranks beyond these have no mark.
    pub fn ranks(&self) -> Range<usize> {
        0..if self.others.is_some() { RANKS } else { 1 }
    }

    /// The marks that have been raised.
    pub fn positions(&self) -> impl Iterator<Item = Position> {
        self.ranks().filter(|&rank| self[rank].0 != 0).map(|rank| Position::new(rank, self[rank]))
    }

    pub fn is_empty(&self) -> bool {
        self.positions().next().is_none()
    }
}

impl Index<usize> for Marks {
    type Output = Sequence;

    fn index(&self, rank: usize) -> &Sequence {
        match (rank, &self.others) {
            (0, _) => &self.first,
            (_, Some(others)) => &others[rank - 1],
            (_, None) => &Sequence(0),
        }
    }
}

/// A message's stored bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Body {
    pub id: Sequence,
    pub size: u32,
    pub home: Home,
}

impl Body {
    pub fn logged(id: u64, size: u32) -> Self {
        Self { id: Sequence(id), size, home: Home::Log }
    }

    pub fn locator(self) -> Locator {
        Locator { home: self.home, size: self.size, body: self.id, amendments: [None; 2] }
    }

    /// The ids of its pieces in the log.
    pub fn pieces(self) -> Range<u64> {
        self.id.0..self.id.0 + Locator::pieces(self.size)
    }

    pub fn record(self) -> pb::Body {
        pb::Body { id: self.id.0, size: self.size }
    }
}

const PRIORITY: u16 = 0xf;
const PERSISTENT: u16 = 1 << 4;
const AMENDED: u16 = 1 << 5;
const CLOSES_GROUP: u16 = 1 << 6;
const DEAD_LETTER: u16 = 1 << 7;
const FORWARDED: u16 = 1 << 8;
const SUSPECT: u16 = 1 << 9;
const WEIGHED: u16 = 1 << 10;
const TICKETED: u16 = 1 << 11;
/// Never stored: such entries are live state.
const SCRATCH: u16 = 1 << 15;

/// The one thing that an entry knows of its message beyond size, priority and time.
#[derive(Clone, Copy)]
enum Tag {
    None,
    /// The hash of its group's name, which is never 0.
    Group(u32),
    /// The bytes that it counts for in its queue.
    Weight(u32),
    /// For a session.
    Ticket(Ticket),
}

#[derive(Clone, Copy)]
enum Life {
    Alive {
        expires: Option<Timestamp>,
    },
    /// A dead letter never expires.
    Dead {
        last_amendment: Option<Sequence>,
    },
}

/// One copy of a message in one queue. This is all the memory that a waiting message takes in the core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub position: Position,
    body: Sequence,
    /// A packed [`Life`], whose variant is among the flags.
    life: u64,
    pub size: u32,
    /// A packed [`Tag`], likewise.
    tag: u32,
    arrived_seconds: u32,
    /// Deliveries that ended without a settlement, and that the message is blamed for.
    pub failures: u16,
    flags: u16,
}

/// Part of the stored format.
const PACKED_BYTES: usize = 40;

const _: () =
    assert!(size_of::<Entry>() == 40, "a backlog costs about 64 bytes a message, the store's share included");

impl Entry {
    /// An entry that has no place yet.
    pub fn new(head: &Head, body: Body, now: Timestamp) -> Self {
        let flag = |flag, on| if on { flag } else { 0 };
        let entry = Self {
            position: Position(0),
            body: body.id,
            life: 0,
            size: body.size,
            tag: 0,
            arrived_seconds: (now.0 / 1000) as u32,
            failures: 0,
            flags: u16::from(head.priority.min(9))
                | flag(PERSISTENT, head.persistent)
                | flag(CLOSES_GROUP, head.group_sequence < 0)
                | flag(SCRATCH, body.home == Home::Scratch),
        };
        let group = head.group.as_ref().map(|name| (xxh3_64(name.as_bytes()) as u32).max(1));
        entry.with_life(Life::Alive { expires: head.expires }).with_tag(group.map_or(Tag::None, Tag::Group))
    }

    fn with_tag(self, tag: Tag) -> Self {
        let (tag, flag) = match tag {
            Tag::None => (0, 0),
            Tag::Group(hash) => (hash, 0),
            Tag::Weight(bytes) => (bytes, WEIGHED),
            Tag::Ticket(Ticket { number, qos, retained, .. }) => {
                (u32::from(number) | (qos as u32) << 16 | u32::from(retained) << 18, TICKETED)
            }
        };
        Self { tag, flags: self.flags & !(WEIGHED | TICKETED) | flag, ..self }
    }

    fn tag(&self) -> Tag {
        match self.tag {
            tag if self.flags & TICKETED != 0 => Tag::Ticket(Ticket {
                number: tag as u16,
                qos: Qos::try_from((tag >> 16 & 3) as i32).unwrap_or_default(),
                retained: tag >> 18 & 1 != 0,
                shared: None,
            }),
            bytes if self.flags & WEIGHED != 0 => Tag::Weight(bytes),
            0 => Tag::None,
            hash => Tag::Group(hash),
        }
    }

    fn with_life(self, life: Life) -> Self {
        let (life, flag) = match life {
            Life::Alive { expires } => (expires.unwrap_or_default().0, 0),
            Life::Dead { last_amendment } => (last_amendment.unwrap_or_default().0, DEAD_LETTER),
        };
        Self { life, flags: self.flags & !DEAD_LETTER | flag, ..self }
    }

    fn life(&self) -> Life {
        match self.is_dead_letter() {
            true => Life::Dead { last_amendment: (self.life != 0).then_some(Sequence(self.life)) },
            false => Life::Alive { expires: Timestamp::nonzero(self.life) },
        }
    }

    /// The same message as a dead letter that has no place yet.
    pub fn as_dead_letter(&self, now: Timestamp) -> Self {
        Self { failures: 0, flags: self.flags & !(AMENDED | FORWARDED | SUSPECT), ..self.arriving(now) }
            .with_life(Life::Dead { last_amendment: self.amendment() })
            .with_tag(self.group().map_or(Tag::None, Tag::Group))
    }

    /// The same message as one that a bridge has brought for a consumer, and that must not wander on.
    pub fn as_forwarded(self) -> Self {
        Self { flags: self.flags | FORWARDED, ..self }
    }

    pub fn is_forwarded(&self) -> bool {
        self.flags & FORWARDED != 0
    }

    /// The same message as one that may have reached an application, though it has not failed here.
    pub fn as_suspect(self) -> Self {
        Self { flags: self.flags | SUSPECT, ..self }
    }

    pub fn is_suspect(&self) -> bool {
        self.flags & SUSPECT != 0
    }

    /// With `amended`, an amendment is stored under `sequence`.
    pub fn placed(self, sequence: Sequence, prioritized: bool, amended: bool) -> Self {
        let rank = if prioritized { 9 - usize::from(self.priority()) } else { 0 };
        Self {
            position: Position::new(rank, sequence),
            flags: self.flags | if amended { AMENDED } else { 0 },
            ..self
        }
    }

    pub fn as_persistent(self) -> Self {
        Self { flags: self.flags | PERSISTENT, ..self }
    }

    /// The same entry in another rank.
    pub fn ranked(self, rank: usize) -> Self {
        Self { position: Position::new(rank, self.sequence()), ..self }
    }

    /// The same entry as one that expires no later than `at`, unless it is a dead letter.
    pub fn expiring_by(self, at: Timestamp) -> Self {
        let Life::Alive { expires } = self.life() else { return self };
        self.with_life(Life::Alive { expires: Some(expires.map_or(at, |own| own.min(at))) })
    }

    /// The same entry, which must have no group, as one that counts for so many bytes.
    pub fn weighing(self, bytes: u32) -> Self {
        self.with_tag(Tag::Weight(bytes))
    }

    /// The same entry, without its group, as one for a session.
    pub fn with_ticket(self, ticket: Ticket) -> Self {
        self.with_tag(Tag::Ticket(ticket))
    }

    pub fn ticket(&self) -> Option<Ticket> {
        if let Tag::Ticket(ticket) = self.tag() { Some(ticket) } else { None }
    }

    pub fn is_at_most_once(&self) -> bool {
        self.ticket().is_some_and(|ticket| ticket.qos == Qos::AtMostOnce)
    }

    /// The same entry as one that has only just come.
    pub fn arriving(self, now: Timestamp) -> Self {
        Self { arrived_seconds: (now.0 / 1000) as u32, ..self }
    }

    /// The bytes that it counts for in its queue.
    pub fn weight(&self) -> u32 {
        if let Tag::Weight(bytes) = self.tag() { bytes } else { self.size }
    }

    pub fn priority(&self) -> u8 {
        ((self.flags & PRIORITY) as u8).min(9)
    }

    pub fn sequence(&self) -> Sequence {
        self.position.sequence()
    }

    pub fn body(&self) -> Body {
        Body {
            id: self.body,
            size: self.size,
            home: if self.flags & SCRATCH == 0 { Home::Log } else { Home::Scratch },
        }
    }

    pub fn amendment(&self) -> Option<Sequence> {
        (self.flags & AMENDED != 0).then(|| self.sequence())
    }

    pub fn locator(&self) -> Locator {
        let inherited = if let Life::Dead { last_amendment } = self.life() { last_amendment } else { None };
        Locator { amendments: [inherited, self.amendment()], ..self.body().locator() }
    }

    /// The ids in the log that this entry keeps alive.
    pub fn logged_ids(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let amendments = self.locator().amendments.into_iter().flatten().map(|id| id.0..id.0 + 1);
        let body = self.body();
        [body.pieces()].into_iter().chain(amendments).filter(move |_| body.home == Home::Log)
    }

    pub fn expires(&self) -> Option<Timestamp> {
        if let Life::Alive { expires } = self.life() { expires } else { None }
    }

    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.expires().is_some_and(|at| at <= now)
    }

    pub fn arrived(&self) -> Timestamp {
        Timestamp(u64::from(self.arrived_seconds) * 1000)
    }

    pub fn group(&self) -> Option<u32> {
        if let Tag::Group(hash) = self.tag() { Some(hash) } else { None }
    }

    pub fn closes_group(&self) -> bool {
        self.flags & CLOSES_GROUP != 0
    }

    pub fn is_persistent(&self) -> bool {
        self.flags & PERSISTENT != 0
    }

    pub fn is_dead_letter(&self) -> bool {
        self.flags & DEAD_LETTER != 0
    }

    pub fn record(&self, queue: QueueId, marked: bool) -> pb::Enqueue {
        assert!(self.flags & SCRATCH == 0, "only logged bodies are durable");
        pb::Enqueue {
            queue: queue.0,
            position: self.position.0,
            body: self.body.0,
            size: self.size,
            expires: self.life,
            group: self.tag,
            arrived: self.arrived_seconds,
            failures: self.failures.into(),
            flags: self.flags.into(),
            marked,
        }
    }

    /// Adds it to [`pb::Backlog::entries`].
    pub fn pack(&self, out: &mut Vec<u8>) {
        [self.position.0, self.body.0, self.life].into_iter().for_each(|field| out.put_u64_le(field));
        [self.size, self.tag, self.arrived_seconds].into_iter().for_each(|field| out.put_u32_le(field));
        [self.failures, self.flags].into_iter().for_each(|field| out.put_u16_le(field));
    }

    pub fn unpack(packed: &[u8; PACKED_BYTES]) -> Self {
        let mut fields = packed.as_slice();
        Self {
            position: Position(fields.get_u64_le()),
            body: Sequence(fields.get_u64_le()),
            life: fields.get_u64_le(),
            size: fields.get_u32_le(),
            tag: fields.get_u32_le(),
            arrived_seconds: fields.get_u32_le(),
            failures: fields.get_u16_le(),
            flags: fields.get_u16_le() & !SCRATCH,
        }
    }
}

impl From<&pb::Enqueue> for Entry {
    fn from(record: &pb::Enqueue) -> Self {
        Self {
            position: Position(record.position),
            body: Sequence(record.body),
            life: record.expires,
            size: record.size,
            tag: record.group,
            arrived_seconds: record.arrived,
            failures: record.failures as u16,
            flags: record.flags as u16 & !SCRATCH,
        }
    }
}
