//! Plays a program as its clients would. They know only what the core has told them, and nothing of the model.

use ferrymq_core::command::*;
use ferrymq_core::topology::{Binding, BindingTarget, TopologyCommand};
use ferrymq_core::{Destination, Sequence};

use crate::program::*;
use crate::stage::Stage;
use crate::trace::{Input, Item, Message};
use crate::wire;

/// The one client that starts afresh after a lost connection. The others reconnect and replay.
const FORGETFUL: usize = 2;
/// Clients send no more while so many sends are unanswered. The timings to be judged multiply with each.
const UNANSWERED_MAX: usize = 8;
/// For the same reason, they schedule only so many messages in a tick.
const SCHEDULES_MAX: usize = 3;

struct Clients {
    stage: Stage,
    apps: [App; 3],
    consumers: Vec<Consumer>,
    branches: [Option<Branch>; 2],
    /// Every delivery that there has been.
    history: Vec<Sequence>,
    /// Requests that end a branch, which is replayed until one is answered.
    endings: Vec<(RequestId, TransactionId)>,
    /// Since the last tick.
    schedules: usize,
    /// Since the core last came to rest.
    has_ticked: bool,
}

#[derive(Default)]
struct App {
    /// Its own name for its connection, if it has had one.
    name: Option<u64>,
    connection: Option<ConnectionId>,
    closing: Option<RequestId>,
    unanswered_sends: Vec<RequestId>,
    /// What it has begun on this connection, and not ended.
    begun: Vec<TransactionId>,
    /// What it would ask again after a reconnect: sends until they are answered, and branches until they have ended.
    replays: Vec<(Until, Input)>,
}

#[derive(Clone, PartialEq)]
enum Until {
    Answered(RequestId),
    Ended(TransactionId),
}

struct Consumer {
    id: ConsumerId,
    client: usize,
    wish: Wish,
    /// What it believes that it holds, each with the transaction that has acknowledged it.
    held: Vec<(Sequence, Option<TransactionId>)>,
    /// The spans that it has acknowledged in transactions.
    claims: Vec<Span>,
}

struct Branch {
    xid: Xid,
    prepared: bool,
}

pub fn play(program: &Program) -> Vec<Item> {
    let mut clients = Clients {
        stage: Stage::new(program.policy),
        apps: Default::default(),
        consumers: Vec::new(),
        branches: Default::default(),
        history: Vec::new(),
        endings: Vec::new(),
        schedules: 0,
        has_ticked: false,
    };
    clients.set_up();
    for &(op, pace) in &program.steps {
        clients.perform(op);
        clients.listen(pace);
    }
    clients.listen(Pace::Rest);
    clients.stage.into_trace()
}

impl Clients {
    fn set_up(&mut self) {
        for name in BOUND.into_iter().chain([DEAD]) {
            self.command(FORGETFUL, Command::CreateDestination(Destination::queue(name)));
        }
        for name in BOUND {
            let (source, target) = (wire::FANOUT.into(), BindingTarget::Queue(name.into()));
            let binding = Binding { source, target, key: String::new(), arguments: Default::default() };
            self.command(FORGETFUL, Command::Topology(Box::new(TopologyCommand::Bind(binding))));
        }
        self.listen(Pace::Rest);
    }

    fn listen(&mut self, pace: Pace) {
        self.has_ticked &= pace != Pace::Rest;
        for item in self.stage.run(pace) {
            match item {
                Item::Delivered(got) => {
                    self.history.push(got.sequence);
                    if let Some(consumer) = self.consumers.iter_mut().find(|it| it.id == got.consumer) {
                        consumer.held.push((got.sequence, None));
                    }
                }
                Item::Answered(request, _) => {
                    let ended = self.endings.iter().find(|(id, _)| id == request);
                    let ended = ended.map(|(_, branch)| Until::Ended(branch.clone()));
                    for app in &mut self.apps {
                        let is_over = |until: &Until| {
                            *until == Until::Answered(*request) || Some(until) == ended.as_ref()
                        };
                        app.replays.retain(|(until, _)| !is_over(until));
                        app.unanswered_sends.retain(|send| send != request);
                        if app.closing == Some(*request) {
                            *app = App::default();
                        }
                    }
                }
                _ => {}
            }
        }
    }

