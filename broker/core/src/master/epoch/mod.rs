//! What every part of a master works with: the durable state, the settings and the time to read, and the journal,
//! the timers and the effects to write.
//!
//! All writing goes through a [`Unit`]. Its records take effect wholly or not at all, and since a unit cannot open
//! another, no rule can split the unit of the command that called it.

mod gather;
mod journal;
mod timers;
mod waiter;

use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_proto::record::record::Kind;
use rustc_hash::FxHashMap;

pub use timers::Timer;
pub use waiter::{Answer, Waiter};

use crate::command::{ConnectionId, Event, Reply, Request};
use crate::durable::Durable;
use crate::entry::{Body, Entry};
use crate::job::{Job, Work};
use crate::message::{Envelope, FormatError, Home, Locator, MessageId, PIECE_BYTES};
use crate::settings::Settings;
use crate::{Effect, FormatLevel, Proposal, Refusal, Sequence, Timestamp};
use journal::Journal;
use timers::Timers;

/// How many messages one queue, purge or listing deals with before other work gets a turn.
pub const SLICE: usize = 1024;
/// Work that could start any number of jobs pauses at this many.
const JOBS_MAX: usize = 256;

pub struct Epoch {
    durable: Durable,
    /// The format level that holds for a record written now: a pending rise is before it in the log.
    level: FormatLevel,
    settings: Arc<Settings>,
    began: Timestamp,
    now: Timestamp,
    journal: Journal<Waiter>,
    timers: Timers,
    effects: Vec<Effect>,
    next_sequence: Sequence,
    /// Numbers below this belong to this epoch.
    reserved: Sequence,
    /// The id of the last message that the broker made itself.
    own_id: MessageId,
    /// References to a scratch body beyond the first.
    shared_scratch: FxHashMap<Sequence, usize>,
    jobs_running: usize,
    /// Those of the running jobs that take a message to a dead-letter exchange.
    reroutings: usize,
}

impl Epoch {
    pub fn new(durable: Durable, settings: Arc<Settings>, now: Timestamp) -> Self {
        let block = durable.block();
        let name: String = settings.broker_name.chars().filter(char::is_ascii_alphanumeric).collect();
        let producer = format!("ID:{name}-{:x}-{}:1:1:1", block.0, now.0);
        Self {
            level: durable.level(),
            durable,
            settings,
            began: now,
            now,
            journal: Journal::default(),
            timers: Timers::default(),
            effects: Vec::new(),
            next_sequence: block,
            reserved: block.next_block(),
            own_id: MessageId { producer, ..MessageId::default() },
            shared_scratch: FxHashMap::default(),
            jobs_running: 0,
            reroutings: 0,
        }
    }

    pub fn into_durable(self) -> Durable {
        self.durable
    }

    /// What is committed. It lacks what is pending: written to the journal, and on its way to the log.
    pub fn durable(&self) -> &Durable {
        &self.durable
    }

    pub fn level(&self) -> FormatLevel {
        self.level
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Returns the settings that were in force.
    pub fn replace_settings(&mut self, settings: Arc<Settings>) -> Arc<Settings> {
        std::mem::replace(&mut self.settings, settings)
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn set_time(&mut self, now: Timestamp) {
        self.now = now;
    }

    pub fn began(&self) -> Timestamp {
        self.began
    }

    /// Until then, clients of the last master may still be on their way here.
    pub fn takeover_ends(&self) -> Timestamp {
        self.began + self.settings.limits.temporary_grace
    }

    /// Everything that exists has a lower number, and everything that is made later this one or a higher.
    pub fn next_sequence(&self) -> Sequence {
        self.next_sequence
    }

    /// Whether the next batch has room, for another message or a piece of one.
    pub fn log_has_room(&self) -> bool {
        self.journal.has_room()
    }

    /// Whether even the broker's own bulk work, which goes before producers', should pause.
    pub fn is_congested(&self) -> bool {
        self.journal.is_congested()
    }

    /// The same for bulk work that may start a job for each message.
    pub fn is_busy(&self) -> bool {
        self.is_congested() || self.jobs_running >= JOBS_MAX
    }

    pub fn has_pending_records(&self) -> bool {
        !self.journal.is_settled()
    }

    pub fn unit(&mut self) -> Unit<'_> {
        Unit(self)
    }

    /// The oldest proposal is committed.
    pub fn apply(&mut self, records: Bytes) -> Result<(), FormatError> {
        self.durable.apply_batch(records)?;
        self.journal.commit();
        Ok(())
    }

    /// The next waiter whose records are committed. They come in the order they began to wait.
    pub fn next_waiter(&mut self) -> Option<Waiter> {
        self.journal.next_due()
    }

    pub fn next_timer(&mut self) -> Option<Timer> {
        self.timers.pop_due(self.now)
    }

    /// Takes the next block of numbers long before this one runs out.
    pub fn reserve_numbers(&mut self) {
        let block = self.reserved;
        if self.next_sequence.0 + Sequence::HALF_BLOCK > block.0 {
            self.unit().write(Kind::Reserve(block.0));
            self.reserved = block.next_block();
        }
    }

    /// Has everything that is written proposed without delay.
    pub fn hurry(&mut self) {
        self.journal.hurry();
    }

    pub fn poll_proposal(&mut self) -> Option<Proposal> {
        self.journal.poll(self.now)
    }

    pub fn take_effects(&mut self, effects: &mut Vec<Effect>) {
        effects.append(&mut self.effects);
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.timers.next().into_iter().chain(self.journal.deadline()).min()
    }
}

/// One atomic change. It is sealed when it is dropped.
pub struct Unit<'a>(&'a mut Epoch);

