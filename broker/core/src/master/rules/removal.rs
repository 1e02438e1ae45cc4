//! Takes a message out of its queue for good, and passes on the room that this makes.

use crate::entry::{Entry, QueueId};
use crate::master::epoch::Unit;
use crate::master::parts::Parts;
use crate::master::parts::queues::Count;
use crate::message::Home;
use crate::session::Qos;

pub fn consume(unit: &mut Unit, parts: &mut Parts, id: QueueId, entry: Entry) {
    parts.queues.count(id, Count::Dequeued, unit.now());
    remove(unit, parts, id, entry);
}

pub fn remove(unit: &mut Unit, parts: &mut Parts, id: QueueId, entry: Entry) {
    leave(unit, parts, id, entry);
    parts.queues.erase(unit, id, entry.position);
}

/// The entry no longer counts, but keeps its body until it is erased.
pub fn leave(unit: &mut Unit, parts: &mut Parts, id: QueueId, entry: Entry) {
    release_if_abandoned(unit, parts, id, &entry);
    parts.queues.leave(id, &entry, unit.now());
    parts.network.stranding.entry_left(id, &entry);
    parts.room.queue_freed(id);
    parts.room.index_freed();
    if parts.room.debt() > 0 && entry.body().home == Home::Log {
        parts.room.credit();
    }
}

/// A session's exactly-once message is leaving unanswered: expired, dropped or purged. If the client has its packet
/// number, it would take the next message of that number for a repeat.
fn release_if_abandoned(unit: &mut Unit, parts: &mut Parts, id: QueueId, entry: &Entry) {
    let Some(ticket) = entry.ticket().filter(|ticket| ticket.qos == Qos::ExactlyOnce) else { return };
    let Some(view) = parts.queues.view(unit, id).filter(|_| !parts.sessions.lacks_number_for(id, entry))
    else {
        return;
    };
    if view.claim(entry.position).is_some() || view.redeliveries(entry) > 0 {
        parts.sessions.release_number(unit, id, ticket.number);
        fit_session_window(unit, parts, id);
    }
}

/// The number of a session's unanswered releases has changed, and with it its consumer's prefetch.
pub fn fit_session_window(unit: &mut Unit, parts: &mut Parts, id: QueueId) {
    if let Some((key, prefetch)) = parts.sessions.get(id).and_then(|it| Some((it.consumer?, it.prefetch()))) {
        parts.consumers.set_prefetch(unit, &mut parts.queues, key, prefetch);
    }
}
