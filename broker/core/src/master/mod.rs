//! The master's live state, and the messaging rules that work on it.
//!
//! Live state lasts one epoch. It includes what is *pending*: decided and written to the journal, but not yet
//! committed. So the master decides against everything it has decided before, and whatever must wait for durability is
//! a [`Waiter`].
//!
//! [`Master`] only routes inputs. Each module uses only those above it in this list:
//!
//! | Module | Holds |
//! | --- | --- |
//! | [`epoch`] | The journal, timers and effects, and the [`Unit`](epoch::Unit) through which all are written |
//! | [`parts`] | Connections, queues, consumers, exchanges, sessions, links: each a type with private state |
//! | [`rules`] | What spans several parts: routing, admission, settlement, dispatch |
//! | [`scheduler`], [`purges`], [`transactions`] | Work that takes more than one step |
//! | [`staging`], [`send`], [`waitlist`], [`lanes`], [`clients`] | A connection's commands, in their order |
//! | [`commands`], [`operator`], [`survey`] | The ways in for clients and for operators |

mod clients;
mod commands;
mod epoch;
mod key;
mod lanes;
mod operator;
mod parts;
mod purges;
mod rules;
mod scheduler;
mod send;
mod staging;
mod survey;
mod transactions;
mod waitlist;

use std::sync::Arc;

use bytes::Bytes;

pub use operator::Index;
pub use survey::{QueueKey, Survey};

use crate::admin::{Order, OrderId};
use crate::command::{Command, ConnectionId, Reply, Request, Seen};
use crate::durable::{Checkpoint, Durable};
use crate::job::{Job, Work};
use crate::message::FormatError;
use crate::settings::Settings;
use crate::{Effect, FormatLevel, Proposal, Timestamp};
use clients::Clients;
use commands::Call;
use epoch::{Epoch, SLICE, Timer, Waiter};
use operator::Operator;
use parts::Parts;
use purges::Purges;
use rules::network::outbound;
use rules::{dead_letters, declarations, destinations, dispatch, sessions, settlement, temporaries, wills};
use scheduler::Scheduler;

pub(crate) struct Master {
    epoch: Epoch,
    parts: Parts,
    clients: Clients,
    scheduler: Scheduler,
    purges: Purges,
    operator: Operator,
}

impl Master {
    /// A broker that has never had a master starts at `founding_level`.
    pub fn new(
        durable: Durable,
        settings: Arc<Settings>,
        broker_id: &str,
        founding_level: FormatLevel,
        now: Timestamp,
    ) -> Self {
        let is_new = durable.is_new();
        let mut epoch = Epoch::new(durable, settings, now);
        let mut unit = epoch.unit();
        let mut parts = Parts::adopt(&mut unit, broker_id);
        sessions::adopt(&mut unit, &mut parts);
        if is_new {
            unit.raise_level(founding_level);
        }
        drop(unit);
        if is_new {
            epoch.hurry();
        }
        Self {
            clients: Clients::adopt(&epoch, &mut parts),
            scheduler: Scheduler::default(),
            purges: Purges::default(),
            operator: Operator::adopt(&epoch),
            epoch,
            parts,
        }
    }

    pub fn into_durable(self) -> Durable {
        self.epoch.into_durable()
    }

    pub fn durable(&self) -> &Durable {
        self.epoch.durable()
    }

    pub fn checkpoint(&mut self) -> Checkpoint {
        self.parts.room.checkpoint_taken();
        self.durable().checkpoint(self.parts.queues.freeze_transient())
    }

