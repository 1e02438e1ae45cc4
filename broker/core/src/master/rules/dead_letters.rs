//! Expiry, and the move to a dead-letter queue or exchange.
//!
//! A durable message moves by reference, in one unit of records: its body is not written again, and an amendment
//! says where it came from and why. A message that was live state is read and logged as a persistent one.
//!
//! A dead-letter exchange routes by the message's head, so the entry is held while that is read. Then it leaves its
//! queue and enters the others in one unit, under a new head.
//!
//! On a full disk a move may have to wait. Admission judges it by where its queue's last dead letter went, which is
//! known without reading the message.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::access::Permissions;
use super::admission::{self, Candidate, Source, Urgency};
use super::routing::{self, Target};
use super::{advisories, destinations, publishing, removal};
use crate::Destination;
use crate::admin::obituary;
use crate::command::Rejection;
use crate::destination::NAME_BYTES_MAX;
use crate::entry::{Entry, QueueId};
use crate::job::{Cause, Farewell, Job, Rerouting, Rewritten, is_cycle};
use crate::master::epoch::{Answer, Epoch, SLICE, Timer, Unit};
use crate::master::parts::Parts;
use crate::master::parts::postponed::Outlet;
use crate::master::parts::queues::{Count, Queue};
use crate::message::{Amendment, Envelope, Home, Properties, Value};
use crate::settings::{DEAD_LETTER_QUEUE, DeadLetterTarget};
use crate::topology::Overflow;

/// How long a dead letter rests after it has been rejected again.
const REJECTED_AGAIN_DELAY: Duration = Duration::from_secs(5);
const CAUSE_CHARS_MAX: usize = 4096;
const QUEUES_PER_RETRY: usize = 256;

pub enum Expiry {
    Done,
    /// It must wait for other work. The queue's expiry timer tries again.
    Busy,
    /// It must wait for room on the disk, and stays ready meanwhile.
    Postponed,
}

/// Expires a slice of the queue, each message in a unit of its own.
pub fn expire_due(epoch: &mut Epoch, parts: &mut Parts, id: QueueId) {
    let due = parts.queues.expired(&mut epoch.unit(), id);
    for entry in due {
        let unit = &mut epoch.unit();
        match try_expire(unit, parts, id, entry) {
            Expiry::Done => {}
            Expiry::Busy => return,
            Expiry::Postponed => return parts.queues.stop_watching_expiry(unit, id),
        }
    }
}

/// Expires a ready entry, unless that must wait.
pub fn try_expire(unit: &mut Unit, parts: &mut Parts, id: QueueId, entry: Entry) -> Expiry {
    if !has_room(unit, parts, id, Urgency::Nobody) {
        parts.postponed.add_queue(unit, id);
        return Expiry::Postponed;
    }
    if unit.is_busy() {
        return Expiry::Busy;
    }
    move_out(unit, parts, id, entry, Cause::Expired);
    Expiry::Done
}

/// Takes the entry out of its queue, and to wherever its declaration or else its policy says. If the disk has no room
/// for that, the entry is held until it has.
pub fn dead_letter(unit: &mut Unit, parts: &mut Parts, id: QueueId, entry: Entry, cause: Cause) {
    if parts.postponed.first(id).is_none() && has_room(unit, parts, id, urgency(&cause)) {
        return move_out(unit, parts, id, entry, cause);
    }
    if parts.queues.view(unit, id).is_some_and(|view| view.claim(entry.position).is_none()) {
        parts.queues.hold(id, &entry);
    }
    parts.postponed.add(unit, id, entry.position, cause);
}

fn urgency(cause: &Cause) -> Urgency {
    if matches!(cause, Cause::Overflow) { Urgency::Nobody } else { Urgency::Settlement }
}

/// Whether the queue's next dead letter may be written now. One that is dropped always may.
fn has_room(epoch: &Epoch, parts: &Parts, id: QueueId, urgency: Urgency) -> bool {
    match parts.postponed.outlet(id) {
        None => true,
        Some(Outlet::Unknown) => admission::may_get_ahead(epoch, parts, urgency),
        Some(Outlet::Queue { id, bytes }) => admission::may_write_own(epoch, parts, urgency, [id], bytes),
    }
}

