//! The thread that writes the log: whatever waits becomes one write and one fdatasync.
//!
//! Segments are only ever appended to. A cut or a purge is a record like any other, and every record says how far
//! its segment was synced before it, which is how recovery tells a torn tail from damage.

use std::io::IoSlice;
use std::mem;
use std::sync::Arc;
use std::time::Instant;
use std::vec::Drain;

use bytes::Bytes;
use ferrymq_host::Next;
use ferrymq_log::BodyId;
use ferrymq_proto::store as pb;

use crate::catalog::{DataFile, Shelf, Slot};
use crate::disk::File;
use crate::entry::Entry;
use crate::error::Result;
use crate::format::{PREAMBLE_BYTES, body_header};
use crate::manifest;
use crate::positions::Step;
use crate::record::{self, Record, Site};
use crate::shared::{Ended, Shared};
use crate::spare::{self, Order};
use crate::tail::{Done, Op};

/// With groups this large the disk's bandwidth is the limit, and filling a spare would halve it.
const BULK_GROUP_BYTES: u64 = 128 << 10;
/// A group below this size costs less to sync than the file's new length does.
const SMALL_GROUP_BYTES: u64 = 32 << 10;
/// Consumers write bodies too, for dead letters. A group with no more than this may use up the reserve.
const AMENDMENT_BYTES_MAX: u64 = 16 << 10;
/// The free space is measured after this much at the latest. A fast disk could fill between two looks by the clock.
const UNMEASURED_BYTES_MAX: u64 = 1 << 20;

/// The segment being written.
pub(crate) struct OpenSegment {
    pub file: File,
    pub data: Arc<DataFile>,
    pub capacity: u64,
    /// Where the next group goes.
    pub end: u64,
    /// What its records have done to the log, for its index.
    pub steps: Vec<Step>,
}

/// Records on their way into one write.
#[derive(Default)]
struct Group {
    /// Everything but the bodies.
    framing: Vec<u8>,
    /// Where in `framing` each body of `entries` belongs.
    body_places: Vec<usize>,
    entries: Vec<Arc<Entry>>,
    bytes: u64,
    slots: Vec<Slot>,
    steps: Vec<Step>,
    waiting: Vec<Done>,
}

impl Group {
    fn pieces(&self) -> Vec<IoSlice<'_>> {
        let mut pieces = Vec::with_capacity(2 * self.body_places.len() + 1);
        let mut start = 0;
        let bodies = self.entries.iter().flat_map(|entry| entry.bodies());
        for (&place, (_, body)) in self.body_places.iter().zip(bodies) {
            pieces.extend([IoSlice::new(&self.framing[start..place]), IoSlice::new(body)]);
            start = place;
        }
        pieces.push(IoSlice::new(&self.framing[start..]));
        pieces
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Pace {
    Busy,
    Idle,
}

pub(crate) struct Writer {
    shared: Arc<Shared>,
    segment: OpenSegment,
    vote_file: File,
    group: Group,
    synced: u64,
    /// Groups in this segment so far.
    groups: u64,
    /// No record yet testifies that the last group was synced.
    needs_mark: bool,
    marked: Instant,
    unmeasured_bytes: u64,
    /// Empty between steps, and kept for its memory.
    ops: Vec<Op>,
}

impl Writer {
    /// `segment` must be synced to its end.
    pub fn new(shared: Arc<Shared>, segment: OpenSegment, vote_file: File) -> Self {
        let synced = segment.end;
        let (group, marked, ops) = (Group::default(), Instant::now(), Vec::new());
        let writer = Self {
            shared,
            segment,
            vote_file,
            group,
            synced,
            groups: 0,
            needs_mark: true,
            marked,
            unmeasured_bytes: 0,
            ops,
        };
        writer.order_spare(true);
        writer
    }

    /// The last step answers all who still wait.
    pub fn step(&mut self) -> Next {
        let (mut ops, mut unanswered) = (mem::take(&mut self.ops), Vec::new());
        match self.serve(&mut ops, &mut unanswered) {
            Ok(Next::Never) => {}
            Ok(next) => {
                self.ops = ops;
                return next;
            }
            Err(error) => self.shared.fail(&error),
        }
        self.shared.spares.stop();
        let outcome = self.shared.check_sound();
        unanswered.append(&mut self.shared.tail.lock().queue);
        let queued =
            unanswered.into_iter().filter_map(|op| if let Op::Done(done) = op { Some(done) } else { None });
        for done in self.group.waiting.drain(..).chain(queued) {
            done(outcome.clone());
        }
        Next::Never
    }

