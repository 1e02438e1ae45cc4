//! Expiry, and the move to a dead-letter queue or exchange.
//!
//! A durable message moves by reference, in one unit of records: its body is not written again, and an amendment
//! says where it came from and why. A message that was live state is read and logged as a persistent one.
//!
//! A dead-letter exchange routes by the message's head, so the entry is held while that is read. Then it leaves its
//! queue and enters the others in one unit, under a new head.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::access::Permissions;
use super::admission::{self, Candidate, Source};
use super::routing::{self, Target};
use super::{advisories, destinations, publishing, removal};
use crate::Destination;
use crate::admin::obituary;
use crate::command::Rejection;
use crate::destination::NAME_BYTES_MAX;
use crate::entry::{Entry, QueueId};
use crate::job::{Cause, Farewell, Job, Rerouting, Rewritten, is_cycle};
use crate::master::epoch::{Epoch, Timer, Unit};
use crate::master::parts::Parts;
use crate::master::parts::queues::{Count, Queue};
use crate::message::{Amendment, Envelope, Home, Properties, Value};
use crate::settings::DeadLetterTarget;
use crate::topology::Overflow;

/// How long a dead letter rests after it has been rejected again.
const REJECTED_AGAIN_DELAY: Duration = Duration::from_secs(5);
const CAUSE_CHARS_MAX: usize = 4096;

/// Expires a slice of the queue, each message in a unit of its own.
pub fn expire_due(epoch: &mut Epoch, parts: &mut Parts, id: QueueId) {
    let due = parts.queues.expired(&mut epoch.unit(), id);
    for entry in due {
        if !try_expire(&mut epoch.unit(), parts, id, entry) {
            break;
        }
    }
}

/// Expires a ready entry, unless that must wait for other work. The queue's expiry timer tries again.
pub fn try_expire(unit: &mut Unit, parts: &mut Parts, id: QueueId, entry: Entry) -> bool {
    let is_free = !unit.is_busy();
    if is_free {
        dead_letter(unit, parts, id, entry, Cause::Expired);
    }
    is_free
}

/// Takes the entry out of its queue, and to wherever its declaration or else its policy says.
pub fn dead_letter(unit: &mut Unit, parts: &mut Parts, id: QueueId, entry: Entry, cause: Cause) {
    let Some((queue, view)) = parts.queues.get(id).zip(parts.queues.view(unit, id)) else { return };
    let Some(declaration) = queue.declaration() else { return by_policy(unit, parts, id, entry, cause) };
    if let Some(mut rerouting) =
        Rerouting::new(&queue.destination, &declaration.options, &cause, entry.body(), unit.now())
    {
        rerouting.held = Some((id, entry.position));
        rerouting.by_reference = view.is_durable(entry.position);
        if view.claim(entry.position).is_none() {
            parts.queues.hold(id, &entry);
        }
        return unit.start_job(Job::reroute(entry.locator(), rerouting));
    }
    // A JMS client counts on finding what it has given up on, and an operator on what `max_deliveries` stops.
    let is_dropped = match cause {
        Cause::Rejected(_) => false,
        Cause::Undeliverable => {
            declaration.drops_dead_letters && declaration.options.delivery_limit.is_some()
        }
        _ => declaration.drops_dead_letters,
    };
    if !is_dropped {
        return by_policy(unit, parts, id, entry, cause);
    }
    if matches!(cause, Cause::Expired) {
        parts.queues.count(id, Count::Expired, unit.now());
    }
    removal::remove(unit, parts, id, entry);
}

fn by_policy(unit: &mut Unit, parts: &mut Parts, id: QueueId, entry: Entry, cause: Cause) {
    if entry.is_dead_letter() && matches!(cause, Cause::Discarded | Cause::Overflow) {
        return removal::remove(unit, parts, id, entry);
    }
    if entry.is_dead_letter() {
        // There is nowhere further to go, and dropping it would lose it.
        parts.queues.count_failure(unit, id, entry);
        return unit.set_timer(unit.now() + REJECTED_AGAIN_DELAY, Timer::Redeliver(id, entry.position));
    }
    let Some(queue) = parts.queues.get(id) else { return };
    let (policy, expired) = (&queue.policy, matches!(cause, Cause::Expired));
    let is_wanted = (policy.process_expired || !expired)
        && (policy.process_non_persistent || entry.is_persistent())
        && !queue.is_fleeting_subscription();
    let target = match &policy.dead_letter {
        DeadLetterTarget::Shared(name) if is_wanted => Some(Destination::queue(name.as_str())),
        DeadLetterTarget::Individual(prefix) if is_wanted => {
            Some(individual_queue(prefix, &queue.destination))
        }
        _ => None,
    };
    let repeat = matches!(cause, Cause::Rejected(Rejection { repeat: true, .. }));
    let mut copy_to = target.map(|target| (target, obituary(&entry, queue, cause)));
    let advisories = advisories::listening_to_end(parts, &queue.destination, expired, copy_to.is_some());
    if expired {
        parts.queues.count(id, Count::Expired, unit.now());
    }
    if copy_to.is_some() {
        parts.queues.count(id, Count::DeadLettered { repeat }, unit.now());
    }

    let mut kept = None;
    if parts.queues.is_durable(unit, id, entry.position) {
        removal::remove(unit, parts, id, entry);
        if let Some((target, amendment)) = copy_to.take() {
            let (target, dead) =
                (destinations::named_queue(unit, parts, &target), entry.as_dead_letter(unit.now()));
            publishing::enqueue(unit, parts, target, dead, Some(amendment), None);
        }
    } else if copy_to.is_some() || !advisories.is_empty() {
        removal::leave(unit, parts, id, entry);
        kept = Some((id, entry.position));
    } else {
        removal::remove(unit, parts, id, entry);
    }
    if kept.is_some() || !advisories.is_empty() {
        unit.start_job(Job::farewell(
            entry.locator(),
            Farewell { kept, advisories, copy_to, head: None, copy: None },
        ));
    }
}

