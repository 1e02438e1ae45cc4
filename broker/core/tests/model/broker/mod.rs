//! The reference model: a broker made of plain vectors, with no batches, caches, counts or wake-ups.
//!
//! It takes the items of a trace one by one. An input changes it, and an output must be one that it could give now.
//! Between items it may make any of its [`Move`]s. When the core has come to rest, it must have nothing left to do.

mod branches;
mod connections;
mod dispatch;
mod failover;
mod foresight;
mod lanes;
mod queues;
mod recount;
mod sending;
mod settling;
mod transactions;

use ferrymq_core::command::{Command, ConnectionId, RequestId, Seen, TransactionId};
use ferrymq_core::topology::{BindingTarget, TopologyCommand};

use crate::program::Policy;
use crate::situations::Reached;
use crate::trace::{Answer, Input, Item, Message, Name};
use branches::Fate;
use connections::{Connection, Consumer};
use lanes::Waiting;
use queues::{Queue, State};
use sending::Stamp;
use transactions::Transaction;

/// Why an output is not allowed.
type Verdict = Result<(), String>;

#[derive(Clone, Default, Hash)]
pub struct Broker {
    policy: Policy,
    /// In ticks.
    now: u64,
    /// The place in the trace, which orders deliveries and names transactions.
    clock: u64,
    /// How often the core has come to rest.
    rests: u64,
    log_full: bool,
    scratch_full: bool,

    queues: Vec<Queue>,
    /// Each with the tick at which it is due.
    schedules: Vec<(u64, Message)>,
    /// Each with whether it outlasts this master.
    audit: Vec<(Stamp, bool)>,
    transactions: Vec<Transaction>,
    fates: Vec<(TransactionId, Fate)>,

    connections: Vec<Connection>,
    consumers: Vec<Consumer>,
    /// In the order they came.
    waiting: Vec<Waiting>,
    /// Refused messages on their way to a dead-letter exchange.
    refused: Vec<Message>,
    owed: Vec<Owed>,

    duplicates_dropped: u64,
    tally: crate::census::Tally,
    /// What the next master will find, once the log has been cut.
    survivor: Option<Box<Broker>>,
    reached: Reached,
}

/// Whom to answer.
#[derive(Clone, Copy, Hash)]
struct Asker {
    connection: ConnectionId,
    request: Option<RequestId>,
}

/// An answer that has been decided, and that the core has not given yet.
#[derive(Clone, Hash)]
struct Owed {
    to: Asker,
    /// More than one where the rules leave it open.
    allowed: Vec<Answer>,
    /// It would confirm something that the log has lost.
    is_lost: bool,
}

/// What a broker does of its own accord. The numbers are indexes: of a queue and a copy, or in the list concerned.
#[derive(Clone, Copy, Debug)]
pub enum Move {
    Run(usize),
    /// A large message starts going to the log.
    Stage(usize),
    /// It gives up its pieces, because the disk is full.
    SetBack(usize),
    Fire(usize),
    Expire(usize, usize),
    /// Its queue is over a limit.
    Drop(usize, usize),
    EndRest(usize, usize),
    /// To its queue's dead-letter exchange.
    Forward(usize, usize),
    ForwardRefused(usize),
}

impl Broker {
    pub fn new(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }

    pub fn reached(&self) -> Reached {
        self.reached
    }

    pub fn moves(&self) -> Vec<Move> {
        let mut moves = self.lane_moves();
        for (q, queue) in self.queues.iter().enumerate() {
            for (c, copy) in queue.copies.iter().enumerate() {
                match copy.state {
                    State::Ready if self.has_expired(copy) => moves.push(Move::Expire(q, c)),
                    State::Resting { until } if until <= self.now => moves.push(Move::EndRest(q, c)),
                    State::Dying { .. } => moves.push(Move::Forward(q, c)),
                    _ => {}
                }
            }
            moves.extend(self.victims(queue).into_iter().map(|c| Move::Drop(q, c)));
        }
        moves.extend((0..self.schedules.len()).filter(|&at| self.may_fire(at)).map(Move::Fire));
        moves.extend((0..self.refused.len()).map(Move::ForwardRefused));
        moves
    }

    /// Whether the core may come to rest without this move.
    fn may_wait(&self, step: Move) -> bool {
        match step {
            Move::Run(at) | Move::Stage(at) => self.need_not_run(at),
            // A new master need not drop what its predecessor's consumers held until more comes.
            Move::Drop(q, _) => self.queues[q].tally.enqueued == 0,
            _ => false,
        }
    }

    pub fn make(&mut self, step: Move) {
        match step {
            Move::Run(at) => self.run(at),
            Move::Stage(at) => self.set_staged(at, true),
            Move::SetBack(at) => self.set_staged(at, false),
            Move::Fire(at) => self.fire(at),
            Move::Expire(q, c) => self.expire(q, c),
            Move::Drop(q, c) => self.drop_copy(q, c),
            Move::EndRest(q, c) => self.queues[q].copies[c].state = State::Ready,
            Move::Forward(q, c) => self.forward(q, c),
            Move::ForwardRefused(at) => self.forward_refused(at),
        }
    }

