//! The master's live state, and the messaging rules that work on it.
//!
//! Live state lasts one epoch. It includes what is *pending*: decided and written to the [`journal`], but not yet
//! committed. So the master decides against everything it has decided before, and whatever must wait for
//! durability is a [`Waiter`]. Each module beside this one adds one part of the rules to [`Master`].

mod access;
mod admin;
mod advisory;
mod browse;
mod class;
mod connection;
mod consumer;
mod cursor;
mod dead_letter;
mod destinations;
mod dispatch;
mod held;
mod job;
mod journal;
mod marks;
mod mismatch;
mod network;
mod obstacle;
mod publish;
mod queue;
mod reconfigure;
mod room;
mod routing;
mod schedule;
mod send;
mod session;
mod settle;
mod staging;
mod stock;
mod subscriptions;
mod survey;
mod tally;
mod temporary;
mod timers;
mod topology;
mod transaction;
mod unsettled;
mod xa;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_proto::record::record::Kind;
use rustc_hash::FxHashMap;

pub use job::Job;
pub use survey::{QueueKey, Survey};

use crate::admin::{Objection, OrderId};
use crate::audit::Audit;
use crate::command::{Command, ConnectionId, Event, Reply};
use crate::durable::{Begun, Checkpoint, Durable, LinkKey, Outcomes};
use crate::entry::{Position, QueueId};
use crate::message::{FormatError, MessageId};
use crate::session::SessionEvent;
use crate::settings::Settings;
use crate::{Effect, FormatLevel, Proposal, Refusal, Request, Sequence, Timestamp};
use admin::Admin;
use connection::{Connection, Directory};
use consumer::{Consumer, ConsumerKey};
use destinations::Names;
use held::Admission;
use journal::Journal;
use network::Network;
use queue::Queue;
use routing::Routes;
use schedule::Scheduler;
use send::Origin;
use session::Sessions;
use tally::Totals;
use timers::Timers;
use topology::Topology;
use transaction::{Transaction, TransactionKey};

pub(crate) struct Master {
    durable: Durable,
    /// The format level that holds for a record written now: a pending rise is before it in the log.
    level: FormatLevel,
    settings: Arc<Settings>,
    now: Timestamp,
    journal: Journal<Waiter>,
    effects: Vec<Effect>,
    timers: Timers,

    next_sequence: Sequence,
    /// Numbers below this belong to this epoch.
    reserved: Sequence,
    /// The id of the last message that the broker made itself.
    own_id: MessageId,

    connections: BTreeMap<ConnectionId, Connection>,
    directory: Directory,
    consumers: FxHashMap<ConsumerKey, Consumer>,
    queues: FxHashMap<QueueId, Queue>,
    names: Names,
    routes: Routes,
    /// Queues that may have something to dispatch.
    awake: VecDeque<QueueId>,
    /// Queues that wait for an exclusive consumer to settle what it holds.
    handovers: Vec<QueueId>,
    /// Messages in all queues.
    messages: u64,
    /// References to a scratch body beyond the first.
    shared_scratch: FxHashMap<Sequence, usize>,

    admission: Admission,
    /// Every send of this epoch, pending and non-persistent ones too.
    recent: Audit,
    forgetting: bool,
    transactions: BTreeMap<TransactionKey, Transaction>,
    begun: Begun,
    outcomes: Outcomes,
    scheduler: Scheduler,
    network: Network,
    topology: Topology,
    sessions: Sessions,
    admin: Admin,
    jobs_running: usize,
    totals: Totals,
}

/// Something to do once all that was written before it is committed.
enum Waiter {
    Finish(ConnectionId, Request, Result<Reply, Refusal>),
    /// The queue's oldest pending arrival may be dispatched.
    Arrived(QueueId),
    Removed(QueueId, Position),
    FailuresLogged(QueueId, Position, u16),
    FlagLogged(QueueId, Position),
    Marked(QueueId),
    MarksLowered(QueueId),
    ConsumerAdded(ConsumerKey),
    Cancelled(ConsumerKey),
    SchedulerIdle,
    SchedulerCommanded,
    Forgotten,
    /// The transfers of the link up to this number may be sent.
    Tied(LinkKey, u64),
    Untied(LinkKey, u64),
    /// The client may be told that its delivery of this number is released.
    Released(ConnectionId, u16),
    /// The session may use the number again.
    Completed(QueueId, u16),
    /// An order is answered with this action.
    Administered(OrderId, Result<u64, Objection>),
}

