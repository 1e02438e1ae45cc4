//! When a forwarded message may be forwarded again.
//!
//! It was brought for one broker's consumers, and moves only towards them, so it cannot go round in circles. Once
//! nobody here or there wants it any more it is stranded, and after a short delay follows any interest afresh.

use std::time::Duration;

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::window::Tied;
use crate::entry::{Entry, QueueId};
use crate::master::Master;
use crate::master::class::Class;
use crate::master::timers::Timer;
use crate::{Sequence, Timestamp};

/// Gives a consumer that is only reconnecting the time to do so.
const DELAY: Duration = Duration::from_millis(500);
/// What each entry that had to be passed over adds to the time before the next look at them all.
const DELAY_PER_ENTRY: Duration = Duration::from_micros(20);

/// The broker whose consumers a proxy stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::master) struct Addressee(u64);

impl Addressee {
    pub fn named(broker: &str) -> Self {
        Self(xxh3_64(broker.as_bytes()))
    }
}

/// One queue's part in the network.
#[derive(Default)]
pub(in crate::master) struct Forwarding {
    /// The entries that are only passing through. After a failover they count as stranded.
    transit: FxHashMap<Sequence, Addressee>,
    /// How many entries proxies have passed over since the last review, and before it.
    withheld: u32,
    withheld_before: u32,
    review: Option<Timestamp>,
    /// A consumer has left, and nothing counts as stranded until the review.
    patient: bool,
    pub tied: Tied,
    /// The version of another definition of this durable subscription, which its subscriber has yet to outbid.
    pub(super) rival_version: Option<u64>,
}

impl Forwarding {
    pub fn address(&mut self, entry: Sequence, addressee: Addressee) {
        self.transit.insert(entry, addressee);
    }

    pub fn left(&mut self, entry: &Entry) {
        if entry.is_forwarded() {
            self.transit.remove(&entry.sequence());
        }
    }
}

impl Master {
    /// Makes the class pass over the entry if the class is a bridge's that may not have it.
    pub(in crate::master) fn withhold_from_bridge(
        &mut self,
        id: QueueId,
        class: usize,
        entry: &Entry,
    ) -> bool {
        let Some(queue) = self.queues.get_mut(&id).filter(|_| entry.is_forwarded()) else { return false };
        let (bound_for, forwarding) = (queue.classes[class].bound_for, &mut queue.forwarding);
        let addressee = forwarding.transit.get(&entry.sequence()).copied();
        if bound_for.is_none() || bound_for == addressee {
            return false;
        }
        let claimants =
            || queue.classes.iter().filter(|other| other.bound_for.is_none() || other.bound_for == addressee);
        let asked_for = bound_for != Some(Addressee::named(""));
        if asked_for
            && !forwarding.patient
            && claimants().all(|claimant| claimant.has_refused(entry.position))
        {
            return false;
        }
        forwarding.withheld = forwarding.withheld.saturating_add(1);
        // A claimant with a selector may yet turn it down. Any other must leave first.
        if asked_for && forwarding.review.is_none() && claimants().all(|claimant| claimant.selector.is_some())
        {
            let at = self.now + (DELAY + DELAY_PER_ENTRY * forwarding.withheld_before);
            forwarding.review = Some(at);
            self.timers.set(at, Timer::ReviewStranded(id));
        }
        queue.classes[class].pass(entry.position);
        true
    }

    pub(in crate::master) fn consumer_left(&mut self, id: QueueId) {
        if self.queues.get(&id).is_some_and(|queue| queue.is_attended()) {
            self.outbid(id);
        }
        let Some(queue) = self.queues.get_mut(&id).filter(|_| !self.network.links.is_empty()) else { return };
        // A review that is due already is not put off, or consumers that come and go could put it off for ever.
        if queue.forwarding.review.is_none() {
            (queue.forwarding.review, queue.forwarding.patient) = (Some(self.now + DELAY), true);
            self.timers.set(self.now + DELAY, Timer::ReviewStranded(id));
        }
    }

    pub(in crate::master) fn review_stranded(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let forwarding = &mut queue.forwarding;
        (forwarding.review, forwarding.patient) = (None, false);
        forwarding.withheld_before = std::mem::take(&mut forwarding.withheld);
        if forwarding.withheld_before > 0 {
            queue.classes.iter_mut().filter(|class| class.bound_for.is_some()).for_each(Class::restart);
            self.wake(id);
        }
    }
}
