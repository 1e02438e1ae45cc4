//! Expiry, and the move to a dead-letter queue.
//!
//! A durable message moves by reference, in one unit of records: its body is not written again, and an amendment
//! says where it came from and why. A message that was live state is read and logged as a persistent one.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::Master;
use super::dispatch::SLICE;
use super::job::Job;
use super::queue::Queue;
use super::tally::Count;
use super::timers::Timer;
use crate::admin::obituary;
use crate::command::Rejection;
use crate::destination::NAME_BYTES_MAX;
use crate::entry::{Body, Entry, QueueId};
use crate::message::{Amendment, Envelope, Properties, Value};
use crate::settings::DeadLetterTarget;
use crate::{Destination, Timestamp};

/// The least time between two looks at one queue for expired messages. Dispatch makes its own check.
const EXPIRY_INTERVAL: Duration = Duration::from_millis(100);
/// How long a dead letter rests after it has been rejected again.
const REJECTED_AGAIN_DELAY: Duration = Duration::from_secs(5);
const CAUSE_CHARS_MAX: usize = 4096;

#[derive(Clone)]
pub(super) enum Cause {
    Expired,
    Rejected(Rejection),
    /// It has had its policy's `max_deliveries`.
    Undeliverable,
    /// Rejected by a client that does not count on a dead-letter queue.
    Discarded,
    /// Its queue is longer than it was declared.
    Overflow,
}

/// What is left to do for a message that has left its queue, once it has been read.
pub(super) struct Farewell {
    /// A live entry stays in its backlog until then, to keep its body.
    pub keeps: Option<(QueueId, Entry)>,
    pub advisories: Vec<Destination>,
    /// The dead-letter queue that gets a copy.
    pub copy_to: Option<(Destination, Amendment)>,
}

impl Master {
    /// Makes sure that the queue is looked at once `expires` has come.
    pub(super) fn watch_expiry(&mut self, id: QueueId, expires: Option<Timestamp>) {
        let (Some(queue), Some(at)) = (self.queues.get_mut(&id), expires) else { return };
        if queue.expiry_timer.is_none_or(|set| at + EXPIRY_INTERVAL < set) {
            self.timers.cancel(queue.expiry_timer.replace(at), Timer::Expire(id));
            self.timers.set(at, Timer::Expire(id));
        }
    }

    pub(super) fn expire_due(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.expiry_timer = None;
        let view = queue.stock.view(self.durable.queue(id));
        let expired = view.backlogs().flat_map(|backlog| backlog.expired(self.now));
        let ready = expired
            .filter(|entry| entry.sequence() <= view.horizon() && view.claim(entry.position).is_none());
        let due: Vec<Entry> = ready.filter_map(|entry| view.get(entry.position)).take(SLICE).collect();
        let pause = if due.len() == SLICE { Duration::from_millis(1) } else { EXPIRY_INTERVAL };
        let next = view.backlogs().filter_map(|backlog| backlog.earliest_expiry()).min();
        self.watch_expiry(id, next.map(|at| at.max(self.now + pause)));
        for entry in due {
            if !self.try_expire(id, entry) {
                break;
            }
        }
        self.wake(id);
    }

    /// Expires a ready entry, unless that must wait for other work. The queue's expiry timer tries again.
    pub(super) fn try_expire(&mut self, id: QueueId, entry: Entry) -> bool {
        let free = !self.journal.is_congested() && self.has_room_for_jobs();
        if free {
            self.expire(id, entry);
            self.journal.seal();
        }
        free
    }

    pub(super) fn expire(&mut self, id: QueueId, entry: Entry) {
        self.dead_letter(id, entry, Cause::Expired);
    }

    /// Takes the entry out of its queue, and to wherever its declaration or else its policy says.
    pub(super) fn dead_letter(&mut self, id: QueueId, entry: Entry, cause: Cause) {
        if !self.dead_letter_as_declared(id, entry, &cause) {
            self.dead_letter_by_policy(id, entry, cause);
        }
    }