    /// `None` if the step is skipped.
    fn perform(&mut self, op: Op) -> Option<()> {
        match op {
            Op::Send { client, lane, within, count, draft } => {
                for _ in 0..count {
                    self.send(client, lane, within, draft)?;
                }
            }
            Op::Consume { client, wish } => self.consume(client, wish)?,
            Op::Remove { consumer, seen } => {
                let index = consumer.checked_rem(self.consumers.len())?;
                let consumer = self.consumers.remove(index);
                let seen = report(seen, Some(&consumer));
                self.command(consumer.client, Command::RemoveConsumer { consumer: consumer.id, seen });
            }
            Op::Resize { consumer, prefetch } => {
                let &Consumer { id, client, wish, .. } = nth(&self.consumers, consumer)?;
                match wish.from {
                    Source::Lane(..) => self.command(client, Command::RetireConsumer(id)),
                    _ if wish.prefetch == 0 => None,
                    _ => self.command(client, Command::SetPrefetch { consumer: id, prefetch }),
                };
            }
            Op::Pull { consumer, wait } => {
                let pulling: Vec<_> = self.consumers.iter().filter(|it| it.wish.prefetch == 0).collect();
                let &&Consumer { id, client, .. } = nth(&pulling, consumer)?;
                self.command(client, Command::Pull { consumer: id, wait: wait.map(wire::until_tick) });
            }
            Op::LimitLane { client, lane, limit } => {
                self.command(client, Command::LimitLane { lane: LaneId(lane), prefetch: limit });
            }
            Op::Settle { consumer, pick, how } => self.settle(consumer, pick, how)?,
            Op::End { client, tx, ending } => self.end(client, tx, ending)?,
            Op::Declare { queue, arguments } => {
                self.ask(0, Input::Declare(queue, arguments));
            }
            Op::Unsubscribe { client } => {
                self.command(client, Command::Unsubscribe { name: "durable".into() });
            }
            Op::Close { client, seen } => {
                let seen = report(seen, self.consumers.iter().find(|it| it.client == client));
                self.apps[client].closing = Some(self.command(client, Command::Close { seen })?);
                self.consumers.retain(|it| it.client != client);
            }
            Op::Lose { client, loss } => self.lose(client, loss)?,
            Op::Tick => self.tick(),
            Op::Disk { log_full, scratch_full } => self.stage.set_disk(log_full, scratch_full),
            Op::Failover { orderly } => {
                self.stage.fail_over(orderly);
                for client in 0..self.apps.len() {
                    self.forget_connection(client, self.reconnects(client));
                }
            }
        }
        Some(())
    }

    /// The core comes to rest between two ticks, so that only one tick's expiries and schedules are due at a time.
    fn tick(&mut self) {
        if self.has_ticked {
            self.listen(Pace::Rest);
        }
        self.stage.tick();
        self.has_ticked = true;
        self.schedules = 0;
    }

    fn reconnects(&self, client: usize) -> bool {
        client != FORGETFUL && self.apps[client].closing.is_none()
    }

    fn lose(&mut self, client: usize, loss: Loss) -> Option<()> {
        let connection = self.apps[client].connection?;
        let returns = loss != Loss::Crash && self.reconnects(client);
        self.forget_connection(client, returns);
        if returns && loss == Loss::Unnoticed {
            self.stage.abandon(connection);
            self.connection(client);
        } else {
            self.stage.lose(connection, loss == Loss::Interrupted);
        }
        Some(())
    }

    fn forget_connection(&mut self, client: usize, returns: bool) {
        self.consumers.retain(|it| it.client != client);
        let App { name, replays, .. } = std::mem::take(&mut self.apps[client]);
        if returns {
            self.apps[client] = App { name, replays, ..App::default() };
        }
    }

    /// Connects and replays if need be. `None` while the client is closing.
    fn connection(&mut self, client: usize) -> Option<ConnectionId> {
        if let Some(connection) = self.apps[client].connection {
            return self.apps[client].closing.is_none().then_some(connection);
        }
        let connection = ConnectionId(self.stage.next_id());
        let app = &mut self.apps[client];
        app.connection = Some(connection);
        let open = Client {
            resumed: app.name.is_some(),
            id: app.name.get_or_insert(connection.0).to_string(),
            client_id: Some(format!("client {client}")),
            reconnects: client != FORGETFUL,
            login: Login::Trusted,
            ..Client::default()
        };
        self.stage.ask(connection, Input::Other(Command::Open(open)));
        for (_, mut input) in std::mem::take(&mut self.apps[client].replays) {
            // A gateway gives a message for an exchange its times anew.
            if let Input::Send { message, .. } = &mut input
                && message.draft.to.is_exchange()
            {
                message.made = self.stage.now();
            }
            self.ask(client, input);
        }
        Some(connection)
    }

    fn command(&mut self, client: usize, command: Command) -> Option<RequestId> {
        self.ask(client, Input::Other(command))
    }

