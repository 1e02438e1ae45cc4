//! Durable state frozen at one moment, and written out on another thread as the records that rebuild it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;

use bytes::Bytes;
use ferrymq_proto::record::{self as pb, record::Kind};
use prost::Message as _;

use super::branches::Branches;
use super::network::Network;
use super::schedules::FrozenSchedules;
use super::sessions::Sessions;
use super::state::{Durable, records_in};
use super::topology::Topology;
use super::trail::Trail;
use crate::audit::Audit;
use crate::backlog::Frozen;
use crate::entry::{Body, Entry, Marks, QueueId};
use crate::message::FormatError;
use crate::{FormatLevel, Sequence};

const RECORDS_PER_FRAME: usize = 32;
const ENTRIES_PER_RECORD: usize = 256;

pub struct Checkpoint {
    level: FormatLevel,
    queues: Vec<FrozenQueue>,
    audit: Audit,
    staged: Vec<Body>,
    schedules: FrozenSchedules,
    branches: Branches,
    network: Network,
    topology: Topology,
    sessions: Sessions,
    trail: Trail,
    block: Sequence,
    held: Vec<Bytes>,
    /// The master's live entries, which are not written but may refer to logged bodies.
    pinned: Vec<Frozen>,
}

struct FrozenQueue {
    create: pb::CreateQueue,
    backlog: Frozen,
    marks: Marks,
    suspects: Marks,
    paused: bool,
}

impl Durable {
    pub fn checkpoint(&self, pinned: Vec<Frozen>) -> Checkpoint {
        let queues = self.queues().into_iter().map(|(id, queue)| FrozenQueue {
            create: pb::CreateQueue {
                queue: id.0,
                destination: Some(queue.destination.clone().into()),
                subscription: queue.subscription.clone(),
            },
            backlog: queue.backlog.freeze(),
            marks: queue.marks.clone(),
            suspects: queue.suspects.clone(),
            paused: queue.paused,
        });
        let mut staged: Vec<_> = self.staged.values().copied().collect();
        staged.sort_unstable_by_key(|body| body.id);
        Checkpoint {
            level: self.level,
            queues: queues.collect(),
            audit: self.audit.clone(),
            staged,
            schedules: self.schedules.freeze(),
            branches: self.branches.clone(),
            network: self.network.clone(),
            topology: self.topology.clone(),
            sessions: self.sessions.clone(),
            trail: self.trail.clone(),
            block: self.block,
            held: self.held.clone(),
            pinned,
        }
    }

    pub fn restore(checkpoint: &mut dyn Read) -> Result<Self, FormatError> {
        let mut input = BufReader::with_capacity(1 << 16, checkpoint);
        let mut state = Self::default();
        while !input.fill_buf()?.is_empty() {
            let mut length = [0; 4];
            input.read_exact(&mut length)?;
            let length = u64::from(u32::from_le_bytes(length));
            let mut frame = Vec::new();
            if input.by_ref().take(length).read_to_end(&mut frame)? as u64 != length {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
            state.apply_batch(frame.into())?;
        }
        Ok(state)
    }
}

impl Checkpoint {
    pub fn level(&self) -> FormatLevel {
        self.level
    }

    fn records(&self) -> impl Iterator<Item = Kind> {
        let queues = self.queues.iter().flat_map(|queue| {
            let id = QueueId(queue.create.queue);
            [Kind::CreateQueue(queue.create.clone())]
                .into_iter()
                .chain(queue.paused.then_some(Kind::PauseQueue(pb::PauseQueue { queue: id.0, paused: true })))
                .chain(queue.marks.positions().map(move |mark| Kind::Mark(mark.in_queue(id))))
                .chain(queue.suspects.positions().map(move |mark| Kind::Suspect(mark.in_queue(id))))
                .chain(packed(id, &queue.backlog))
        });
        // A release that knows only the first level does not know this kind of record either.
        let level = (self.level > FormatLevel::FIRST).then_some(Kind::Level(self.level.number()));
        level
            .into_iter()
            .chain([Kind::Reserve(self.block.0)])
            .chain(queues)
            .chain(self.audit.records().map(Kind::Audit))
            .chain(self.staged.iter().map(|body| Kind::Stage(body.record())))
            .chain(self.schedules.iter().map(|(key, schedule)| Kind::Schedule(schedule.record(key))))
            .chain(self.branches.records())
            .chain(self.network.records())
            .chain(self.topology.records())
            .chain(self.sessions.records())
            .chain(self.trail.records())
    }

