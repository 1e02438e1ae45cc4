//! When a forwarded message may be forwarded again.
//!
//! It was brought for one broker's consumers, and moves only towards them, so it cannot go round in circles. Once
//! nobody here or there wants it any more it is stranded, and after a short delay follows any interest afresh.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::window::Addressee;
use crate::Sequence;
use crate::entry::{Entry, QueueId};
use crate::master::epoch::{Timer, Unit};
use crate::master::parts::consumers::{Offer, Selection};

/// Gives a consumer that is only reconnecting the time to do so.
const DELAY: Duration = Duration::from_millis(500);
/// What each entry that had to be passed over adds to the time before the next look at them all.
const DELAY_PER_ENTRY: Duration = Duration::from_micros(20);

#[derive(Default)]
pub struct Stranding(FxHashMap<QueueId, Forwarded>);

/// Of one queue.
#[derive(Default)]
struct Forwarded {
    /// The entries that are only passing through. After a failover they count as stranded.
    transit: FxHashMap<Sequence, Addressee>,
    /// How many entries bridges have passed over since the last review, and before it.
    withheld: u32,
    withheld_before: u32,
    review_is_due: bool,
    /// A consumer has left, and nothing counts as stranded until the review.
    patient: bool,
}

impl Stranding {
    /// The entry is on its way to another broker.
    pub fn address(&mut self, queue: QueueId, entry: Sequence, addressee: Addressee) {
        self.0.entry(queue).or_default().transit.insert(entry, addressee);
    }

    pub fn entry_left(&mut self, queue: QueueId, entry: &Entry) {
        if entry.is_forwarded()
            && let Some(forwarded) = self.0.get_mut(&queue)
        {
            forwarded.transit.remove(&entry.sequence());
        }
    }

    pub fn forget_queue(&mut self, queue: QueueId) {
        self.0.remove(&queue);
    }

    /// Whether a forwarded entry is on offer to a bridge that may not have it. `selections` are the queue's.
    pub fn withholds(
        &mut self,
        unit: &mut Unit,
        queue: QueueId,
        offer: &Offer,
        selections: &[Selection],
    ) -> bool {
        let forwarded = self.0.entry(queue).or_default();
        let addressee = forwarded.transit.get(&offer.entry.sequence()).copied();
        if offer.bound_for.is_none() || offer.bound_for == addressee {
            return false;
        }
        let claimants = || selections.iter().filter(|it| it.bound_for.is_none() || it.bound_for == addressee);
        let asked_for = offer.bound_for != Some(Addressee::named(""));
        if asked_for && !forwarded.patient && claimants().all(|it| it.has_refused(offer.entry.position)) {
            return false;
        }
        forwarded.withheld = forwarded.withheld.saturating_add(1);
        // A claimant with a selector may yet turn it down. Any other must leave first.
        if asked_for && !forwarded.review_is_due && claimants().all(|claimant| claimant.selector.is_some()) {
            forwarded.review_is_due = true;
            let pause = DELAY + DELAY_PER_ENTRY * forwarded.withheld_before;
            unit.set_timer(unit.now() + pause, Timer::ReviewStranded(queue));
        }
        true
    }

    pub fn consumer_left(&mut self, unit: &mut Unit, queue: QueueId) {
        let forwarded = self.0.entry(queue).or_default();
        // A review that is due already is not put off, or consumers that come and go could put it off for ever.
        if !forwarded.review_is_due {
            forwarded.review_is_due = true;
            forwarded.patient = true;
            unit.set_timer(unit.now() + DELAY, Timer::ReviewStranded(queue));
        }
    }

    /// Returns whether the queue's bridges should look again at what they have passed over.
    pub fn review(&mut self, queue: QueueId) -> bool {
        let Some(forwarded) = self.0.get_mut(&queue) else { return false };
        forwarded.review_is_due = false;
        forwarded.patient = false;
        forwarded.withheld_before = std::mem::take(&mut forwarded.withheld);
        forwarded.withheld_before > 0
    }
}
