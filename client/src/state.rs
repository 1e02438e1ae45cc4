//! What outlasts a connection: unanswered requests, subscriptions and temporary queues. No I/O.
//!
//! Requests are numbered and queued under one lock, so their order on the wire is that of their numbers, and the same
//! again after a reconnect.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ferrymq_proto::client as pb;
use ferrymq_proto::client::request::Kind;
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::inbox::Inbox;
use crate::transport::Outbox;
use crate::{Error, RefusalCode};

pub(crate) type Answer = oneshot::Receiver<Result<(), Error>>;

/// Counts connections. Deliveries and transactions belong to one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Generation(u64);

/// What becomes of an unanswered request when its connection is lost.
pub(crate) enum OnLoss {
    Resend,
    Fail(Error),
}

struct Pending {
    waiter: oneshot::Sender<Result<(), Error>>,
    /// The request to send again, or the error to end with.
    on_loss: Result<Kind, Error>,
    /// Since when it has waited for a connection.
    since: Instant,
    _room: Option<OwnedSemaphorePermit>,
}

#[derive(Default)]
pub(crate) struct State {
    generation: Generation,
    outbox: Option<Outbox>,
    /// Numbers requests, subscriptions and transactions.
    last_number: u64,
    last_sequence: u64,
    pending: BTreeMap<u64, Pending>,
    /// Unanswered requests to subscribe, and their subscriptions.
    subscribing: BTreeMap<u64, u64>,
    pub inboxes: BTreeMap<u64, Inbox>,
    pub temporaries: Vec<String>,
    /// Why the client takes no more calls.
    pub end: Option<Error>,
}

impl State {
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn next_sequence(&mut self) -> u64 {
        self.last_sequence += 1;
        self.last_sequence
    }

    /// `None` between connections.
    pub fn connection(&self) -> Option<Generation> {
        self.outbox.as_ref().map(|_| self.generation)
    }

    /// Sends a request that needs no answer, if there is a connection.
    pub fn tell(&self, kind: Kind) {
        if let Err(error) = self.transmit(0, kind) {
            tracing::warn!("a request was not sent: {error}");
        }
    }

    /// `room` is held until the answer comes. A request that cannot be resent needs a connection.
    pub fn ask(&mut self, kind: Kind, on_loss: OnLoss, room: Option<OwnedSemaphorePermit>) -> Answer {
        let (id, (waiter, answer)) = (self.next_number(), oneshot::channel());
        let on_loss = match on_loss {
            OnLoss::Resend => Ok(kind.clone()),
            OnLoss::Fail(error) => Err(error),
        };
        let sent = match (&self.end, &on_loss) {
            (Some(end), _) => Err(end.clone()),
            (None, Err(error)) if self.outbox.is_none() => Err(error.clone()),
            _ => self.transmit(id, kind),
        };
        match sent {
            Ok(()) => {
                drop(self.pending.insert(id, Pending { waiter, on_loss, since: Instant::now(), _room: room }))
            }
            Err(error) => drop(waiter.send(Err(error))),
        }
        answer
    }

    fn transmit(&self, id: u64, kind: Kind) -> Result<(), Error> {
        let Some(Outbox { requests, request_bytes_max }) = &self.outbox else { return Ok(()) };
        let request = pb::Request { id, kind: Some(kind) };
        let size = request.encoded_len();
        if size > *request_bytes_max {
            // It would end the session, and every one after it.
            let reason = format!("the message has {size} bytes, which is over limits.message_bytes");
            return Err(Error::Refused { code: RefusalCode::OverLimit, reason });
        }
        // If the session has ended, the driver is about to notice.
        let _ = requests.send(request);
        Ok(())
    }

    pub fn receive(&mut self, response: pb::response::Kind) {
        match response {
            pb::response::Kind::Reply(pb::Reply { id, refusal }) => {
                self.answer(id, refusal.map_or(Ok(()), |refusal| Err(refusal.into())));
            }
            pb::response::Kind::Delivery(delivery) => match self.inboxes.get_mut(&delivery.subscription) {
                Some(inbox) if inbox.was_acked(&delivery) => {
                    let pb::Delivery { subscription, tag, .. } = delivery;
                    self.tell(Kind::Settle(pb::Settle { subscription, tag, ..Default::default() }));
                }
                Some(inbox) => inbox.push(delivery),
                None => {}
            },
            pb::response::Kind::Opened(_) | pb::response::Kind::Heartbeat(_) => {}
        }
    }

    fn answer(&mut self, id: u64, result: Result<(), Error>) {
        let inbox = self.subscribing.remove(&id).and_then(|number| self.inboxes.get_mut(&number));
        match (self.pending.remove(&id), inbox, result) {
            (Some(pending), _, result) => drop(pending.waiter.send(result)),
            (None, Some(inbox), Err(error)) => inbox.fail(error),
            (None, None, Err(error)) => tracing::warn!("{error}"),
            (None, _, Ok(())) => {}
        }
    }

    /// Restores everything on a new connection.
    pub fn connected(&mut self, outbox: Outbox) {
        self.generation.0 += 1;
        self.outbox = Some(outbox);
        self.temporaries.iter().for_each(|name| self.tell(Kind::CreateDestination(name.clone())));
        let live = self.inboxes.values().filter(|inbox| !inbox.has_failed());
        for subscribe in Vec::from_iter(live.map(|inbox| inbox.subscribe.clone())) {
            let id = self.next_number();
            self.subscribing.insert(id, subscribe.subscription);
            if let Err(error) = self.transmit(id, Kind::Subscribe(subscribe)) {
                self.answer(id, Err(error));
            }
        }
        let refused = self.pending.iter().filter_map(|(&id, pending)| {
            Some((id, pending.on_loss.clone().and_then(|kind| self.transmit(id, kind)).err()?))
        });
        Vec::from_iter(refused).into_iter().for_each(|(id, error)| self.answer(id, Err(error)));
    }

    pub fn disconnected(&mut self) {
        self.outbox = None;
        self.subscribing.clear();
        self.inboxes.values_mut().for_each(Inbox::clear);
        let now = Instant::now();
        self.pending.values_mut().for_each(|pending| pending.since = now);
        self.fail_pending(|pending| pending.on_loss.as_ref().err().cloned());
    }

    /// Gives up on the requests that have waited this long for a connection.
    pub fn expire(&mut self, timeout: Duration) {
        self.fail_pending(|pending| (pending.since.elapsed() >= timeout).then_some(Error::Timeout(timeout)));
    }

    /// Takes no more calls, and asks the broker to close the session.
    pub fn close(&mut self) {
        self.end.get_or_insert(Error::Closed);
        self.outbox = None;
    }

    /// Ends everything that waits.
    pub fn finish(&mut self, error: Error) {
        self.disconnected();
        self.fail_pending(|_| Some(error.clone()));
        self.inboxes.values_mut().for_each(|inbox| inbox.fail(error.clone()));
        self.end = Some(error);
    }

    fn fail_pending(&mut self, verdict: impl Fn(&Pending) -> Option<Error>) {
        let failed = self.pending.iter().filter_map(|(&id, pending)| Some((id, verdict(pending)?)));
        Vec::from_iter(failed).into_iter().for_each(|(id, error)| self.answer(id, Err(error)));
    }
}
