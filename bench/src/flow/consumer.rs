//! One consumer connection: checks each delivery, and enters it in the ledger.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use super::Shared;
use crate::client::{Event, Identity, Session};
use crate::error::Result;

/// How far a consumer stays behind while a fault is expected: a broker with an empty queue has nothing to lose.
const TRAIL: Duration = Duration::from_secs(1);

pub struct Consumer {
    flow: Rc<Shared>,
    index: usize,
    identity: Identity,
    session: Session,
}

impl Consumer {
    pub async fn connect(flow: Rc<Shared>, index: usize) -> Result<Self> {
        let subscription = flow.route.topic.as_ref().map(|_| flow.route.queues[index].as_str());
        let identity = Identity::new(subscription, flow.shape.fails_over);
        let session = subscribe(&flow, index, &identity).await?;
        Ok(Self { flow, index, identity, session })
    }

    /// Ends when the flow does.
    pub async fn run(mut self) -> Result<()> {
        let flow = self.flow.clone();
        let mut ended = pin!(flow.ended.notified());
        loop {
            tokio::select! {
                biased;
                () = &mut ended => return self.session.close().await,
                result = self.consume() => result?,
            }
        }
    }

    /// Goes on until the connection fails, and then finds another.
    async fn consume(&mut self) -> Result<()> {
        let flow = &self.flow;
        let subscription = if flow.route.topic.is_some() { self.index } else { 0 };
        let mut error = loop {
            let mut latest = 0;
            let mut enter = |event: Event| {
                if let Event::Delivered(body) = event {
                    latest = latest.max(enter(flow, subscription, body));
                }
            };
            if let Err(error) = self.session.exchange(&mut enter).await {
                break error;
            }
            if flow.shape.fails_over {
                tokio::time::sleep_until((flow.began + Duration::from_nanos(latest) + TRAIL).into()).await;
            }
        };
        loop {
            flow.survive(error, &mut self.identity).await?;
            match subscribe(flow, self.index, &self.identity).await {
                Ok(session) => {
                    self.session = session;
                    flow.ledger.borrow_mut().totals.reconnects += 1;
                    return Ok(());
                }
                Err(another) => error = another,
            }
        }
    }
}

/// Returns when the message was due, or 0 if it is none of the flow's.
fn enter(flow: &Shared, subscription: usize, body: &[u8]) -> u64 {
    let (mut ledger, mut timing) = (flow.ledger.borrow_mut(), flow.timing.borrow_mut());
    let Some(stamp) = flow.payloads.check(body) else {
        ledger.totals.corrupt += 1;
        return 0;
    };
    if ledger.receive(subscription, stamp.producer, stamp.number) && stamp.due >= timing.from {
        timing.delivery.record(flow.now().saturating_sub(stamp.due));
    }
    stamp.due
}

/// Queues are dealt out to the consumers or, if they are fewer, the consumers to them.
async fn subscribe(flow: &Shared, index: usize, identity: &Identity) -> Result<Session> {
    let queues = flow.route.queues.iter().skip(index % flow.route.queues.len());
    let queues = Vec::from_iter(queues.step_by(flow.shape.consumers).map(String::as_str));
    let mut session = Session::open(&flow.from, identity).await?;
    session.subscribe(&flow.route, &queues, flow.shape.prefetch).await?;
    Ok(session)
}
