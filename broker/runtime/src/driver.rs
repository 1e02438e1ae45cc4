//! The one task that owns the core. Each step takes whatever has arrived, so batches grow with the load.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ferrymq_core::admin::OrderId;
use ferrymq_core::command::{ConnectionId, Event};
use ferrymq_core::settings::Settings;
use ferrymq_core::{Checkpoint, Core, Effect, FormatLevel, Job, Timestamp};
use ferrymq_host::Host;
use ferrymq_log::{Batch, BatchNumber, BodyId, Epoch, Log, LogEvent, Mastership, StateView};
use ferrymq_store::Scratch;
use futures_util::{StreamExt, stream};
use prometheus_client::metrics::histogram::Histogram;
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use crate::desk::Reply;
use crate::link::Outlet;
use crate::reader::Reader;
use crate::transit::{Review, Transit};
use crate::watchdog::Pulse;
use crate::{BrokerError, Input};

const INPUTS_PER_STEP: usize = 1024;
const LOG_EVENTS_PER_STEP: usize = 16;
const JOBS_AT_ONCE: usize = 4;
/// The core's deadlines are in wall-clock time, which may jump.
const SLEEP_MAX: Duration = Duration::from_secs(1);

pub(crate) struct Driver {
    host: Host,
    core: Core,
    scratch: Scratch,
    scratch_full: watch::Receiver<bool>,
    log_full: bool,
    mailbox: mpsc::UnboundedSender<Input>,
    announce: watch::Sender<Option<Epoch>>,
    term: Option<Term>,
    connections: u64,
    /// The node is stopping, and takes no new term.
    retired: bool,
    effects: Vec<Effect>,
    review: Review,
    pub transit: Arc<Transit>,
    pub commit_seconds: Histogram,
    pub pulse: Pulse,
    pub level: watch::Sender<FormatLevel>,
    /// When the oldest batch in flight was proposed.
    pub awaited_since: watch::Sender<Option<Instant>>,
}

/// What lasts as long as this node is master. Dropping it ends the links and the jobs.
struct Term {
    epoch: Epoch,
    broker_id: Arc<str>,
    log: Arc<dyn Log>,
    batches: u64,
    /// When each batch in flight was proposed.
    proposed: VecDeque<Instant>,
    reader: Reader,
    outlets: FxHashMap<ConnectionId, Outlet>,
    /// Who waits for each order, and how many there have been.
    orders: (FxHashMap<OrderId, Reply>, u64),
    /// The core bounds how many it starts.
    jobs: mpsc::UnboundedSender<Box<Job>>,
    _job_runner: JoinSet<()>,
    /// Those who have asked for the term to be wound down. Dropping them tells them that it is over.
    closers: Vec<oneshot::Sender<()>>,
}

struct View(Checkpoint);

impl StateView for View {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        self.0.write_to(out)
    }

    fn live_bodies(&self) -> Vec<Range<u64>> {
        self.0.live_bodies()
    }
}