/// The message has been read.
pub fn finish_farewell(unit: &mut Unit, parts: &mut Parts, farewell: Farewell) {
    if let Some(((target, _), copy)) = farewell.copy_to.zip(farewell.copy) {
        let target = destinations::named_queue(unit, parts, &target);
        let candidate = Candidate::new(Source::Broker, &copy).bound_for(vec![Target::whole(target)]);
        let home = admission::admit_accepted(unit, parts, candidate).home;
        let entry = Entry::new(&copy.head, unit.store(&copy, home), unit.now()).as_dead_letter(unit.now());
        publishing::enqueue(unit, parts, target, entry, None, Some(&copy.head));
    }
    if let Some(head) = farewell.head {
        advisories::message_ended(unit, parts, farewell.advisories, &head);
    }
    if let Some((queue, position)) = farewell.kept {
        parts.queues.erase(unit, queue, position);
    }
}

/// A send has been refused for want of room in this queue, which may want it dead-lettered.
pub fn refused(unit: &mut Unit, parts: &Parts, id: QueueId, envelope: &Envelope) {
    let queue = &parts.queues[id];
    let Some(options) = queue.options().filter(|it| it.overflow == Overflow::RejectPublishDlx) else {
        return;
    };
    let body = unit.store(envelope, Home::Scratch);
    match Rerouting::new(&queue.destination, options, &Cause::Overflow, body, unit.now()) {
        Some(rerouting) => unit.start_job(Job::reroute(body.locator(), rerouting)),
        None => unit.release(body),
    }
}

/// The message has been read, and has this death in its history.
pub fn finish_rerouting(unit: &mut Unit, parts: &mut Parts, rerouting: Rerouting) {
    let Rerouting { queue, cause, held, body, rewritten, .. } = rerouting;
    let source = held.and_then(|(id, position)| Some((id, parts.queues.entry(unit, id, position)?)));
    match (held, source) {
        (None, _) => unit.release(body),
        // Its queue has been deleted.
        (Some(_), None) => return,
        _ => {}
    }
    let (head, copy) = match &rewritten {
        Some(Rewritten::Head(head)) => (&**head, None),
        Some(Rewritten::Copy(copy)) => (&copy.head, Some(&**copy)),
        None => return source.map_or((), |(id, entry)| removal::remove(unit, parts, id, entry)),
    };
    let mut targets =
        Vec::from_iter(head.route.iter().flat_map(|route| routing::follow_route(parts, route, head)));
    targets.retain(|target| !is_cycle(head, &parts.queues[target.queue].destination));

    // A queue's dead letters pass an exchange with the rights of the user who declared that.
    let declaration = parts.queues.named(&queue).and_then(|id| parts.queues[id].declaration());
    let declarer = declaration.and_then(|it| Permissions::of_user(unit, parts, &it.declarer));
    let denial = declarer.and_then(|user| user.may_reach(&targets).err());
    if let Some(refusal) = &denial {
        tracing::warn!(queue = ?queue.name, "kept a dead letter from its exchange: {refusal}");
    }
    let is_unrouted = targets.is_empty() && declaration.is_some_and(|it| it.options.keeps_dead_letters);
    if denial.is_some() || is_unrouted {
        return source.map_or((), |(id, entry)| by_policy(unit, parts, id, entry, cause));
    }

    if let Some((id, entry)) = source {
        if matches!(cause, Cause::Expired) {
            parts.queues.count(id, Count::Expired, unit.now());
        }
        if !targets.is_empty() {
            parts.queues.count(id, Count::DeadLettered { repeat: false }, unit.now());
        }
        removal::remove(unit, parts, id, entry);
    }
    let stored = copy.is_none().then_some(body.home);
    let candidate =
        Candidate { source: Source::Broker, head, size: body.size, targets: Some(targets), stored };
    let admitted = admission::admit_accepted(unit, parts, candidate);
    let (body, amendment) = match copy {
        Some(copy) => (unit.store(copy, admitted.home), None),
        None => (body, Some(Amendment { head: Some(Box::new(head.clone())), ..Amendment::default() })),
    };
    let entry = Entry::new(head, body, unit.now());
    publishing::publish(unit, parts, head, entry, admitted.plan.into_targets(), amendment.as_ref());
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
        original_destination: origin.own_name().cloned(),
        // A replay goes where these say, so none from the producer or an earlier death may stay.
        remove_properties: [obituary::CLIENT_ID, obituary::SUBSCRIPTION].map(str::to_owned).into(),
        expires: Some(None),
        set_properties: properties,
        ..Amendment::default()
    }
}