    pub fn survey(&self) -> Survey<'_> {
        Survey { epoch: &self.epoch, parts: &self.parts, clients: &self.clients }
    }

    pub fn index(&self) -> Index<'_> {
        Index { epoch: &self.epoch, parts: &self.parts, transactions: &self.clients.transactions }
    }

    pub fn set_time(&mut self, now: Timestamp) {
        self.epoch.set_time(now);
    }

    pub fn set_pressure(&mut self, log_full: bool, scratch_full: bool) {
        self.parts.room.set_pressure(log_full, scratch_full);
        if !log_full {
            self.parts.postponed.forget_outlets();
        }
    }

    /// New settings apply to the queues, consumers and connections that exist already.
    pub fn reconfigure(&mut self, settings: Arc<Settings>) {
        let old = self.epoch.replace_settings(settings);
        let (unit, parts) = (&mut self.epoch.unit(), &mut self.parts);
        parts.queues.reconfigure(unit, &old);
        if old.policies != unit.settings().policies {
            parts.topics.review_idle_timeouts(unit, &old);
            parts.consumers.apply_policies_to_all(unit, &mut parts.queues);
        }
        self.clients.review_rights(unit, parts);
        parts.room.reconsider();
        self.scheduler.reconsider();
    }

    pub fn handle(&mut self, from: ConnectionId, request: Request, command: Command) {
        let Self { epoch, parts, clients, scheduler, purges, .. } = self;
        if commands::may_be_held(&command) {
            // Those that have waited go first.
            clients.retry_held(epoch, parts, scheduler);
        }
        let mut unit = epoch.unit();
        let answer =
            Call { from, request, unit: &mut unit, parts, clients, scheduler, purges }.execute(command);
        parts.answer(&mut unit, from, request, answer);
        drop(unit);
        self.resume_waiters();
    }

    pub fn disconnect(&mut self, id: ConnectionId) {
        self.clients.lose(&mut self.epoch.unit(), &mut self.parts, id, Seen::Unknown);
    }

    pub fn interrupt(&mut self, id: ConnectionId) {
        self.clients.interrupt(&mut self.epoch.unit(), &mut self.parts, id);
    }

    pub fn administer(&mut self, id: OrderId, order: Order) {
        self.operator.obey(&mut self.epoch.unit(), &mut self.parts, &mut self.clients, id, order);
    }

    pub fn finish_job(&mut self, job: Job) {
        let Self { epoch, parts, scheduler, .. } = self;
        let work = epoch.unit().finish_job(job);
        match work {
            Work::Scan(scan) => parts.consumers.scanned(&mut parts.queues, scan),
            Work::Farewell(farewell) => dead_letters::finish_farewell(&mut epoch.unit(), parts, *farewell),
            Work::Reroute(rerouting) => dead_letters::finish_rerouting(&mut epoch.unit(), parts, *rerouting),
            Work::Reply(to, request, result) => epoch.unit().urgently(Waiter::finish(to, request, result)),
            Work::Schedules { keys, heads } => scheduler.read(epoch, parts, &keys, heads),
        }
    }

    pub fn apply(&mut self, records: Bytes) -> Result<(), FormatError> {
        self.epoch.apply(records)?;
        self.resume_waiters();
        self.parts.duplicates.trim(&mut self.epoch.unit());
        Ok(())
    }

    pub fn advance(&mut self) {
        self.clients.retry_held(&mut self.epoch, &mut self.parts, &mut self.scheduler);
        self.resume_waiters();
        if settlement::can_go_on(&self.epoch, &self.parts) {
            settlement::go_on(&mut self.epoch, &mut self.parts);
        }
        dispatch::run(&mut self.epoch, &mut self.parts);
        for _ in 0..SLICE {
            let Some(timer) = self.epoch.next_timer() else { break };
            self.fire(timer);
        }
        self.operator.cancel_schedules(&mut self.epoch.unit(), &mut self.scheduler);
        self.scheduler.run(&mut self.epoch.unit(), &self.parts);
        self.purges.run(&mut self.epoch, &mut self.parts);
        self.epoch.reserve_numbers();
        self.resume_waiters();
    }

    pub fn flush(&mut self) -> bool {
        while !self.parts.settlements.is_empty() {
            settlement::go_on(&mut self.epoch, &mut self.parts);
        }
        self.parts.queues.lower_marks(&mut self.epoch);
        self.resume_waiters();
        self.epoch.hurry();
        !self.epoch.has_pending_records()
    }

    pub fn poll_proposal(&mut self) -> Option<Proposal> {
        let proposal = self.epoch.poll_proposal()?;
        self.parts.room.log_freed();
        Some(proposal)
    }

    pub fn take_effects(&mut self, effects: &mut Vec<Effect>) {
        self.epoch.take_effects(effects);
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let Self { epoch, parts, clients, scheduler, purges, operator } = self;
        let has_work = parts.queues.has_work()
            || settlement::can_go_on(epoch, parts)
            || clients.lanes().can_retry(&parts.room)
            || purges.can_run(epoch)
            || operator.can_cancel_schedules(scheduler);
        if has_work {
            return Some(epoch.now());
        }
        epoch.next_deadline().into_iter().chain(scheduler.next_round(epoch, parts)).min()
    }

    fn resume_waiters(&mut self) {
        while let Some(waiter) = self.epoch.next_waiter() {
            self.resume(waiter);
        }
    }

    fn resume(&mut self, waiter: Waiter) {
        let (unit, parts) = (&mut self.epoch.unit(), &mut self.parts);
        match waiter {
            Waiter::Finish(connection, request, result) => {
                unit.finish(connection, request, result.map_or(Ok(Reply::Done), |result| *result))
            }
            Waiter::Tell(connection, event) => unit.tell(connection, *event),
            Waiter::Arrived(queue) => parts.queues.arrived(unit, queue),
            Waiter::Removed(queue, position) => parts.queues.removed(queue, position),
            Waiter::FailuresLogged(queue, position, failures) => {
                parts.queues.failures_logged(queue, position, failures)
            }
            Waiter::FlagLogged(queue, position) => parts.queues.flag_logged(queue, position),
            Waiter::Marked(queue) => parts.queues.wake(queue),
            Waiter::MarksLowered(queue) => parts.queues.marks_lowered(queue),
            Waiter::ConsumerAdded(consumer) => parts.consumers.activate(unit, &mut parts.queues, consumer),
            Waiter::RoundCommitted => {
                self.scheduler.round_committed();
                parts.room.index_freed();
            }
            Waiter::SchedulerCommanded => {
                self.scheduler.command_committed();
                parts.room.index_freed();
            }
            Waiter::Scheduled(key) => self.scheduler.scheduled(key),
            Waiter::ProducersForgotten => parts.duplicates.trimmed(),
            Waiter::TransferLogged(link, number) => {
                parts.network.transfers.logged(link, number);
                outbound::send(unit, parts, link);
            }
            Waiter::TransferEnded(link, number) => parts.network.transfers.ended(link, number),
            Waiter::PacketCompleted(session, number) => sessions::free_number(parts, session, number),
            Waiter::Administered(order, outcome) => operator::answer(unit, order, *outcome),
        }
    }

    fn fire(&mut self, timer: Timer) {
        let Self { epoch, parts, .. } = self;
        match timer {
            Timer::Expire(queue) => dead_letters::expire_due(epoch, parts, queue),
            Timer::Redeliver(queue, position) => {
                parts.consumers.make_ready(epoch, &mut parts.queues, queue, position)
            }
            Timer::Nudge(consumer, pause) => {
                parts.consumers.nudge(&mut epoch.unit(), &mut parts.queues, consumer, pause)
            }
            Timer::EndPull(consumer) => {
                parts.consumers.end_pull(&mut epoch.unit(), &mut parts.queues, consumer)
            }
            Timer::ReviewStranded(queue) => {
                if parts.network.stranding.review(queue) {
                    parts.consumers.restart_proxies(&mut parts.queues, queue);
                }
            }
            Timer::RetryHeld => parts.room.reconsider(),
            Timer::RetryPostponed => dead_letters::retry_postponed(epoch, parts),
            Timer::ReviewLease(queue) => declarations::review_lease(&mut epoch.unit(), parts, queue),
            Timer::RemoveIdleQueue(queue) => {
                destinations::remove_queue_if_idle(&mut epoch.unit(), parts, queue)
            }
            Timer::RemoveIdleTopic(topic) => {
                destinations::remove_topic_if_idle(&mut epoch.unit(), parts, topic)
            }
            Timer::RemoveOrphan(temporary) => temporaries::remove(&mut epoch.unit(), parts, &temporary),
            Timer::EndSession(session) => destinations::delete_queue(&mut epoch.unit(), parts, session),
            Timer::EndShare(share) => destinations::end_share_if_empty(&mut epoch.unit(), parts, share),
            Timer::EndRetained(topic) => parts.retained.set(&mut epoch.unit(), topic, None),
            Timer::Will(client_id) => wills::publish(&mut epoch.unit(), parts, &client_id),
        }
    }
}