fn wall_clock(host: &Host) -> Timestamp {
    Timestamp::default() + host.wall_clock().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

impl Driver {
    pub fn new(
        host: Host,
        settings: Settings,
        scratch: Scratch,
        mailbox: mpsc::UnboundedSender<Input>,
        announce: watch::Sender<Option<Epoch>>,
    ) -> Self {
        let transit = Arc::new(Transit::new(settings.limits.transit_bytes));
        Self {
            host,
            core: Core::new(settings),
            scratch_full: scratch.full(),
            scratch,
            log_full: false,
            mailbox,
            announce,
            term: None,
            connections: 0,
            retired: false,
            effects: Vec::new(),
            review: Review::new(transit.clone()),
            transit,
            commit_seconds: ferrymq_store::latency_histogram(),
            pulse: Pulse::default(),
            level: watch::Sender::default(),
            awaited_since: watch::Sender::default(),
        }
    }

    pub async fn run(
        mut self,
        mut log: mpsc::Receiver<LogEvent>,
        mut mailbox: mpsc::UnboundedReceiver<Input>,
    ) -> Result<(), BrokerError> {
        let (mut events, mut inputs) = (Vec::new(), Vec::new());
        let mut alarm = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        let mut deadline = None;
        let mut reviews = tokio::time::interval(Review::PERIOD);
        reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut is_review_due = false;
            tokio::select! {
                biased;
                _ = reviews.tick() => is_review_due = true,
                count = log.recv_many(&mut events, LOG_EVENTS_PER_STEP) => if count == 0 {
                    return Ok(());
                },
                Ok(()) = self.scratch_full.changed() => self.report_pressure(),
                _ = mailbox.recv_many(&mut inputs, INPUTS_PER_STEP) => {}
                () = &mut alarm, if deadline.is_some() => deadline = None,
                () = tokio::task::yield_now(), if deadline.is_some_and(|at| at <= wall_clock(&self.host)) => {}
            }
            self.pulse.beat();
            let room = INPUTS_PER_STEP - inputs.len();
            inputs.extend(std::iter::from_fn(|| mailbox.try_recv().ok()).take(room));
            // Read after the inputs have arrived, so that nothing counts as sent before it was.
            let now = wall_clock(&self.host);
            self.core.set_time(now);
            for event in events.drain(..) {
                self = self.on_log_event(event).await?;
                self.publish_level();
            }
            inputs.drain(..).try_for_each(|input| self.on_input(input))?;
            if is_review_due {
                self.review_connections();
            }
            self.step();

            let next = self.core.next_deadline().filter(|_| !self.is_winding_down());
            if let Some(at) = next.filter(|&at| Some(at) != deadline && at > now) {
                alarm.as_mut().reset(Instant::now() + at.since(now).min(SLEEP_MAX));
            }
            deadline = next;
        }
    }

    async fn on_log_event(mut self, event: LogEvent) -> Result<Self, BrokerError> {
        match event {
            LogEvent::Committed { records, .. } => {
                if let Some(proposed) = self.term.as_mut().and_then(|term| term.proposed.pop_front()) {
                    self.commit_seconds.observe(proposed.elapsed().as_secs_f64());
                }
                self.core.apply(records)?;
            }
            LogEvent::Restore(mut checkpoint) => {
                self.step_down();
                let host = self.host.clone();
                let restore = move || self.core.restore(&mut checkpoint).map(|()| self);
                return Ok(host.spawn_blocking(restore).await??);
            }
            LogEvent::EpochBegan(_) => {
                self.step_down();
                self.core.begin_epoch();
            }
            LogEvent::Elected(mastership) if !self.retired => self.lead(mastership),
            LogEvent::Elected(_) => {}
            LogEvent::Deposed => self.step_down(),
            LogEvent::Checkpoint(reply) => drop(reply.send(Box::new(View(self.core.checkpoint())))),
            LogEvent::DiskFull(full) => {
                self.log_full = full;
                self.report_pressure();
            }
        }
        Ok(self)
    }

    fn publish_level(&self) {
        let level = self.core.level();
        self.level.send_if_modified(|known| std::mem::replace(known, level) != level);
    }

    fn report_pressure(&mut self) {
        self.core.set_pressure(self.log_full, *self.scratch_full.borrow_and_update());
    }

    fn lead(&mut self, Mastership { epoch, broker_id, founding_level, log, bodies }: Mastership) {
        let reader = Reader { host: self.host.clone(), log: bodies, scratch: Arc::new(self.scratch.clone()) };
        let (jobs, waiting) = mpsc::unbounded_channel();
        let mut runner = JoinSet::new();
        runner.spawn(run_jobs(epoch, waiting, reader.clone(), self.mailbox.clone()));
        self.core.lead(&broker_id, founding_level);
        let outlets = FxHashMap::default();
        self.term = Some(Term {
            epoch,
            broker_id: broker_id.into(),
            log,
            batches: 0,
            proposed: VecDeque::new(),
            reader,
            outlets,
            orders: Default::default(),
            jobs,
            _job_runner: runner,
            closers: Vec::new(),
        });
        self.report_pressure();
        self.announce.send_replace(Some(epoch));
    }

    fn step_down(&mut self) {
        // Replies to what was committed before this point are still true.
        self.carry_out_effects();
        if self.term.take().is_some() {
            self.announce.send_replace(None);
            self.core.step_down();
            self.scratch.clear();
        }
    }

    fn on_input(&mut self, input: Input) -> Result<(), BrokerError> {
        // While winding down, even a lost socket is not heard of: a failover counts as no failed delivery.
        let term = self.term.as_mut().filter(|term| term.closers.is_empty());
        match (input, term) {
            (Input::Fault(error), _) => return Err(error),
            (Input::WindDown(epoch, closer), _) => {
                self.retired |= epoch.is_none();
                if let Some(term) =
                    self.term.as_mut().filter(|term| epoch.is_none_or(|epoch| epoch == term.epoch))
                {
                    term.closers.push(closer);
                    self.announce.send_replace(None);
                }
            }
            (Input::Connect(written, reply), Some(term)) => {
                self.connections += 1;
                let id = ConnectionId(self.connections);
                let (outlet, link) = Outlet::open(
                    id,
                    term.broker_id.clone(),
                    term.epoch,
                    term.reader.clone(),
                    self.mailbox.clone(),
                    self.transit.open(id),
                    written,
                );
                term.outlets.insert(id, outlet);
                drop(reply.send(link));
            }
            (Input::Command(id, request, command), Some(term)) if term.outlets.contains_key(&id) => {
                self.core.handle(id, request, command);
            }
            (Input::Disconnect(id), Some(term)) => {
                term.outlets.remove(&id);
                self.core.disconnect(id);
            }
            (Input::Interrupt(id), Some(term)) => {
                term.outlets.remove(&id);
                self.core.interrupt(id);
            }
            (Input::JobDone(epoch, job), Some(term)) if epoch == term.epoch => self.core.finish_job(*job),
            (Input::Desk(reply), Some(term)) => drop(reply.send((term.epoch, term.reader.clone()))),
            (Input::Look(epoch, look), Some(term)) if epoch == term.epoch => {
                self.core.index().map_or((), look)
            }
            (Input::Order(epoch, order, reply), Some(term)) if epoch == term.epoch => {
                let (waiting, count) = &mut term.orders;
                *count += 1;
                waiting.insert(OrderId(*count), reply);
                self.core.administer(OrderId(*count), *order);
            }
            (Input::Inspect(look), _) => look(&mut self.core),
            _ => {}
        }
        Ok(())
    }

    fn review_connections(&mut self) {
        let mut term = self.term.as_mut().filter(|term| term.closers.is_empty());
        let outlets = term.iter().flat_map(|term| &term.outlets);
        let connections = outlets.map(|(&id, outlet)| (id, &*outlet.account, &outlet.written));
        for (id, reason) in self.review.run(&mut self.core, connections, self.log_full) {
            if let Some(outlet) = term.as_mut().and_then(|term| term.outlets.remove(&id)) {
                outlet.tell(Some(Event::Evicted(reason.to_owned())), 0);
                self.core.interrupt(id);
            }
        }
    }

    fn is_winding_down(&self) -> bool {
        self.term.as_ref().is_some_and(|term| !term.closers.is_empty())
    }

    fn step(&mut self) {
        if !self.is_winding_down() {
            self.core.advance();
        } else if self.core.flush() {
            return self.step_down();
        }
        if let Some(term) = &mut self.term {
            while let Some(proposal) = self.core.poll_proposal() {
                term.batches += 1;
                term.proposed.push_back(Instant::now());
                let bodies = proposal.bodies.into_iter().map(|(id, body)| (BodyId(id.0), body)).collect();
                term.log.append(Batch {
                    epoch: term.epoch,
                    number: BatchNumber(term.batches),
                    records: proposal.records,
                    bodies,
                });
            }
        }
        self.publish_oldest_proposal();
        self.carry_out_effects();
    }

    fn publish_oldest_proposal(&self) {
        let oldest = self.term.as_ref().and_then(|term| term.proposed.front().copied());
        // Nobody waits for a change, so nobody is notified.
        self.awaited_since.send_if_modified(|known| {
            *known = oldest;
            false
        });
    }

    fn carry_out_effects(&mut self) {
        let Some(term) = &mut self.term else { return };
        self.core.take_effects(&mut self.effects);
        for effect in self.effects.drain(..) {
            let (connection, event, weight) = match effect {
                Effect::Tell(connection, event) => (connection, Some(event), 0),
                Effect::Finished { connection, weight, reply } => (connection, reply, weight),
                Effect::Keep(id, body) => {
                    self.scratch.put(BodyId(id.0), body);
                    continue;
                }
                Effect::Release(id) => {
                    self.scratch.remove(BodyId(id.0));
                    continue;
                }
                Effect::Answer(order, answer) => {
                    term.orders.0.remove(&order).map(|reply| reply.send(answer));
                    continue;
                }
                Effect::Run(job) => {
                    let _ = term.jobs.send(job);
                    continue;
                }
            };
            let evicted = matches!(event, Some(Event::Evicted(_)));
            if let Some(outlet) = term.outlets.get(&connection) {
                outlet.tell(event, weight);
            }
            if evicted {
                term.outlets.remove(&connection);
            }
        }
    }
}

/// Hands jobs back in the order they were started.
async fn run_jobs(
    epoch: Epoch,
    mut waiting: mpsc::UnboundedReceiver<Box<Job>>,
    reader: Reader,
    mailbox: mpsc::UnboundedSender<Input>,
) {
    let jobs = stream::poll_fn(|context| waiting.poll_recv(context));
    let mut results = jobs.map(|job| reader.clone().run(job)).buffered(JOBS_AT_ONCE);
    while let Some(result) = results.next().await {
        let _ = mailbox.send(result.map_or_else(Input::Fault, |job| Input::JobDone(epoch, job)));
    }
}
