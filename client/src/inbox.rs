//! What one subscription has been delivered and the application has not taken. Its credit bounds it.
//!
//! It also remembers the latest acks. A failover may undo those that were not yet durable, and their messages then
//! come again under the same tag.

use std::collections::{HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::task::{Context, Poll, Waker};

use ferrymq_proto::client as pb;

use crate::Error;

const ACKS_REMEMBERED: usize = 1 << 16;

/// Tells one copy of one message from all others. The tag alone may be used again for a message that was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(delivery: &pb::Delivery) -> Self {
        let mut hasher = DefaultHasher::new();
        (delivery.tag, delivery.message.as_ref().map(|message| &message.id)).hash(&mut hasher);
        Self(hasher.finish())
    }
}

pub(crate) struct Inbox {
    pub subscribe: pb::Subscribe,
    /// The last delivery taken from this connection, or 0.
    pub seen_tag: u64,
    deliveries: VecDeque<pb::Delivery>,
    acked: HashSet<Fingerprint>,
    acked_in_order: VecDeque<Fingerprint>,
    failure: Option<Error>,
    waker: Option<Waker>,
}

impl Inbox {
    pub fn new(subscribe: pb::Subscribe) -> Self {
        Self {
            subscribe,
            seen_tag: 0,
            deliveries: VecDeque::new(),
            acked: HashSet::new(),
            acked_in_order: VecDeque::new(),
            failure: None,
            waker: None,
        }
    }

    pub fn push(&mut self, delivery: pb::Delivery) {
        self.deliveries.push_back(delivery);
        self.wake();
    }

    pub fn poll(&mut self, context: &Context) -> Poll<Result<pb::Delivery, Error>> {
        if let Some(error) = &self.failure {
            return Poll::Ready(Err(error.clone()));
        }
        if let Some(delivery) = self.deliveries.pop_front() {
            self.seen_tag = delivery.tag;
            return Poll::Ready(Ok(delivery));
        }
        self.waker = Some(context.waker().clone());
        Poll::Pending
    }

    pub fn was_acked(&self, delivery: &pb::Delivery) -> bool {
        delivery.redeliveries > 0 && self.acked.contains(&Fingerprint::of(delivery))
    }

    pub fn remember_ack(&mut self, fingerprint: Fingerprint) {
        if self.acked.insert(fingerprint) {
            self.acked_in_order.push_back(fingerprint);
        }
        if self.acked_in_order.len() > ACKS_REMEMBERED {
            self.acked_in_order.pop_front().map(|oldest| self.acked.remove(&oldest));
        }
    }

    /// Takes out the repeat of a delivery from an earlier connection, and says whether there was one.
    pub fn withdraw(&mut self, tag: u64, fingerprint: Fingerprint) -> bool {
        let is_repeat =
            |delivery: &pb::Delivery| delivery.tag == tag && Fingerprint::of(delivery) == fingerprint;
        self.deliveries.iter().position(is_repeat).and_then(|at| self.deliveries.remove(at)).is_some()
    }

    /// The connection is gone, and the broker has taken its deliveries back.
    pub fn clear(&mut self) {
        self.deliveries.clear();
        self.seen_tag = 0;
    }

    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.wake();
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}