/// Remembers where a dead letter of the queue has gone, if the disk is full. Of several queues, the longest counts.
fn note_outlet(parts: &mut Parts, id: QueueId, targets: &[QueueId], bytes: u64) {
    if !parts.room.is_full(Home::Log) {
        return;
    }
    let longest = targets.iter().copied().max_by_key(|&target| parts.queues[target].contents.total.messages);
    parts.postponed.set_outlet(id, longest.map(|id| Outlet::Queue { id, bytes }));
}

/// Goes on with the dead letters that have waited for room, as far as there is some.
pub fn retry_postponed(epoch: &mut Epoch, parts: &mut Parts) {
    let waiting = parts.postponed.next_to_retry(&mut epoch.unit(), QUEUES_PER_RETRY);
    for id in waiting {
        if epoch.is_busy() {
            break;
        }
        parts.postponed.retried(id);
        let has_more = (0..SLICE).all(|_| move_postponed(&mut epoch.unit(), parts, id));
        if !has_more && parts.postponed.first(id).is_none() && has_room(epoch, parts, id, Urgency::Nobody) {
            parts.postponed.remove_queue(id);
            expire_due(epoch, parts, id);
        }
    }
    for (to, request) in parts.postponed.take_confirmable() {
        epoch.unit().answer(to, request, Ok(Answer::DONE));
    }
}

/// Whether the queue's first held dead letter has gone.
fn move_postponed(unit: &mut Unit, parts: &mut Parts, id: QueueId) -> bool {
    let may_go = |(_, cause)| !unit.is_busy() && has_room(unit, parts, id, urgency(cause));
    if !parts.postponed.first(id).is_some_and(may_go) {
        return false;
    }
    if let Some((position, cause)) = parts.postponed.take_first(id)
        && let Some(entry) = parts.queues.entry(unit, id, position)
    {
        move_out(unit, parts, id, entry, cause);
    }
    true
}

fn move_out(unit: &mut Unit, parts: &mut Parts, id: QueueId, entry: Entry, cause: Cause) {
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
        if parts.room.is_full(Home::Log) && parts.postponed.outlet(id).is_none() {
            parts.postponed.set_outlet(id, Some(Outlet::Unknown));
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
            let own = individual_queue(prefix, &queue.destination);
            let may_exist =
                parts.queues.named(&own).is_some() || destinations::check_room(unit, parts).is_ok();
            Some(if may_exist { own } else { Destination::queue(DEAD_LETTER_QUEUE) })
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

    let is_durable = parts.queues.is_durable(unit, id, entry.position);
    if let Some((target, _)) = &copy_to {
        // The queue is made now, while the limit on destinations is known to allow it.
        let target = destinations::named_queue(unit, parts, target);
        let copied = if is_durable { 0 } else { entry.size.into() };
        if !is_durable {
            parts.room.charge(2, copied);
        }
        note_outlet(parts, id, &[target], copied);
    }

    let mut kept = None;
    if is_durable {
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

/// A send has been refused for want of room in this queue, which may want it dead-lettered. A full disk takes no
/// new message that way either.
pub fn refused(unit: &mut Unit, parts: &Parts, id: QueueId, envelope: &Envelope) {
    if parts.room.is_full(Home::Log) {
        return;
    }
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
        (Some((id, _)), _) => {
            if parts.postponed.outlet(id) == Some(Outlet::Unknown) {
                parts.postponed.set_outlet(id, None);
            }
        }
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
    let written = parts.room.written();
    let queues = Vec::from_iter(admitted.plan.targets().iter().map(|target| target.queue));
    if copy.is_some() && admitted.home == Home::Log {
        parts.room.charge(queues.len() as u64, body.size.into());
    }
    let (body, amendment) = match copy {
        Some(copy) => (unit.store(copy, admitted.home), None),
        None => (body, Some(Amendment { head: Some(Box::new(head.clone())), ..Amendment::default() })),
    };
    let entry = Entry::new(head, body, unit.now());
    publishing::publish(unit, parts, head, entry, admitted.plan.into_targets(), amendment.as_ref());
    let bytes = parts.room.written() - written;
    if let Some((id, _)) = source.filter(|_| bytes > 0) {
        note_outlet(parts, id, &queues, bytes / queues.len().max(1) as u64);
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
        original_destination: origin.own_name().cloned(),
        // A replay goes where these say, so none from the producer or an earlier death may stay.
        remove_properties: [obituary::CLIENT_ID, obituary::SUBSCRIPTION].map(str::to_owned).into(),
        expires: Some(None),
        set_properties: properties,
        ..Amendment::default()
    }
}