/// When a command's reply may go out.
enum Answer {
    Now,
    /// Once everything decided so far is durable.
    Durably(Reply),
    /// The same, once the messages that have been rejected so far have reached their dead-letter exchanges too.
    Settled,
    /// The command is held, and will be answered from where it waits.
    Later,
}

impl Answer {
    const DONE: Self = Self::Durably(Reply::Done);
}

impl Master {
    pub fn new(durable: Durable, settings: Arc<Settings>, broker_id: &str, now: Timestamp) -> Self {
        let block = durable.block();
        let name: String = settings.broker_name.chars().filter(char::is_ascii_alphanumeric).collect();
        let mut master = Self {
            begun: durable.branches().begun.clone(),
            outcomes: durable.branches().outcomes.clone(),
            names: Names::new(now + settings.limits.temporary_grace),
            network: Network::new(durable.network(), broker_id),
            admin: Admin::new(&durable),
            level: durable.level(),
            durable,
            settings,
            now,
            journal: Journal::default(),
            effects: Vec::new(),
            timers: Timers::default(),
            next_sequence: block,
            reserved: block.next_block(),
            own_id: MessageId {
                producer: format!("ID:{name}-{:x}-{}:1:1:1", block.0, now.0),
                ..Default::default()
            },
            connections: BTreeMap::new(),
            directory: Directory::default(),
            consumers: FxHashMap::default(),
            queues: FxHashMap::default(),
            routes: Routes::default(),
            awake: VecDeque::new(),
            handovers: Vec::new(),
            messages: 0,
            shared_scratch: FxHashMap::default(),
            admission: Admission::default(),
            recent: Audit::default(),
            forgetting: false,
            transactions: BTreeMap::new(),
            scheduler: Scheduler::default(),
            topology: Topology::default(),
            sessions: Sessions::default(),
            jobs_running: 0,
            totals: Totals { since: now, ..Totals::default() },
        };
        master.adopt_queues();
        master.adopt_topology();
        master.adopt_branches();
        master.adopt_links();
        master.adopt_sessions();
        master
    }

    pub fn into_durable(self) -> Durable {
        self.durable
    }

    pub fn durable(&self) -> &Durable {
        &self.durable
    }

    /// Does nothing unless `level` is above the one in force.
    pub fn raise_level(&mut self, level: FormatLevel) {
        if level > self.level {
            self.level = level;
            self.journal.write(Kind::Level(level.number()));
        }
    }

    pub fn set_time(&mut self, now: Timestamp) {
        self.now = now;
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.durable.checkpoint(self.queues.values().map(|queue| queue.stock.transient.freeze()).collect())
    }

    pub fn handle(&mut self, connection: ConnectionId, request: Request, command: Command) {
        if matches!(command, Command::Send { .. } | Command::Bridge(_)) {
            // Those that have waited go first.
            self.retry_held();
        }
        let answer = self.execute(connection, request, command);
        self.answer(connection, request, answer);
    }