    pub fn observe(&mut self, clock: u64, item: &Item) -> Verdict {
        self.clock = clock;
        match *item {
            Item::Asked(connection, request, ref input) => self.take(Asker { connection, request }, input),
            Item::Lost { connection, by_broker } => {
                self.lose(connection, if by_broker { Seen::Interrupted } else { Seen::Unknown });
            }
            Item::Abandoned(connection) => self.owed.retain(|owed| owed.to.connection != connection),
            Item::Tick => self.now += 1,
            Item::Disk { log_full, scratch_full } => {
                (self.log_full, self.scratch_full) = (log_full, scratch_full)
            }
            Item::Failover { orderly } => self.fail_over(orderly),
            Item::Answered(request, answer) => self.check_answer(request, answer)?,
            Item::Delivered(ref delivered) => self.deliver(delivered)?,
            Item::Nothing(consumer) => self.end_pull(consumer)?,
            Item::Rested(ref census) => {
                self.check_rest()?;
                census.check(&self.recount(census))?;
            }
        }
        Ok(())
    }

    fn take(&mut self, from: Asker, input: &Input) {
        let command = match input {
            Input::Send { lane, transaction, message } => {
                return self.send(from, *lane, transaction, *message);
            }
            Input::Declare(name, arguments) => return self.declare(from, name, *arguments),
            Input::Other(command) => command,
        };
        let connection = from.connection;
        match command {
            Command::Begin(id) => return self.begin(from, id),
            Command::End { xid, command } => {
                return self.end_work(from, &TransactionId::Xa(xid.clone()), *command);
            }
            Command::Prepare(xid) => return self.ask_to_end(from, &TransactionId::Xa(xid.clone()), None),
            Command::Commit { transaction, one_phase } => {
                return self.ask_to_end(from, transaction, Some(*one_phase));
            }
            Command::Rollback(id) => return self.rollback(from, id),
            Command::Close { seen } => return self.ask_to_close(from, *seen),
            Command::AddConsumer { consumer, subscription } => {
                return self.add_consumer(from, *consumer, subscription, None);
            }
            Command::Consume { consumer, lane, subscription } => {
                return self.add_consumer(from, *consumer, subscription, Some(lane.0));
            }
            Command::Unsubscribe { .. } => return self.unsubscribe(from),
            Command::RemoveConsumer { consumer, seen } => {
                self.remove_consumer(*consumer, *seen);
                return self.confirm(from, Answer::Done);
            }
            Command::Open(client) => self.open(connection, client),
            Command::RetireConsumer(consumer) => self.retire(*consumer),
            Command::SetPrefetch { consumer, prefetch } => {
                self.change(*consumer, |it| it.prefetch = *prefetch)
            }
            Command::Pull { consumer, wait } => self.pull(*consumer, *wait),
            Command::LimitLane { lane, prefetch } => self.limit_lane(connection, lane.0, *prefetch),
            Command::Settle { consumer, span, outcome } => self.settle(connection, *consumer, *span, outcome),
            Command::Doom { transaction, .. } => {
                if let Some(serial) = self.open_named(connection, transaction) {
                    self.doom(serial);
                }
            }
            Command::CreateDestination(queue) => {
                self.queue_named(&queue.name);
                return self.confirm(from, Answer::Done);
            }
            Command::Topology(command) => match &**command {
                TopologyCommand::Bind(binding) => {
                    let BindingTarget::Queue(name) = &binding.target else { unreachable!() };
                    let q = self.queue_named(name);
                    self.queues[q].is_bound = true;
                }
                other => unreachable!("no program has {other:?}"),
            },
            other => unreachable!("no program has {other:?}"),
        }
        self.answer(from, Answer::Done);
    }

    fn answer(&mut self, to: Asker, answer: Answer) {
        self.owe(to, vec![answer], false);
    }

    /// An answer which promises that all that has been decided so far is durable.
    fn confirm(&mut self, to: Asker, answer: Answer) {
        self.owe(to, vec![answer], self.is_log_cut());
    }

    fn owe(&mut self, to: Asker, allowed: Vec<Answer>, is_lost: bool) {
        if let Some(request) = to.request {
            let at =
                self.owed.partition_point(|owed| owed.to.request.is_some_and(|other| other.0 < request.0));
            self.owed.insert(at, Owed { to, allowed, is_lost });
        }
    }

    fn check_answer(&mut self, request: RequestId, answer: Answer) -> Verdict {
        let at = self.owed.iter().position(|owed| owed.to.request == Some(request));
        let owed = self.owed.remove(at.ok_or("the request must still be waiting")?);
        ensure(owed.allowed.contains(&answer), || format!("the answer must be {:?}", owed.allowed))?;
        ensure(!owed.is_lost, || "it confirms what the next master does not have".into())
    }

    /// Nothing that could happen may be left waiting.
    fn check_rest(&mut self) -> Verdict {
        if let Some(owed) = self.owed.first() {
            return Err(format!("{:?} must have been answered {:?}", owed.to.request, owed.allowed));
        }
        if let Some(step) = self.moves().into_iter().find(|&step| !self.may_wait(step)) {
            return Err(format!("{step:?} is left undone"));
        }
        self.check_nothing_deliverable()?;
        self.note_what_waits();
        self.rests += 1;
        for copy in self.queues.iter_mut().flat_map(|queue| &mut queue.copies) {
            copy.is_fresh = false;
        }
        for consumer in &mut self.consumers {
            consumer.is_fresh = false;
        }
        Ok(())
    }

    fn find(&self, name: &Name) -> Option<usize> {
        self.queues.iter().position(|queue| queue.name == *name)
    }
}

fn ensure(condition: bool, why: impl FnOnce() -> String) -> Verdict {
    if condition { Ok(()) } else { Err(why()) }
}