    fn ask(&mut self, client: usize, input: Input) -> Option<RequestId> {
        let connection = self.connection(client)?;
        let request = self.stage.ask(connection, input.clone());
        let app = &mut self.apps[client];
        app.unanswered_sends.extend(matches!(input, Input::Send { .. }).then_some(request));
        let transaction = match &input {
            Input::Send { transaction: None, .. } | Input::Other(Command::CreateDestination(_)) => {
                app.replays.push((Until::Answered(request), input));
                return Some(request);
            }
            Input::Send { transaction: Some(id), .. } => id.clone(),
            Input::Other(Command::Begin(id)) => {
                // Like the Java client, it replays only its latest `Begin` and what came after.
                app.replays.retain(|(until, _)| *until != Until::Ended(id.clone()));
                app.begun.push(id.clone());
                id.clone()
            }
            Input::Other(Command::End { xid, .. }) => {
                let id = TransactionId::Xa(xid.clone());
                app.begun.retain(|begun| *begun != id);
                id
            }
            Input::Other(Command::Prepare(xid)) => TransactionId::Xa(xid.clone()),
            Input::Other(Command::Commit { transaction: id, .. } | Command::Rollback(id)) => {
                app.begun.retain(|begun| begun != id);
                self.endings.push((request, id.clone()));
                id.clone()
            }
            _ => return Some(request),
        };
        if let TransactionId::Xa(_) = transaction {
            app.replays.push((Until::Ended(transaction), input));
        }
        Some(request)
    }

    /// Begins or joins the transaction if need be. `None` if it takes no more work.
    fn enter(&mut self, client: usize, tx: Tx) -> Option<TransactionId> {
        self.connection(client)?;
        let id = match tx {
            Tx::Local(number) => TransactionId::Local(number),
            Tx::Xa(slot) => {
                let global = self.stage.next_id().to_string().into();
                let xid = Xid { format: 1, global, branch: Default::default() };
                let branch = self.branches[slot].get_or_insert(Branch { xid, prepared: false });
                (!branch.prepared).then(|| TransactionId::Xa(branch.xid.clone()))?
            }
        };
        if !self.apps[client].begun.contains(&id) {
            self.command(client, Command::Begin(id.clone()));
        }
        Some(id)
    }

    fn end(&mut self, client: usize, tx: Tx, ending: Ending) -> Option<()> {
        self.connection(client)?;
        let (transaction, one_phase) = match tx {
            Tx::Local(_) if ending == Ending::Suspend => return None,
            Tx::Local(number) => (TransactionId::Local(number), true),
            Tx::Xa(slot) => {
                let Branch { xid, prepared } = self.branches[slot].as_mut()?;
                let xid = xid.clone();
                if ending == Ending::Suspend {
                    let command = self.stage.next_id();
                    return self.command(client, Command::End { xid, command }).map(drop);
                }
                if ending == Ending::Prepare && !std::mem::replace(prepared, true) {
                    return self.command(client, Command::Prepare(xid)).map(drop);
                }
                (TransactionId::Xa(xid), !*prepared)
            }
        };
        if ending == Ending::Doom {
            return self.command(client, Command::Doom { transaction, reason: "doomed".into() }).map(drop);
        }
        if let Tx::Xa(slot) = tx {
            self.branches[slot] = None;
        }
        for consumer in self.consumers.iter_mut().filter(|it| it.client == client || matches!(tx, Tx::Xa(_)))
        {
            // A rollback leaves the messages with their consumer.
            consumer.held.retain_mut(|(_, by)| {
                by.take_if(|by| *by == transaction).is_none() || ending == Ending::Rollback
            });
        }
        let command = match ending {
            Ending::Rollback => Command::Rollback(transaction),
            _ => Command::Commit { transaction, one_phase },
        };
        self.command(client, command).map(drop)
    }

    fn send(&mut self, client: usize, lane: u64, within: Option<Tx>, draft: Draft) -> Option<()> {
        if self.apps.iter().flat_map(|app| &app.unanswered_sends).count() >= UNANSWERED_MAX {
            return None;
        }
        self.schedules += usize::from(draft.schedule.is_some());
        let draft = Draft { schedule: draft.schedule.filter(|_| self.schedules <= SCHEDULES_MAX), ..draft };
        // This is the one queue that is made late. A JMS client makes it as it creates its producer.
        if matches!(draft.to, To::Name(name) if name.contains("q.b")) {
            self.command(client, Command::CreateDestination(Destination::queue("q.b")))?;
        }
        let transaction = match within {
            Some(tx) => Some(self.enter(client, tx)?),
            None => None,
        };
        // It is left open which of a transaction's lanes goes first, and so which message of a key is dropped.
        let draft =
            Draft { key: draft.key.filter(|_| within.is_none() || (client, lane) == (0, 0)), ..draft };
        self.connection(client)?;
        let producer = self.apps[client].name.map(|name| (name, lane));
        let message = Message { number: self.stage.next_id(), producer, made: self.stage.now(), draft };
        self.ask(client, Input::Send { lane, transaction, message }).map(drop)
    }