    fn execute(&mut self, from: ConnectionId, request: Request, command: Command) -> Result<Answer, Refusal> {
        if !self.connections.contains_key(&from)
            && !matches!(command, Command::Open(_) | Command::Close { .. })
        {
            return Err(Refusal::IllegalState("the connection is not open".to_owned()));
        }
        let may_wait = matches!(
            command,
            Command::Send { .. } | Command::Commit { .. } | Command::Prepare(_) | Command::Bridge(_)
        );
        if may_wait && self.admission.is_closing(from) {
            return Err(Refusal::IllegalState("the connection is closing".to_owned()));
        }
        self.authorize(from, &command)?;
        if self.defer(from, request, &command) {
            return Ok(Answer::Later);
        }
        let key = |consumer| ConsumerKey(from, consumer);
        let summarized = |summary| Answer::Durably(Reply::Queue(summary));
        let confirms_settlements = matches!(
            command,
            Command::Close { .. }
                | Command::Commit { .. }
                | Command::LimitLane { .. }
                | Command::RemoveConsumer { .. }
        );
        match command {
            Command::Send { lane, transaction, message } => {
                let origin = Origin::Client(transaction.map(|id| TransactionKey::new(from, id)));
                return self.send(from, request, lane, origin, message);
            }
            Command::Open(client) => return self.open(from, client).map(|()| Answer::Now),
            Command::AddProducer { producer, name, destination } => {
                return self.add_producer(from, producer, name, destination).map(|()| Answer::Now);
            }
            Command::Prepare(xid) => return self.prepare(from, xid).map(Answer::Durably),
            Command::Recover => return Ok(Answer::Durably(Reply::InDoubt(self.in_doubt(from)))),
            Command::FindSubscription { name } => {
                return self.find_subscription(from, name).map(Answer::Durably);
            }
            Command::Close { seen } => self.close(from, seen),
            Command::RemoveProducer(producer) => self.remove_producer(from, producer),
            Command::AddConsumer { consumer, subscription } => {
                self.add_consumer(key(consumer), *subscription)?
            }
            Command::Consume { consumer, lane, subscription } => {
                return self.consume_from(key(consumer), lane, *subscription).map(summarized);
            }
            Command::Get { consumer, queue } => return self.get(key(consumer), &queue).map(summarized),
            Command::RetireConsumer(consumer) => self.retire_consumer(key(consumer)),
            Command::LimitLane { lane, prefetch } => self.limit_lane(from, lane, prefetch),
            Command::Topology(command) => return self.change_topology(from, request, *command),
            Command::RemoveConsumer { consumer, seen } => self.remove_consumer(key(consumer), seen),
            Command::SetPrefetch { consumer, prefetch } => self.set_prefetch(key(consumer), prefetch),
            Command::Pull { consumer, wait } => self.pull(key(consumer), wait),
            Command::Settle { consumer, span, outcome }
                if self.gives_up_stale_batch(key(consumer), span, &outcome) =>
            {
                // The reply goes first, or the client would repeat the command after its reconnect.
                self.finish(from, request, Ok(Reply::Done));
                self.force_reconnect(key(consumer));
                return Ok(Answer::Later);
            }
            Command::Settle { consumer, span, outcome } => self.settle(key(consumer), span, outcome),
            Command::Begin(transaction) => self.begin(from, transaction)?,
            Command::End { xid, command } => self.end_work(from, xid, command),
            Command::Doom { transaction, reason } => {
                self.doom(&TransactionKey::new(from, transaction), reason)
            }
            Command::Commit { transaction, one_phase } => {
                self.commit(from, TransactionKey::new(from, transaction), one_phase)?
            }
            Command::Rollback(transaction) => self.rollback(from, transaction)?,
            Command::CreateDestination(destination) => self.create_destination(from, &destination)?,
            Command::DeleteDestination(destination) => self.delete_destination(from, &destination)?,
            Command::Bridge(command) => return self.bridge(from, request, command),
            Command::Session(command) => return self.command_session(from, command),
            Command::Unsubscribe { name } => self.unsubscribe(from, name)?,
        }
        Ok(match request.id {
            None => Answer::Now,
            Some(_) if confirms_settlements => Answer::Settled,
            Some(_) => Answer::DONE,
        })
    }

    /// Ends a command, and with it the unit of records that it wrote.
    fn answer(&mut self, connection: ConnectionId, request: Request, answer: Result<Answer, Refusal>) {
        self.journal.seal();
        let follows_jobs =
            matches!(answer, Ok(Answer::Settled) | Err(Refusal::Full { .. })) && self.is_rerouting();
        let result = match answer {
            Ok(Answer::Later) => return,
            Ok(Answer::Now) => return self.finish(connection, request, Ok(Reply::Done)),
            Ok(Answer::Durably(reply)) => Ok(reply),
            Ok(Answer::Settled) => Ok(Reply::Done),
            Err(refusal) => Err(refusal),
        };
        if let Err(Refusal::Denied(reason)) = &result {
            self.log_denial(connection, reason);
        }
        let waiter = Waiter::Finish(connection, request, result);
        match request.id {
            Some(_) if follows_jobs => self.start_job(Job::barrier(waiter)),
            Some(_) => self.urgently(waiter),
            None => self.eventually(waiter),
        }
    }

    fn finish(&mut self, connection: ConnectionId, request: Request, result: Result<Reply, Refusal>) {
        let reply =
            (request.id.is_some() || result.is_err()).then_some(Event::Reply { request: request.id, result });
        self.effects.push(Effect::Finished { connection, weight: request.weight, reply });
    }

    /// Runs the waiter once everything written so far is committed, which may be at once.
    fn eventually(&mut self, waiter: Waiter) {
        if let Some(waiter) = self.journal.wait(waiter) {
            self.resume(waiter);
        }
    }