    /// Equal states write equal bytes.
    pub fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        write_frames(out, self.records().map(|kind| pb::Record { kind: Some(kind) }), false)?;
        write_frames(out, records_in(self.held.clone()), true)
    }

    /// The ids of the logged bodies still needed, as sorted, disjoint ranges. Some are no body's.
    pub fn live_bodies(&self) -> Vec<Range<u64>> {
        let mut ranges = Ranges::default();
        let backlogs = self.queues.iter().map(|queue| &queue.backlog).chain(&self.pinned);
        for entry in backlogs.flat_map(Frozen::entries) {
            // A copy's own number mostly follows its body's. Without it, a backlog would take a range for each message.
            let own = entry.sequence().0;
            entry.logged_ids().for_each(|ids| ranges.add(ids.start..ids.end + u64::from(ids.end == own)));
        }
        let scheduled = self.schedules.iter().map(|(key, schedule)| schedule.body(key));
        let prepared =
            self.branches.prepared.values().flat_map(|branch| branch.sends.iter().map(|send| send.body));
        self.staged
            .iter()
            .copied()
            .chain(scheduled)
            .chain(prepared)
            .chain(self.sessions.retained.values().map(Entry::body))
            .for_each(|body| ranges.add(body.pieces()));
        // A body is logged with the first record that names it, which may not have taken effect yet.
        for record in records_in(self.held.clone()).filter_map(|record| record.kind) {
            match &record {
                Kind::Enqueue(enqueue) | Kind::Retain(pb::Retain { entry: Some(enqueue), .. }) => {
                    Entry::from(enqueue).logged_ids().for_each(|ids| ranges.add(ids))
                }
                Kind::Stage(pb::Body { id: body, size })
                | Kind::Schedule(pb::Schedule { body, size, .. }) => {
                    ranges.add(Body::logged(*body, *size).pieces());
                }
                _ => {}
            }
        }
        ranges.sorted()
    }
}

/// Far quicker to write and to read than a record for each entry.
fn packed(queue: QueueId, backlog: &Frozen) -> impl Iterator<Item = Kind> {
    let mut entries = backlog.entries();
    std::iter::from_fn(move || {
        let mut bytes = Vec::new();
        entries.by_ref().take(ENTRIES_PER_RECORD).for_each(|entry| entry.pack(&mut bytes));
        (!bytes.is_empty()).then(|| Kind::Backlog(pb::Backlog { queue: queue.0, entries: bytes.into() }))
    })
}

fn write_frames(
    out: &mut dyn Write,
    mut records: impl Iterator<Item = pb::Record>,
    continues: bool,
) -> io::Result<()> {
    loop {
        let frame = pb::Records { records: records.by_ref().take(RECORDS_PER_FRAME).collect(), continues };
        if frame.records.is_empty() {
            return Ok(());
        }
        let bytes = frame.encode_to_vec();
        out.write_all(&u32::try_from(bytes.len()).map_err(io::Error::other)?.to_le_bytes())?;
        out.write_all(&bytes)?;
    }
}

/// Joins each range to the one before it where they touch.
#[derive(Default)]
struct Ranges(Vec<Range<u64>>);

impl Ranges {
    fn add(&mut self, range: Range<u64>) {
        match self.0.last_mut() {
            Some(last) if (last.start..=last.end).contains(&range.start) => {
                last.end = last.end.max(range.end)
            }
            _ => self.0.push(range),
        }
    }

    fn sorted(mut self) -> Vec<Range<u64>> {
        self.0.sort_unstable_by_key(|range| range.start);
        self.0.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Head;
    use crate::{Destination, Timestamp};

    #[test]
    fn an_unbroken_backlog_takes_one_range_and_a_consumed_body_stays_out() {
        let (mut state, destination) = (Durable::default(), Some(Destination::queue("q").into()));
        state
            .apply(Kind::CreateQueue(pb::CreateQueue { queue: 1, destination, subscription: None }))
            .unwrap();
        for body in (10..1000).step_by(2).filter(|&body| body != 500) {
            let entry = Entry::new(&Head::default(), Body::logged(body, 10), Timestamp(0));
            state
                .apply(Kind::Enqueue(entry.placed(Sequence(body + 1), true, false).record(QueueId(1), false)))
                .unwrap();
        }
        assert_eq!(state.checkpoint(Vec::new()).live_bodies(), [10..500, 502..1000]);
    }
}