    fn serve(&mut self, ops: &mut Vec<Op>, unanswered: &mut Vec<Op>) -> Result<Next> {
        let mut tail = self.shared.tail.lock();
        mem::swap(&mut tail.queue, ops);
        self.shared.check_sound().inspect_err(|_| unanswered.append(ops))?;
        let stopped = tail.stopped.is_some();
        drop(tail);
        if !ops.is_empty() {
            let mut rest = ops.drain(..);
            self.perform(&mut rest).inspect_err(|_| unanswered.extend(rest))?;
        } else if self.needs_mark {
            self.mark()?;
        } else if stopped {
            return self.segment.file.sync().map(|()| Next::Never);
        } else if self.synced == self.segment.end {
            return Ok(Next::OnBell);
        } else if let Some(left) = self.shared.config.idle.checked_sub(self.marked.elapsed())
            && !left.is_zero()
        {
            return Ok(Next::After(left));
        } else {
            self.rest()?;
        }
        Ok(Next::Now)
    }

    fn perform(&mut self, ops: &mut Drain<Op>) -> Result<()> {
        for op in ops {
            match op {
                Op::Append(entry) => self.add_entry(entry)?,
                Op::Cut(from) => {
                    self.add(&Record::Cut(from), &[]);
                    self.group.steps.push(Step::Cut(from));
                }
                Op::Purge(point) => {
                    self.add(&Record::Purge(point.clone().into()), &[]);
                    self.group.steps.push(Step::Purge(point.into()));
                }
                Op::Vote(vote) => {
                    self.commit()?;
                    manifest::write_vote(&self.vote_file, self.shared.salt, Some(vote))?;
                }
                Op::Done(done) => self.group.waiting.push(done),
            }
        }
        self.commit()
    }

    fn next_offset(&self) -> u64 {
        self.segment.end + self.group.bytes
    }

    fn add_entry(&mut self, entry: Arc<Entry>) -> Result<()> {
        let record = record::entry_record(&entry);
        let (head_length, length) = record::lengths(&record);
        let has_entries = !(self.segment.steps.is_empty() && self.group.steps.is_empty());
        if has_entries && self.next_offset() + u64::from(length) > self.segment.capacity {
            self.roll(Pace::Busy)?;
        }
        let offset = self.next_offset() as u32;
        self.add(&record, entry.bodies());
        self.group.slots.extend(Slot::lay_out(offset + head_length, entry.bodies()));
        self.group.steps.push(Step::Entry(pb::EntryPlace {
            index: entry.index,
            offset,
            head_length,
            length,
        }));
        self.group.entries.push(entry);
        Ok(())
    }

    fn add(&mut self, record: &Record, bodies: &[(BodyId, Bytes)]) {
        let segment = self.segment.data.id.number;
        let site = Site { salt: self.shared.salt, segment, offset: self.next_offset() };
        let group = &mut self.group;
        let start = group.framing.len();
        record::put_head(&mut group.framing, site, self.synced, record);
        for (id, body) in bodies {
            group.framing.extend_from_slice(&body_header(*id, body));
            group.body_places.push(group.framing.len());
            group.bytes += body.len() as u64;
        }
        group.bytes += (group.framing.len() - start) as u64;
    }

    fn write(&mut self) -> Result<()> {
        let Self { shared, segment, group, .. } = self;
        let body_bytes = group.bytes - group.framing.len() as u64;
        let kept = if body_bytes > AMENDMENT_BYTES_MAX { shared.kept_for_draining() } else { 0 };
        segment.file.write_leaving(kept, segment.end, &mut group.pieces())?;
        segment.end += mem::take(&mut group.bytes);
        segment.data.set_size(segment.data.size().max(segment.end));
        group.framing.clear();
        group.body_places.clear();
        Ok(())
    }

    /// In a segment that was left unfilled, spares the next small groups a change of the file's length.
    fn fill_ahead(&mut self) -> Result<()> {
        let Self { shared, segment, .. } = self;
        if segment.end >= segment.data.size() && segment.end < segment.capacity && !shared.is_full() {
            spare::fill_step(&segment.file, &segment.data, segment.capacity)?;
        }
        Ok(())
    }