    /// The same, for something that a client is waiting for.
    fn urgently(&mut self, waiter: Waiter) {
        self.journal.hurry();
        self.eventually(waiter);
    }

    pub fn apply(&mut self, records: Bytes) -> Result<(), FormatError> {
        self.durable.apply_batch(records)?;
        self.journal.commit();
        while let Some(waiter) = self.journal.next_due() {
            self.resume(waiter);
        }
        if let Some(count) =
            self.durable.audit().excess(self.settings.limits.audit_ranges).filter(|_| !self.forgetting)
        {
            self.forgetting = true;
            self.journal.write(Kind::ForgetProducers(count));
            self.journal.seal();
            self.eventually(Waiter::Forgotten);
        }
        Ok(())
    }

    fn resume(&mut self, waiter: Waiter) {
        match waiter {
            Waiter::Finish(connection, request, result) => self.finish(connection, request, result),
            Waiter::Arrived(queue) => self.arrived(queue),
            Waiter::Removed(queue, position) => self.with_queue(queue, |queue| queue.stock.forget(position)),
            Waiter::FailuresLogged(queue, position, failures) => {
                self.with_queue(queue, |queue| queue.stock.failures_logged(position, failures));
            }
            Waiter::FlagLogged(queue, position) => {
                self.with_queue(queue, |queue| queue.stock.flag_logged(position))
            }
            Waiter::Marked(queue) => self.wake(queue),
            Waiter::MarksLowered(queue) => self.marks_lowered(queue),
            Waiter::ConsumerAdded(consumer) => self.activate(consumer),
            Waiter::Cancelled(key) => self.effects.push(Effect::Tell(key.0, Event::Cancelled(key.1))),
            Waiter::SchedulerIdle => {
                self.scheduler.busy = false;
                self.admission.message_left(false);
            }
            Waiter::SchedulerCommanded => {
                self.scheduler.commands -= 1;
                self.admission.message_left(false);
            }
            Waiter::Tied(link, number) => self.tied(link, number),
            Waiter::Untied(link, number) => self.untied(link, number),
            Waiter::Administered(order, outcome) => self.administered(order, outcome),
            Waiter::Released(to, number) => {
                self.effects.push(Effect::Tell(to, Event::Session(SessionEvent::Release(number))))
            }
            Waiter::Completed(session, number) => self.free_number(session, number),
            Waiter::Forgotten => self.forgetting = false,
        }
    }

    fn with_queue(&mut self, id: QueueId, change: impl FnOnce(&mut Queue)) {
        if let Some(queue) = self.queues.get_mut(&id) {
            change(queue);
        }
    }

    pub fn advance(&mut self) {
        self.retry_held();
        self.dispatch_awake();
        self.fire_timers();
        self.cancel_schedules();
        self.run_scheduler();
        self.run_purges();
        self.reserve_numbers();
    }

    pub fn flush(&mut self) -> bool {
        self.lower_marks();
        self.journal.hurry();
        self.journal.is_settled()
    }

    pub fn poll_proposal(&mut self) -> Option<Proposal> {
        let proposal = self.journal.poll(self.now)?;
        self.admission.log_has_room();
        Some(proposal)
    }

    pub fn take_effects(&mut self, effects: &mut Vec<Effect>) {
        effects.append(&mut self.effects);
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        if !self.awake.is_empty()
            || self.admission.has_retries()
            || self.can_purge()
            || self.can_cancel_schedules()
        {
            return Some(self.now);
        }
        [self.timers.next(), self.journal.deadline(), self.next_schedule()].into_iter().flatten().min()
    }

    /// The first of `count` consecutive numbers that nothing has had before.
    fn allocate(&mut self, count: u64) -> Sequence {
        let first = self.next_sequence;
        self.next_sequence.0 += count;
        first
    }

    /// Takes the next block of numbers long before this one runs out.
    fn reserve_numbers(&mut self) {
        if self.next_sequence.0 + Sequence::HALF_BLOCK > self.reserved.0 {
            self.journal.write(Kind::Reserve(self.reserved.0));
            self.reserved = self.reserved.next_block();
        }
    }

    /// An id for a message that the broker makes. They are dense, as clients' duplicate checks need.
    fn new_message_id(&mut self) -> MessageId {
        self.own_id.sequence += 1;
        self.own_id.clone()
    }
}