    fn consume(&mut self, client: usize, mut wish: Wish) -> Option<()> {
        let id = ConsumerId(self.stage.next_id());
        let (destination, lane) = match wish.from {
            Source::Name(name) => (wire::destination(name), None),
            Source::Durable => (Destination::topic(TOPIC), None),
            Source::Lane(name, lane) => {
                wish = Wish { selector: None, exclusive: false, prefetch: wish.prefetch.max(1), ..wish };
                (wire::destination(name), Some(LaneId(lane)))
            }
        };
        let subscription = Box::new(Subscription {
            name: id.0.to_string(),
            destination,
            selector: wish.selector.map(wire::selector),
            durable: matches!(wish.from, Source::Durable).then(|| "durable".into()),
            prefetch: wish.prefetch,
            priority: wish.priority,
            exclusive: wish.exclusive,
            ..Subscription::default()
        });
        let command = match lane {
            Some(lane) => Command::Consume { consumer: id, lane, subscription },
            None => Command::AddConsumer { consumer: id, subscription },
        };
        self.command(client, command)?;
        self.consumers.push(Consumer { id, client, wish, held: Vec::new(), claims: Vec::new() });
        Some(())
    }

    fn settle(&mut self, consumer: usize, pick: Pick, how: How) -> Option<()> {
        let is_stale = matches!(pick, Pick::Stale(_));
        let busy = (0..self.consumers.len()).filter(|&at| is_stale || !self.consumers[at].held.is_empty());
        let at = *nth(&Vec::from_iter(busy), consumer)?;
        let Consumer { id, client, .. } = self.consumers[at];
        let outcome = match how {
            How::Consumed(Some(tx)) => Outcome::Consumed(Some(self.enter(client, tx)?)),
            How::Consumed(None) => Outcome::Consumed(None),
            How::Seen => Outcome::Seen,
            How::Released => Outcome::Released,
            How::Returned => Outcome::Returned,
            How::Untouched => Outcome::Untouched,
            How::Postponed => Outcome::Postponed(wire::until_tick(1)),
            How::Expired => Outcome::Expired,
            How::Rejected => Outcome::Rejected(Rejection::default()),
            How::Discarded => Outcome::Discarded,
        };
        let Consumer { held, claims, .. } = &mut self.consumers[at];
        let (span, covered) = match pick {
            Pick::One(index) => (Span::One(nth(held, index)?.0), index % held.len()..index % held.len() + 1),
            Pick::Through(index) => (
                Span::Range { first: None, last: nth(held, index)?.0, count: None },
                0..index % held.len() + 1,
            ),
            Pick::Range { first, more, error } => {
                let first = first % held.len();
                let last = (first + more).min(held.len() - 1);
                let count = ((last + 1 - first) as u32).checked_add_signed(error);
                let span = Span::Range { first: Some(held[first].0), last: held[last].0, count };
                (span, if error == 0 { first..last + 1 } else { 0..0 })
            }
            Pick::Stale(index) => (Span::One(*nth(&self.history, index)?), 0..0),
        };
        let tries = claims.iter().filter(|&&claim| claim == span).count();
        match &outcome {
            // The broker evicts a client that is stuck on one span in either of these ways. Scenarios cover that.
            Outcome::Rejected(_) if tries > 0 => return None,
            Outcome::Consumed(Some(_)) if tries > 5 => return None,
            Outcome::Seen => {}
            Outcome::Consumed(Some(transaction)) => {
                claims.push(span);
                for (_, by) in &mut held[covered] {
                    by.get_or_insert(transaction.clone());
                }
            }
            _ => held.extract_if(covered, |(_, by)| by.is_none()).for_each(drop),
        }
        let connection = self.connection(client)?;
        self.stage.tell(connection, Input::Other(Command::Settle { consumer: id, span, outcome }));
        Some(())
    }
}

fn nth<T>(items: &[T], index: usize) -> Option<&T> {
    items.get(index.checked_rem(items.len())?)
}

fn report(report: Report, consumer: Option<&Consumer>) -> Seen {
    let unsettled = consumer.into_iter().flat_map(|consumer| &consumer.held).filter(|(_, by)| by.is_none());
    let sequences: Vec<_> = unsettled.map(|&(sequence, _)| sequence).collect();
    let delivery = |index| nth(&sequences, index).copied();
    match report {
        Report::None => Seen::None,
        Report::Through(index) => delivery(index).map_or(Seen::None, Seen::Through),
        Report::AtMost(index) => delivery(index).map_or(Seen::None, Seen::AtMost),
        Report::Unknown => Seen::Unknown,
        Report::Unlikely => Seen::Unlikely,
    }
}
