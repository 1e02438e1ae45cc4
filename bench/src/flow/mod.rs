//! A flow: some producers and consumers on destinations of their own, with the books of all that passes between them.

mod consumer;
mod ledger;
mod pacer;
mod payload;
mod producer;
mod timing;

use std::cell::{Ref, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use self::consumer::Consumer;
pub use self::ledger::Account;
use self::ledger::Ledger;
pub use self::payload::BODY_BYTES_MIN;
use self::payload::Payloads;
use self::producer::Producer;
pub use self::timing::Percentiles;
use self::timing::Timing;
use crate::client::{Endpoint, Identity, Route, Session};
use crate::error::{Error, Result};

/// Between two rounds over a broker's nodes.
const RECONNECT_DELAY: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Shape {
    pub producers: u32,
    /// How many messages each producer may have unconfirmed.
    pub window: u32,
    /// Each window is one transaction.
    pub transacted: bool,
    /// Messages a second, from all producers together.
    pub rate: Option<u32>,
    pub consumers: usize,
    pub prefetch: u16,
    pub queues: usize,
    /// In place of queues, a topic with a durable subscription for each consumer.
    pub topic: bool,
    /// A lost connection is replaced. Otherwise it ends the measurement.
    pub fails_over: bool,
}

/// What the tasks of a flow have in common. They all run on one thread.
struct Shared {
    shape: Shape,
    to: Endpoint,
    from: Endpoint,
    route: Route,
    payloads: Payloads,
    began: Instant,
    ledger: RefCell<Ledger>,
    timing: RefCell<Timing>,
    ended: Notify,
}

impl Shared {
    fn now(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    /// Returns when the next node may be tried, if the flow outlives errors at all.
    async fn survive(&self, error: Error, identity: &mut Identity) -> Result<()> {
        if !self.shape.fails_over {
            return Err(error);
        }
        identity.attempt += 1;
        if identity.attempt.is_multiple_of(self.to.addresses.len()) {
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
        Ok(())
    }
}

/// Dropping it cuts its connections.
pub struct Flow {
    shared: Rc<Shared>,
    producers: JoinSet<Result<()>>,
    consumers: JoinSet<Result<()>>,
}

impl Flow {
    /// Makes destinations with new names. Producers will connect `to` one broker, and consumers take `from` another
    /// or the same.
    pub async fn new(shape: Shape, body_bytes: u32, to: &Endpoint, from: &Endpoint) -> Result<Self> {
        let id = fastrand::u64(..);
        let name = format!("bench.{id:016x}");
        let (queues, copies) =
            if shape.topic { (shape.consumers, shape.consumers) } else { (shape.queues, 1) };
        let route = Route {
            queues: (0..queues).map(|index| format!("{name}.{index}")).collect(),
            topic: shape.topic.then_some(name),
        };
        let is_ordered = shape.topic || (shape.queues == 1 && shape.consumers == 1);
        let shared = Shared {
            shape,
            to: to.clone(),
            from: from.clone(),
            route,
            payloads: Payloads::new(id, body_bytes as usize),
            began: Instant::now(),
            ledger: Ledger::new(shape.producers as usize, copies, is_ordered, shape.fails_over).into(),
            timing: RefCell::default(),
            ended: Notify::new(),
        };
        let flow = Self { shared: shared.into(), producers: JoinSet::new(), consumers: JoinSet::new() };
        for endpoint in flow.brokers() {
            let mut session = Session::open(endpoint, &Identity::new(None, false)).await?;
            session.declare(&flow.shared.route).await?;
            session.close().await?;
        }
        Ok(flow)
    }

    pub fn shape(&self) -> Shape {
        self.shared.shape
    }

    pub async fn start_consumers(&mut self) -> Result<()> {
        for index in 0..self.shared.shape.consumers {
            self.consumers.spawn_local(Consumer::connect(self.shared.clone(), index).await?.run());
        }
        Ok(())
    }

    /// They send this many messages together, or else go on until [`Self::stop_producers`].
    pub async fn start_producers(&mut self, messages: Option<u32>) -> Result<()> {
        let (count, mut connected) = (self.shared.shape.producers, Vec::new());
        for index in 0..count {
            let share = messages.map_or(i32::MAX as u32, |all| all / count + u32::from(index < all % count));
            connected.push(Producer::connect(self.shared.clone(), index, share).await?);
        }
        connected.into_iter().for_each(|producer| drop(self.producers.spawn_local(producer.run())));
        Ok(())
    }

    /// Latencies count for what is due from now on.
    pub fn start_timing(&self) {
        self.shared.timing.borrow_mut().from = self.shared.now();
    }

    /// What is due already is still sent.
    pub fn stop_producers(&self) {
        self.shared.timing.borrow_mut().until = self.shared.now();
    }

    /// Passes on the error of a connection that has ended.
    pub fn check(&mut self) -> Result<()> {
        while let Some(ended) = self.producers.try_join_next().or_else(|| self.consumers.try_join_next()) {
            ended.expect("a connection's task does not panic")?;
        }
        Ok(())
    }

    pub fn confirmed(&self) -> u64 {
        self.shared.ledger.borrow().totals.confirmed
    }

    /// How many messages have reached every subscription.
    pub fn delivered(&self) -> u64 {
        self.shared.ledger.borrow().delivered()
    }

    /// Whether, as of the last [`Self::check`], the producers have ended with all confirmed.
    pub fn is_sent(&self) -> bool {
        self.producers.is_empty()
    }

    pub fn is_delivered(&self) -> bool {
        self.is_sent() && self.delivered() >= self.confirmed()
    }

    pub fn timing(&self) -> Ref<'_, Timing> {
        self.shared.timing.borrow()
    }

    pub fn account(&self) -> Account {
        self.shared.ledger.borrow().account()
    }

    /// Closes the consumers and deletes the destinations.
    pub async fn remove(mut self) -> Result<()> {
        self.shared.ended.notify_waiters();
        while let Some(ended) = self.consumers.join_next().await {
            ended.expect("a connection's task does not panic")?;
        }
        let (route, fails_over) = (&self.shared.route, self.shared.shape.fails_over);
        for endpoint in self.brokers() {
            for name in route.queues.iter().filter(|_| route.topic.is_some()) {
                let mut session = Session::open(endpoint, &Identity::new(Some(name), false)).await?;
                session.unsubscribe(name).await?;
                session.close().await?;
            }
            let mut identity = Identity::new(None, fails_over);
            let mut session = loop {
                match Session::open(endpoint, &identity).await {
                    Err(_) if identity.attempt + 1 < endpoint.addresses.len() => identity.attempt += 1,
                    opened => break opened?,
                }
            };
            session.delete(route).await?;
            session.close().await?;
        }
        Ok(())
    }

    fn brokers(&self) -> impl Iterator<Item = &Endpoint> {
        let Shared { to, from, .. } = &*self.shared;
        [from].into_iter().chain(Some(to).filter(|to| to.addresses != from.addresses))
    }
}
