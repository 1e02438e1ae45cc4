//! Moves ready messages on: to a consumer or a bridge, or out of a queue that is too long or in which they have expired.

use std::time::Duration;

use super::dead_letters::Expiry;
use super::network::outbound;
use super::{dead_letters, shedding};
use crate::entry::QueueId;
use crate::job::Cause;
use crate::master::epoch::{Epoch, SLICE, Unit};
use crate::master::parts::Parts;
use crate::master::parts::consumers::{Audience, Handover, Offer};
use crate::master::parts::queues::Count;

/// When to try again to drop a message that had to wait for other work.
const RETRY: Duration = Duration::from_millis(10);

/// Gives each queue that is awake one slice of work. Each message is a unit of its own.
pub fn run(epoch: &mut Epoch, parts: &mut Parts) {
    // The queues that have waited for a consumer go before those that have only just woken.
    for key in parts.queues.take_askers() {
        let mut turns = 0;
        while let Some(id) = parts.consumers.next_turn(key) {
            turns += 1 + serve(epoch, parts, id);
            if turns >= SLICE {
                parts.queues.ask_for_turns(key);
                break;
            }
        }
    }
    for _ in 0..parts.queues.awake_count() {
        let Some(id) = parts.queues.next_awake() else { break };
        serve(epoch, parts, id);
    }
    parts.queues.release_abandoned(&mut epoch.unit());
    shedding::make_room(&mut epoch.unit(), parts);
}

/// Returns how many messages it has dealt with.
fn serve(epoch: &mut Epoch, parts: &mut Parts, id: QueueId) -> usize {
    let gets_anywhere = |_: &usize| {
        let unit = &mut epoch.unit();
        dispatch_one(unit, parts, id) || drop_one(unit, parts, id)
    };
    let count = (0..SLICE).take_while(gets_anywhere).count();
    if count == SLICE {
        parts.queues.wake(id)
    } else if !awaits_selector(parts, id) {
        parts.queues.end_offers(epoch, id)
    }
    parts.consumers.give_turns(&parts.queues, id);
    parts.consumers.serve_browsers(&mut epoch.unit(), &mut parts.queues, id);
    count
}

/// Whether it got anywhere.
fn dispatch_one(unit: &mut Unit, parts: &mut Parts, id: QueueId) -> bool {
    let Parts { consumers, queues, network, .. } = parts;
    let Some(offer) = consumers.next_offer(unit, queues, &network.transfers, id) else { return false };
    let (entry, now) = (offer.entry, unit.now());
    if entry.is_expired(now) && !queues[id].declaration().is_some_and(|it| it.is_first_offer(&entry, now)) {
        return match dead_letters::try_expire(unit, parts, id, entry) {
            Expiry::Done => true,
            Expiry::Busy => false,
            Expiry::Postponed => {
                parts.consumers.decline(id, &offer);
                true
            }
        };
    }
    if entry.is_forwarded()
        && consumers
            .audience(id)
            .is_some_and(|it| network.stranding.withholds(unit, id, &offer, &it.selections))
    {
        consumers.decline(id, &offer);
        return true;
    }
    hand_over(unit, parts, id, &offer)
}

fn hand_over(unit: &mut Unit, parts: &mut Parts, id: QueueId, offer: &Offer) -> bool {
    let Parts { consumers, queues, sessions, .. } = parts;
    let entry = offer.entry;
    let Some(key) = offer.recipient else {
        consumers.leave_to_owner(unit, queues, id, offer);
        return true;
    };
    // A transfer is logged before it is sent, which does all that a mark would.
    let is_transfer = offer.bound_for.is_some();
    if sessions.lacks_number_for(id, &entry)
        || !(is_transfer || queues.clear_for_delivery(unit, id, entry.position, consumers.window(id)))
    {
        return false;
    }
    let starts_group = consumers.accept(unit, queues, id, offer, key) && queues[id].filter().is_none();
    if is_transfer {
        outbound::begin(unit, parts, key, id, &entry);
    } else {
        let ticket = sessions.present_ticket(key.0, &queues[id], &entry);
        consumers.deliver(unit, queues, key, id, Handover { entry, starts_group, ticket });
    }
    true
}

fn awaits_selector(parts: &Parts, id: QueueId) -> bool {
    parts.consumers.audience(id).is_some_and(Audience::awaits_selector)
}

/// Whether the queue was too long.
fn drop_one(unit: &mut Unit, parts: &mut Parts, id: QueueId) -> bool {
    !awaits_selector(parts, id) && (drop_oldest(unit, parts, id) || drop_head(unit, parts, id))
}

/// Drops one message if the queue's policy says so.
fn drop_oldest(unit: &mut Unit, parts: &mut Parts, id: QueueId) -> bool {
    let Some(entry) = parts.queues.over_policy_limit(unit, id) else { return false };
    shedding::drop_message(unit, parts, id, entry, "it is at its limit");
    true
}

/// Dead-letters one message if the queue is longer than declared.
fn drop_head(unit: &mut Unit, parts: &mut Parts, id: QueueId) -> bool {
    let Some(entry) = parts.queues.over_declared_limit(unit, id) else { return false };
    if unit.is_busy() {
        parts.queues.watch_expiry(unit, id, Some(unit.now() + RETRY));
        return false;
    }
    parts.queues.count(id, Count::Dropped, unit.now());
    dead_letters::dead_letter(unit, parts, id, entry, Cause::Overflow);
    true
}
