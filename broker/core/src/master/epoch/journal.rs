//! Records on their way to the log: gathers them into batches, and knows who waits for which.
//!
//! Everything written between two calls of [`Journal::seal`] is one *unit*, and takes effect wholly or not at all.
//! There is no timer on the way: whatever is waiting goes into the next batch. Only records that nobody waits for,
//! such as acknowledgements, linger a moment in the hope of a ride.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_proto::record::{self as pb, record::Kind};
use prost::Message as _;

use super::gather::Gathered;
use crate::{Proposal, Sequence, Timestamp};

const BATCHES_IN_FLIGHT: usize = 4;
/// A batch ends with the first unit that takes it past this size, or in the middle of a unit at twice the size.
const BATCH_BYTES: usize = 256 * 1024;
/// Room is made for this many records at once; a batch may hold more.
const RECORDS_EXPECTED_MAX: usize = 1024;
const LINGER: Duration = Duration::from_millis(2);

/// How many items had been written at some moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Offset(u64);

enum Content {
    Body(Sequence, Bytes),
    Record(Kind),
}

struct Item {
    content: Content,
    bytes: usize,
    ends_unit: bool,
}

pub struct Journal<W> {
    items: VecDeque<Item>,
    queued_bytes: usize,
    written: Offset,
    /// The end of the last whole unit that has been proposed.
    proposed: Offset,
    committed: Offset,
    /// Somebody is waiting for what lies before this.
    wanted: Offset,
    in_flight: VecDeque<Offset>,
    /// The last batch ended in the middle of a unit.
    continuing: bool,
    linger_until: Option<Timestamp>,
    waiters: VecDeque<(Offset, W)>,
}

impl<W> Default for Journal<W> {
    fn default() -> Self {
        Self {
            items: VecDeque::new(),
            queued_bytes: 0,
            written: Offset(0),
            proposed: Offset(0),
            committed: Offset(0),
            wanted: Offset(0),
            in_flight: VecDeque::new(),
            continuing: false,
            linger_until: None,
            waiters: VecDeque::new(),
        }
    }
}

impl<W> Journal<W> {
    pub fn write(&mut self, record: Kind) {
        self.push(record.encoded_len(), Content::Record(record));
    }

    /// The next record written must be one that keeps the body alive: the two share a batch.
    pub fn write_body(&mut self, id: Sequence, body: Bytes) {
        self.push(body.len(), Content::Body(id, body));
    }

    fn push(&mut self, bytes: usize, content: Content) {
        self.queued_bytes += bytes;
        self.written.0 += 1;
        self.items.push_back(Item { content, bytes, ends_unit: false });
    }

    pub fn seal(&mut self) {
        if let Some(last) = self.items.back_mut() {
            last.ends_unit = true;
        }
    }

    /// Whether anything has been written since the last seal.
    pub fn in_unit(&self) -> bool {
        self.items.back().is_some_and(|last| !last.ends_unit)
    }

    pub fn has_room(&self) -> bool {
        self.queued_bytes < BATCH_BYTES
    }

    pub fn is_congested(&self) -> bool {
        self.queued_bytes >= 4 * BATCH_BYTES
    }

    pub fn is_settled(&self) -> bool {
        self.committed == self.written
    }

    pub fn hurry(&mut self) {
        self.wanted = self.written;
    }

    /// Keeps the waiter until all that has been written is committed.
    pub fn wait(&mut self, waiter: W) {
        self.waiters.push_back((self.written, waiter));
    }

    pub fn poll(&mut self, now: Timestamp) -> Option<Proposal> {
        if self.items.is_empty() || self.in_flight.len() == BATCHES_IN_FLIGHT {
            return None;
        }
        let pressing = self.wanted > self.proposed || self.continuing || !self.has_room();
        if !pressing && now < *self.linger_until.get_or_insert(now + LINGER) {
            return None;
        }
        self.linger_until = None;
        Some(self.cut())
    }

    fn cut(&mut self) -> Proposal {
        let mut records = Vec::with_capacity(self.items.len().min(RECORDS_EXPECTED_MAX));
        let (mut bodies, mut bytes, mut whole) = (Vec::new(), 0, true);
        let record = |kind| pb::Record { kind: Some(kind) };
        let mut transfers = Gathered::default();
        while let Some(item) = self.items.pop_front() {
            bytes += item.bytes;
            whole = item.ends_unit;
            let may_split = matches!(item.content, Content::Record(_));
            match item.content {
                Content::Body(id, body) => bodies.push((id, body)),
                Content::Record(kind) => records.extend(transfers.take(kind).map(record)),
            }
            if (whole && (bytes >= BATCH_BYTES || self.continuing)) || (may_split && bytes >= 2 * BATCH_BYTES)
            {
                break;
            }
        }
        records.extend(transfers.records().map(record));
        self.queued_bytes -= bytes;
        self.continuing = !whole;
        if whole {
            self.proposed = Offset(self.written.0 - self.items.len() as u64);
        }
        self.in_flight.push_back(self.proposed);
        Proposal { records: pb::Records { records, continues: !whole }.encode_to_vec().into(), bodies }
    }

    /// When lingering records are due, if they could be proposed then.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.linger_until.filter(|_| self.in_flight.len() < BATCHES_IN_FLIGHT)
    }

    /// The oldest batch in flight is committed.
    pub fn commit(&mut self) {
        self.committed = self.in_flight.pop_front().expect("the master applies only what it has proposed");
    }

    pub fn next_due(&mut self) -> Option<W> {
        self.waiters.front().filter(|(offset, _)| *offset <= self.committed)?;
        self.waiters.pop_front().map(|(_, waiter)| waiter)
    }
}
