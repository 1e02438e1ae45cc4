//! Puts references to a stored body in queues, or in the schedule.

use ferrymq_proto::record::record::Kind;

use super::routing::Target;
use crate::DestinationKind;
use crate::durable::{Schedule, ScheduleKey};
use crate::entry::{Body, Entry, QueueId};
use crate::master::epoch::{Unit, Waiter};
use crate::master::parts::Parts;
use crate::message::{Amendment, Head, Home};
use crate::timetable::{Timetable, Turn, job_hash};

/// Where a message is to go.
pub enum Plan {
    Queues(Vec<Target>),
    /// `owner` and `sender` are as in [`Schedule`].
    Schedule {
        timetable: Timetable,
        owner: u64,
        sender: u64,
    },
}

impl Plan {
    pub fn targets(&self) -> &[Target] {
        if let Self::Queues(targets) = self { targets } else { &[] }
    }

    pub fn into_targets(self) -> Vec<Target> {
        if let Self::Queues(targets) = self { targets } else { Vec::new() }
    }
}

/// Writes a schedule, or its next turn.
pub fn schedule(unit: &mut Unit, key: ScheduleKey, schedule: Schedule) {
    unit.write(Kind::Schedule(schedule.record(key)));
    unit.eventually(Waiter::Scheduled(key));
}

/// Takes over the caller's reference to the body. If the message `is_late`, its time to live starts again.
pub fn carry_out(unit: &mut Unit, parts: &mut Parts, plan: Plan, head: &Head, body: Body, is_late: bool) {
    match plan {
        Plan::Schedule { timetable, owner, sender } => {
            let Turn { due, repeats_left } = timetable.first(unit.now());
            let job = job_hash(&head.id.to_string());
            schedule(unit, (due, body.id), Schedule { size: body.size, repeats_left, job, owner, sender });
        }
        Plan::Queues(targets) => {
            let ttl = head.route.as_ref().and_then(|route| route.ttl).filter(|_| is_late);
            let expires = ttl.map(|ttl| unit.now() + ttl).filter(|&at| Some(at) != head.expires);
            if expires.is_some() {
                let amendment = Amendment { expires: Some(expires), ..Amendment::default() };
                let head = Head { expires, ..head.clone() };
                let entry = Entry::new(&head, body, unit.now());
                return publish(unit, parts, &head, entry, targets, Some(&amendment));
            }
            let entry = Entry::new(head, body, unit.now());
            publish(unit, parts, head, entry, targets, None);
            parts.retained.offer(unit, head, entry);
        }
    }
}

/// Adds a copy of the entry to each target, taking over the caller's reference to the body. `head` is as amended.
pub fn publish(
    unit: &mut Unit,
    parts: &mut Parts,
    head: &Head,
    entry: Entry,
    targets: Vec<Target>,
    amendment: Option<&Amendment>,
) {
    if head.destination.kind == DestinationKind::Topic {
        parts.topics.count_published(&head.destination, unit.now());
    }
    unit.share(entry.body(), targets.len());
    for Target { queue, renamed, ticket } in targets {
        let mut amendment = amendment.cloned();
        if renamed.is_some() {
            amendment.get_or_insert_default().destination = renamed;
        }
        let entry = ticket.map_or(entry, |ticket| entry.with_ticket(ticket));
        enqueue(unit, parts, queue, entry, amendment, Some(head));
    }
}

/// Gives the entry its place at the end of the queue. Without `head`, selectors have to read the message.
pub fn enqueue(
    unit: &mut Unit,
    parts: &mut Parts,
    id: QueueId,
    entry: Entry,
    amendment: Option<Amendment>,
    head: Option<&Head>,
) {
    let (queue, sequence) = (&parts.queues[id], unit.allocate(1));
    let mut entry = entry.placed(sequence, queue.policy.prioritized, amendment.is_some());
    if let Some(declaration) = queue.declaration() {
        entry = declaration.tailor(entry, head, unit.now());
    }
    entry = parts.sessions.issue_ticket(id, queue, entry);
    let home = entry.body().home;
    if let Some(amendment) = amendment {
        let bytes = amendment.encode();
        if home == Home::Log {
            parts.room.charge(2, bytes.len() as u64);
        }
        unit.store_amendment(sequence, bytes, home);
    }
    if let Some(head) = head {
        parts.consumers.adding(id, entry.position, queue.contents.last[entry.position.rank()], head);
    }
    let is_news = home == Home::Scratch && head.is_some_and(|head| head.notice.is_some());
    parts.queues.add(unit, id, entry, parts.consumers.window(id), is_news);
}