    /// Makes the group durable, then findable, then answers those who wait.
    fn commit(&mut self) -> Result<()> {
        let bytes = self.group.bytes;
        if bytes == 0 {
            self.group.waiting.drain(..).for_each(|done| done(Ok(())));
            return Ok(());
        }
        self.write()?;
        if bytes < SMALL_GROUP_BYTES {
            self.fill_ahead()?;
        }
        let began = Instant::now();
        self.segment.file.sync()?;
        self.shared.config.meters.sync_seconds.observe(began.elapsed().as_secs_f64());
        self.synced = self.segment.end;
        self.groups += 1;
        self.needs_mark = true;

        let Self { shared, segment, group, unmeasured_bytes, .. } = self;
        let mut catalog = shared.catalog.lock();
        let shelf = catalog.shelves.get_mut(&segment.data.id).expect("the open segment is in the catalog");
        shelf.extend(group.slots.drain(..));
        shelf.data_end = segment.end;
        drop(catalog);

        let mut tail = shared.tail.lock();
        for step in &group.steps {
            tail.durable.apply(&segment.data, step).expect("the tail takes entries only in order");
        }
        tail.synced = (segment.data.id.number, segment.end);
        let evicted = tail.flushed(&group.entries, shared.config.cache_bytes);
        drop(tail);

        group.waiting.drain(..).for_each(|done| done(Ok(())));
        shared.flushed.notify_waiters();
        shared.schedule.lock().logged(bytes);
        *unmeasured_bytes += bytes;
        let was_drawn = shared.disk.reserve.as_ref().is_some_and(|reserve| reserve.was_drawn());
        if was_drawn || *unmeasured_bytes >= UNMEASURED_BYTES_MAX {
            *unmeasured_bytes = 0;
            shared.review_space()?;
        }
        if group.steps.iter().any(|step| matches!(step, Step::Purge(_))) {
            shared.wake_keeper();
        }
        segment.steps.append(&mut group.steps);
        group.entries.clear();
        drop(evicted);
        Ok(())
    }

    /// Testifies for the last group while nothing else is waiting to. The mark is not synced, so it delays nobody.
    fn mark(&mut self) -> Result<()> {
        (self.needs_mark, self.marked) = (false, Instant::now());
        self.add(&Record::Mark(pb::Unit {}), &[]);
        self.write()
    }

    /// Makes the last mark durable, and leaves a large segment so that it can be deleted.
    fn rest(&mut self) -> Result<()> {
        if self.segment.capacity.max(self.segment.end) > self.shared.config.small_segment_bytes() {
            return self.roll(Pace::Idle);
        }
        self.segment.file.sync()?;
        self.synced = self.segment.end;
        Ok(())
    }

    /// Ends the segment and goes on in the next.
    fn roll(&mut self, pace: Pace) -> Result<()> {
        let shared = self.shared.clone();
        // The end record vouches that the next segment exists, so that comes first.
        let mut spare = shared.spares.take(&shared)?;
        if pace == Pace::Idle {
            spare.capacity = shared.config.small_segment_bytes();
            spare.data.set_size(spare.data.size().min(spare.capacity));
            spare.file.set_len(spare.data.size())?;
        }
        self.add(&Record::End(pb::Unit {}), &[]);
        // Fail before letting go of the spare, or the keeper could delete a file that the record vouches for.
        self.commit().inspect_err(|error| shared.fail(error))?;

        let bulk = self.segment.end / mem::take(&mut self.groups) >= BULK_GROUP_BYTES && pace == Pace::Busy;
        let (file, data, capacity) = (spare.file, spare.data, spare.capacity);
        shared.catalog.lock().shelves.insert(data.id, Shelf::new(data.clone(), PREAMBLE_BYTES));
        shared.tail.lock().synced = (data.id.number, PREAMBLE_BYTES);
        let next = OpenSegment { file, data, capacity, end: PREAMBLE_BYTES, steps: Vec::new() };
        let old = mem::replace(&mut self.segment, next);
        self.synced = PREAMBLE_BYTES;
        shared.ended.lock().push(Ended { number: old.data.id.number, steps: old.steps });
        shared.wake_keeper();
        self.order_spare(!bulk);
        Ok(())
    }

    fn order_spare(&self, fill: bool) {
        let config = &self.shared.config;
        let capacity = match self.shared.is_full() {
            true => config.small_segment_bytes(),
            false => config.segment_bytes.min(2 * self.segment.capacity),
        };
        self.shared.spares.order(Order { number: self.segment.data.id.number + 1, capacity, fill });
    }
}