impl Drop for Unit<'_> {
    fn drop(&mut self) {
        self.0.journal.seal();
    }
}

impl Deref for Unit<'_> {
    type Target = Epoch;

    fn deref(&self) -> &Epoch {
        self.0
    }
}

impl Unit<'_> {
    pub fn write(&mut self, record: Kind) {
        self.0.journal.write(record);
    }

    /// Does nothing unless `level` is above the one in force.
    pub fn raise_level(&mut self, level: FormatLevel) {
        if level > self.level {
            self.0.level = level;
            self.write(Kind::Level(level.number()));
        }
    }

    pub fn has_records(&self) -> bool {
        self.journal.in_unit()
    }

    /// Tells this unit from any other, if both [have records](Self::has_records).
    pub fn number(&self) -> u64 {
        self.journal.unit_number()
    }

    /// The first of `count` consecutive numbers that nothing has had before.
    pub fn allocate(&mut self, count: u64) -> Sequence {
        let first = self.next_sequence;
        self.0.next_sequence.0 += count;
        first
    }

    /// An id for a message that the broker makes. They are dense, as clients' duplicate checks need.
    pub fn new_message_id(&mut self) -> MessageId {
        self.0.own_id.sequence += 1;
        self.own_id.clone()
    }

    pub fn emit(&mut self, effect: Effect) {
        self.0.effects.push(effect);
    }

    pub fn tell(&mut self, connection: ConnectionId, event: Event<Locator>) {
        self.emit(Effect::Tell(connection, event));
    }

    /// Resumes the waiter once everything written so far is committed.
    pub fn eventually(&mut self, waiter: Waiter) {
        self.0.journal.wait(waiter);
    }

    /// The same, for something that a client is waiting for.
    pub fn urgently(&mut self, waiter: Waiter) {
        self.0.journal.hurry();
        self.eventually(waiter);
    }

    pub fn set_timer(&mut self, at: Timestamp, timer: Timer) {
        self.0.timers.set(at, timer);
    }

    pub fn cancel_timer(&mut self, at: Option<Timestamp>, timer: Timer) {
        self.0.timers.cancel(at, timer);
    }

    pub fn start_job(&mut self, job: Job) {
        self.0.jobs_running += 1;
        self.0.reroutings += usize::from(job.is_rerouting());
        self.emit(Effect::Run(Box::new(job)));
    }

    pub fn finish_job(&mut self, job: Job) -> Work {
        self.0.jobs_running -= 1;
        self.0.reroutings -= usize::from(job.is_rerouting());
        job.into_work()
    }

    /// Ends a command. A refusal waits for the records that it relied on, as a reply does.
    pub fn answer(&mut self, connection: ConnectionId, request: Request, answer: Result<Answer, Refusal>) {
        let follows_jobs =
            matches!(answer, Ok(Answer::Settled) | Err(Refusal::Full { .. })) && self.reroutings > 0;
        let result = match answer {
            Ok(Answer::Later) => return,
            Ok(Answer::Now) => return self.finish(connection, request, Ok(Reply::Done)),
            Ok(Answer::Durably(reply)) => Ok(reply),
            Ok(Answer::Settled) => Ok(Reply::Done),
            Err(refusal) => Err(refusal),
        };
        match request.id {
            Some(_) if follows_jobs => self.start_job(Job::reply(connection, request, result)),
            Some(_) => self.urgently(Waiter::finish(connection, request, result)),
            None => self.eventually(Waiter::finish(connection, request, result)),
        }
    }

    pub fn finish(&mut self, connection: ConnectionId, request: Request, result: Result<Reply, Refusal>) {
        let is_wanted = request.id.is_some() || result.is_err();
        let reply = is_wanted.then_some(Event::Reply { request: request.id, result });
        self.emit(Effect::Finished { connection, weight: request.weight, reply });
    }

    /// Stores a whole message, and returns one reference to it. In the log, the next record must name the body.
    pub fn store(&mut self, envelope: &Envelope, home: Home) -> Body {
        if home == Home::Scratch {
            let body = Body { id: self.allocate(1), size: envelope.size() as u32, home };
            self.emit(Effect::Keep(body.id, envelope.stored.clone()));
            return body;
        }
        let body = self.allocate_logged(envelope);
        match body.pieces().count() {
            1 => self.write_piece(body, envelope, 0),
            pieces => {
                for piece in 0..pieces {
                    self.stage_piece(body, envelope, piece);
                }
                self.unstage(body);
            }
        }
        body
    }

    /// Stores the amendment of the entry that has this number. In the log, the next record must be that entry's.
    pub fn store_amendment(&mut self, entry: Sequence, bytes: Bytes, home: Home) {
        match home {
            Home::Log => self.0.journal.write_body(entry, bytes),
            Home::Scratch => self.emit(Effect::Keep(entry, bytes)),
        }
    }

    /// Gives the envelope numbers in the log, and writes nothing yet.
    pub fn allocate_logged(&mut self, envelope: &Envelope) -> Body {
        let size = envelope.size() as u32;
        Body::logged(self.allocate(Locator::pieces(size)).0, size)
    }

    fn write_piece(&mut self, body: Body, envelope: &Envelope, piece: usize) {
        let end = envelope.size().min((piece + 1) * PIECE_BYTES);
        let bytes = envelope.stored.slice(piece * PIECE_BYTES..end);
        self.0.journal.write_body(Sequence(body.id.0 + piece as u64), bytes);
    }

    /// Writes a piece of a body that will be published later, or never.
    pub fn stage_piece(&mut self, body: Body, envelope: &Envelope, piece: usize) {
        self.write_piece(body, envelope, piece);
        self.write(Kind::Stage(body.record()));
    }

    /// From this unit on, a staged body lives only if a queue, a schedule or a prepared branch names it.
    pub fn unstage(&mut self, body: Body) {
        if body.home == Home::Log {
            self.write(Kind::Unstage(body.id.0));
        }
    }

    /// Turns the one reference to a body into `copies` references.
    pub fn share(&mut self, body: Body, copies: usize) {
        match copies {
            0 => self.release(body),
            2.. if body.home == Home::Scratch => drop(self.0.shared_scratch.insert(body.id, copies - 1)),
            _ => {}
        }
    }

    /// Gives up one reference to a scratch body. A logged body lives for as long as a checkpoint finds it named.
    pub fn release(&mut self, body: Body) {
        match self.0.shared_scratch.get_mut(&body.id) {
            _ if body.home == Home::Log => {}
            None => self.emit(Effect::Release(body.id)),
            Some(1) => drop(self.0.shared_scratch.remove(&body.id)),
            Some(others) => *others -= 1,
        }
    }

    pub fn release_entry(&mut self, entry: &Entry) {
        self.release(entry.body());
        if entry.body().home == Home::Scratch {
            self.0.effects.extend(entry.amendment().map(Effect::Release));
        }
    }
}

#[cfg(test)]
impl Epoch {
    /// The first of an empty broker with default settings.
    pub fn for_test() -> Self {
        Self::after(Durable::default())
    }

    pub fn after(mut durable: Durable) -> Self {
        durable.begin_epoch();
        Self::new(durable, Arc::new(Settings::new("test")), Timestamp(1_000_000))
    }

    pub fn commit_all(&mut self) {
        self.hurry();
        while let Some(proposal) = self.poll_proposal() {
            self.apply(proposal.records).unwrap();
        }
    }
}