    pub(super) fn dead_letter_by_policy(&mut self, id: QueueId, entry: Entry, cause: Cause) {
        if entry.is_dead_letter() && matches!(cause, Cause::Discarded | Cause::Overflow) {
            return self.remove(id, entry);
        }
        if entry.is_dead_letter() {
            // There is nowhere further to go, and dropping it would lose it.
            self.count_failure(id, entry);
            return self.redeliver_after(REJECTED_AGAIN_DELAY, id, entry.position);
        }
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let (source, policy) = (queue.destination.clone(), &queue.policy);
        let expired = matches!(cause, Cause::Expired);
        let wanted = (policy.process_expired || !expired)
            && (policy.process_non_persistent || entry.is_persistent())
            && !queue.is_fleeting_subscription();
        let target = match &policy.dead_letter {
            DeadLetterTarget::Shared(name) if wanted => Some(Destination::queue(name.as_str())),
            DeadLetterTarget::Individual(prefix) if wanted => Some(individual_queue(prefix, &source)),
            _ => None,
        };
        let repeat = matches!(cause, Cause::Rejected(Rejection { repeat: true, .. }));
        if expired {
            self.totals.count(queue, Count::Expired, self.now);
        }
        if target.is_some() {
            self.totals.count(queue, Count::DeadLettered { repeat }, self.now);
        }
        let mut copy_to = target.map(|target| (target, obituary(&entry, queue, cause)));
        let advisories = self.message_advisories(&source, expired, copy_to.is_some());

        let mut keeps = None;
        if self.is_durable(id, entry.position) {
            self.remove(id, entry);
            if let Some((target, amendment)) = copy_to.take() {
                let target = self.named_queue(&target);
                self.enqueue(target, entry.as_dead_letter(self.now), Some(amendment), None);
            }
        } else if copy_to.is_some() || !advisories.is_empty() {
            self.leave(id, entry);
            keeps = Some((id, entry));
        } else {
            self.remove(id, entry);
        }
        if keeps.is_some() || !advisories.is_empty() {
            self.start_job(Job::farewell(entry.locator(), Farewell { keeps, advisories, copy_to }));
        }
    }

    /// Logs the dead letter of a message that was live state.
    pub(super) fn bury_copy(&mut self, target: &Destination, copy: &Envelope) {
        let body = self.log_copy(copy);
        let target = self.named_queue(target);
        let entry = Entry::new(&copy.head, body, self.now).as_dead_letter(self.now);
        self.enqueue(target, entry, None, Some(&copy.head));
    }

    /// The unit that this begins must put the body in a durable queue.
    pub(super) fn log_copy(&mut self, copy: &Envelope) -> Body {
        let body = self.allocate_logged(copy);
        for piece in 0..body.pieces().count() {
            self.stage_piece(body, copy, piece);
            self.journal.seal();
        }
        self.unstage(body);
        body
    }
}

/// A subscription's topic may be a pattern or a composite; its dead-letter queue must have a plain name, and one
/// within the limit.
fn individual_queue(prefix: &str, source: &Destination) -> Destination {
    let plain = |segment| if matches!(segment, "*" | ">") { "_" } else { segment };
    let name = source.name.split('.').map(plain).collect::<Vec<_>>().join(".").replace(',', "_");
    let mut name = format!("{prefix}{name}");
    if name.len() > NAME_BYTES_MAX {
        let hash = format!("-{:016x}", xxh3_64(name.as_bytes()));
        let kept = (0..=NAME_BYTES_MAX - hash.len()).rfind(|&at| name.is_char_boundary(at));
        name.replace_range(kept.unwrap_or(0).., &hash);
    }
    Destination::queue(name)
}

fn obituary(entry: &Entry, origin: &Queue, cause: Cause) -> Amendment {
    let (failures, expires) = (u32::from(entry.failures), entry.expires().unwrap_or_default().0);
    let (why, deliveries) = match cause {
        Cause::Expired => (format!("Message Expired. Expiration:{expires}"), failures),
        Cause::Undeliverable => {
            (format!("Delivery[{}] reached the policy's max_deliveries", failures + 1), failures + 1)
        }
        Cause::Discarded => ("Rejected by its consumer, without requeue".to_owned(), failures + 1),
        Cause::Overflow => ("The queue was at its x-max-length".to_owned(), failures),
        Cause::Rejected(Rejection { cause, deliveries, .. }) => {
            (cause.chars().take(CAUSE_CHARS_MAX).collect(), deliveries.unwrap_or(0).max(failures + 1))
        }
    };
    let mut properties = Properties::default();
    properties.set(obituary::CAUSE, Value::Text(why));
    properties.set(obituary::DELIVERIES, Value::Int(deliveries.try_into().unwrap_or(i32::MAX)));
    if expires != 0 {
        properties.set(obituary::EXPIRATION, Value::Long(expires as i64));
    }
    if !entry.is_persistent() {
        properties.set(obituary::MODE, "NON_PERSISTENT".into());
    }
    if let Some(subscription) = origin.definition() {
        properties.set(obituary::CLIENT_ID, subscription.client_id.as_str().into());
        properties.set(obituary::SUBSCRIPTION, subscription.name.as_str().into());
    }
    Amendment {
        // A subscription's messages name their own topics.
        original_destination: origin.filter.is_none().then(|| origin.destination.clone()),
        // A replay goes where these say, so none from the producer or an earlier death may stay.
        remove_properties: [obituary::CLIENT_ID, obituary::SUBSCRIPTION].map(str::to_owned).into(),
        expires: Some(None),
        set_properties: properties,
        ..Amendment::default()
    }
}
