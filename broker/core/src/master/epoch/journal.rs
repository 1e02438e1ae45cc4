//! Records on their way to the log: gathers them into batches, and knows who waits for which.
//!
//! Everything written between two calls of [`Journal::seal`] is one *unit*, and takes effect wholly or not at all.
//! There is no timer on the way: whatever is waiting goes into the next batch. Only records that nobody waits for,
//! such as acknowledgements, linger a moment in the hope of a ride. Records are encoded as they are written, so a large
//! unit takes no more memory than it takes log.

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
/// Room is made for so much at once; a batch may hold more.
const RECORD_BYTES_EXPECTED: usize = 512;
/// What a record counts for that is joined to others.
const RECORD_BYTES_MIN: usize = 8;
/// Room for more waiters than this is given back after a burst.
const WAITERS_KEPT: usize = 16_384;
const LINGER: Duration = Duration::from_millis(2);

/// How many items had been written at some moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Offset(u64);

/// A batch that has not been proposed yet.
#[derive(Default)]
struct Draft {
    /// The beginning of an encoded [`pb::Records`].
    records: Vec<u8>,
    transfers: Gathered,
    bodies: Vec<(Sequence, Bytes)>,
    bytes: usize,
    /// Its first records belong to a unit that an earlier batch began.
    is_continuation: bool,
    /// Where it ends, unless that is in the middle of a unit.
    end: Option<Offset>,
}

impl Draft {
    fn encode(&mut self, record: Kind) {
        const RECORDS_FIELD: u32 = 1;
        self.records.reserve(RECORD_BYTES_EXPECTED);
        prost::encoding::message::encode(
            RECORDS_FIELD,
            &pb::Record { kind: Some(record) },
            &mut self.records,
        );
    }

    fn into_proposal(mut self) -> Proposal {
        for record in std::mem::take(&mut self.transfers).records() {
            self.encode(record);
        }
        let ending = pb::Records { records: Vec::new(), continues: self.end.is_none() };
        ending.encode(&mut self.records).expect("a Vec grows as needed");
        // The log keeps it for a while.
        self.records.shrink_to_fit();
        Proposal { records: self.records.into(), bodies: self.bodies }
    }
}

pub struct Journal<W> {
    /// Those that take no more.
    full: VecDeque<Draft>,
    open: Draft,
    /// The last thing written was no body.
    may_split: bool,
    /// The end of the last unit.
    sealed: Offset,
    queued_bytes: usize,
    written: Offset,
    /// The end of the last whole unit that has been proposed.
    proposed: Offset,
    committed: Offset,
    /// Somebody is waiting for what lies before this.
    wanted: Offset,
    in_flight: VecDeque<Offset>,
    linger_until: Option<Timestamp>,
    waiters: VecDeque<(Offset, W)>,
}

impl<W> Default for Journal<W> {
    fn default() -> Self {
        Self {
            full: VecDeque::new(),
            open: Draft::default(),
            may_split: true,
            sealed: Offset(0),
            queued_bytes: 0,
            written: Offset(0),
            proposed: Offset(0),
            committed: Offset(0),
            wanted: Offset(0),
            in_flight: VecDeque::new(),
            linger_until: None,
            waiters: VecDeque::new(),
        }
    }
}

impl<W> Journal<W> {
    pub fn write(&mut self, record: Kind) {
        self.begin_item();
        let before = self.open.records.len();
        if let Some(record) = self.open.transfers.take(record) {
            self.open.encode(record);
        }
        self.count((self.open.records.len() - before).max(RECORD_BYTES_MIN));
        self.may_split = true;
    }

    /// The next record written must be one that keeps the body alive: the two share a batch.
    pub fn write_body(&mut self, id: Sequence, body: Bytes) {
        self.begin_item();
        self.count(body.len());
        self.open.bodies.push((id, body));
        self.may_split = false;
    }

    fn begin_item(&mut self) {
        if self.may_split && self.open.bytes >= 2 * BATCH_BYTES {
            self.open.end = None;
            self.full.push_back(std::mem::take(&mut self.open));
            self.open.is_continuation = true;
        }
    }

    fn count(&mut self, bytes: usize) {
        self.open.bytes += bytes;
        self.queued_bytes += bytes;
        self.written.0 += 1;
    }

    pub fn seal(&mut self) {
        if self.in_unit() {
            self.sealed = self.written;
            self.open.end = Some(self.written);
            if self.open.bytes >= BATCH_BYTES || self.open.is_continuation {
                self.full.push_back(std::mem::take(&mut self.open));
            }
        }
    }

    /// Whether anything has been written since the last seal.
    pub fn in_unit(&self) -> bool {
        self.sealed != self.written
    }

    /// Differs for any two units that have records.
    pub fn unit_number(&self) -> u64 {
        self.sealed.0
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
        if self.proposed == self.written || self.in_flight.len() == BATCHES_IN_FLIGHT {
            return None;
        }
        let pressing = self.wanted > self.proposed || !self.full.is_empty();
        if !pressing && now < *self.linger_until.get_or_insert(now + LINGER) {
            return None;
        }
        self.linger_until = None;
        let draft = self.full.pop_front().unwrap_or_else(|| std::mem::take(&mut self.open));
        self.queued_bytes -= draft.bytes;
        self.proposed = draft.end.unwrap_or(self.proposed);
        self.in_flight.push_back(self.proposed);
        Some(draft.into_proposal())
    }

    /// When lingering records are due, if they could be proposed then.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.linger_until.filter(|_| self.in_flight.len() < BATCHES_IN_FLIGHT)
    }

    /// The oldest batch in flight is committed.
    pub fn commit(&mut self) {
        self.committed = self.in_flight.pop_front().expect("the master applies only what it has proposed");
        if self.waiters.capacity() > WAITERS_KEPT.max(4 * self.waiters.len()) {
            self.waiters.shrink_to(WAITERS_KEPT);
        }
    }

    pub fn next_due(&mut self) -> Option<W> {
        self.waiters.front().filter(|(offset, _)| *offset <= self.committed)?;
        self.waiters.pop_front().map(|(_, waiter)| waiter)
    }
}
