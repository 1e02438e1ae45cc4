//! Deletes, moves, replays and imports one slice of messages.
//!
//! Only a ready message is touched. It leaves one queue and enters the other in one unit of records, with the count
//! of its action. It goes straight there: no forward, subscription or exchange sees it again.

use ferrymq_proto::record::Progress;

use super::names::{find_queue, queue_to_fill};
use crate::DestinationKind;
use crate::admin::{Cargo, Death, Fate, Import, Objection, Parcel, QueueName, Spot, Tally};
use crate::audit::Stamp;
use crate::entry::{Body, Entry, QueueId};
use crate::master::epoch::{Epoch, Unit};
use crate::master::parts::Parts;
use crate::master::parts::queues::{Claim, Queue, Queues};
use crate::master::parts::room::Shortage;
use crate::master::rules::admission::{self, Candidate, NotAdmitted, Source};
use crate::master::rules::routing::Target;
use crate::master::rules::{publishing, removal};
use crate::message::{Amendment, Head, Home};

enum Verdict {
    Gone,
    Skip(String),
    Take(QueueId, Entry),
}

fn skip(skipped: &mut u64, note: &mut String, why: String) {
    *skipped += 1;
    if note.is_empty() {
        *note = why;
    }
}

fn verdict(epoch: &Epoch, queues: &Queues, Parcel { from, fate }: &Parcel) -> Verdict {
    let Spot::Queue(id, position) = from.0 else { return Verdict::Gone };
    let Some((view, entry)) = queues.view(epoch, id).and_then(|view| Some((view, view.get(position)?)))
    else {
        return Verdict::Gone;
    };
    let obstacle = match (view.claim(position), fate) {
        (Some(Claim::Leaving), _) => return Verdict::Gone,
        (Some(Claim::Held), _) => Some("it is in flight".to_owned()),
        (None, Fate::Delete) => None,
        (None, Fate::Stay(why)) => Some((*why).to_owned()),
        (None, Fate::Go { to, replayed: false, .. })
            if view.is_durable(position) && find_queue(queues, to).is_ok_and(|id| !queues[id].durable) =>
        {
            Some(format!("it is persistent, and {:?} would not outlast a failover", to.to_string()))
        }
        (None, Fate::Go { to, cargo, .. }) => unfit(queues, to, cargo.head()),
    };
    obstacle.map_or(Verdict::Take(id, entry), Verdict::Skip)
}

/// Why the queue can never take this message.
fn unfit(queues: &Queues, to: &QueueName, head: &Head) -> Option<String> {
    match (to, find_queue(queues, to)) {
        (QueueName::Queue(topic), _) if !topic.kind.is_queue() => {
            Some(format!("it does not say which subscription to {:?} it died in", topic.name))
        }
        (_, Ok(id)) => {
            let is_covered = queues[id].filter()?.topics.iter().any(|topic| topic.matches(&head.destination));
            (!is_covered)
                .then(|| format!("{:?} does not take {:?}", to.to_string(), head.destination.to_string()))
        }
        (QueueName::Queue(queue), _) if queue.kind == DestinationKind::Queue => {
            QueueName::plain(&queue.to_string()).err().map(|objection| objection.to_string())
        }
        (_, Err(missing)) => Some(missing.to_string()),
    }
}

pub fn rehearse(epoch: &Epoch, queues: &Queues, parcels: &[Parcel], limit: u64, tally: &mut Tally) {
    for parcel in parcels {
        match (parcel.from.0, verdict(epoch, queues, parcel)) {
            _ if tally.count == limit => return,
            (Spot::Schedule(_), _) | (_, Verdict::Take(..)) => tally.count += 1,
            (_, Verdict::Skip(why)) => skip(&mut tally.skipped, &mut tally.note, why),
            (_, Verdict::Gone) => {}
        }
    }
}

pub fn treat(
    unit: &mut Unit,
    parts: &mut Parts,
    parcels: Vec<Parcel>,
    progress: &mut Progress,
) -> Result<(), Objection> {
    for parcel in parcels {
        match (verdict(unit, &parts.queues, &parcel), parcel.fate) {
            (Verdict::Gone, _) => continue,
            (Verdict::Skip(why), _) => {
                skip(&mut progress.skipped, &mut progress.note, why);
                continue;
            }
            (Verdict::Take(id, entry), Fate::Go { to, cargo, replayed }) => {
                move_one(unit, parts, (id, entry), &to, &cargo, replayed)?;
            }
            (Verdict::Take(id, entry), _) => removal::remove(unit, parts, id, entry),
        }
        progress.count += 1;
    }
    Ok(())
}

fn move_one(
    unit: &mut Unit,
    parts: &mut Parts,
    (id, entry): (QueueId, Entry),
    to: &QueueName,
    cargo: &Cargo,
    replayed: bool,
) -> Result<(), Objection> {
    let target = queue_to_fill(unit, parts, to)?;
    let candidate = match cargo {
        Cargo::Copy(copy) => Candidate::new(Source::Move, copy),
        Cargo::Reference { head, .. } => Candidate::stored(Source::Move, head, entry.body()),
    };
    let home = admit_to(unit, parts, candidate, target)?;
    let keeps_history =
        !replayed && parts.queues.view(unit, id).is_some_and(|view| view.redeliveries(&entry) > 0);
    removal::remove(unit, parts, id, entry);
    let (body, amendment) = match cargo {
        Cargo::Copy(copy) => (unit.store(copy, home), None),
        Cargo::Reference { head, amended } => {
            (entry.body(), amended.then(|| Amendment { head: Some(head.clone()), ..Amendment::default() }))
        }
    };
    let mut moved = entry_for(unit, &parts.queues[target], cargo.head(), body);
    if keeps_history {
        moved = moved.as_suspect();
        moved.failures = entry.failures;
    }
    publishing::enqueue(unit, parts, target, moved, amendment, Some(cargo.head()));
    Ok(())
}

pub fn import(
    unit: &mut Unit,
    parts: &mut Parts,
    into: &QueueName,
    key: &str,
    messages: Vec<Import>,
    progress: &mut Progress,
) -> Result<(), Objection> {
    let source = format!("{key:?} {into}");
    for Import { number, message, redeliveries } in messages {
        let stamp = Stamp::of_imported(&source, number);
        let repeated = parts
            .duplicates
            .contains(unit, stamp)
            .then(|| "it was imported before, under this key".to_owned());
        if let Some(why) = repeated.or_else(|| unfit(&parts.queues, into, &message.head)) {
            skip(&mut progress.skipped, &mut progress.note, why);
            continue;
        }
        admission::check_size(unit, &message)?;
        let target = queue_to_fill(unit, parts, into)?;
        let home = admit_to(unit, parts, Candidate::new(Source::Import, &message), target)?;
        // What is not logged goes with this master, and may then be imported again.
        parts.duplicates.remember(unit, [stamp], home == Home::Log);
        let body = unit.store(&message, home);
        let mut entry = entry_for(unit, &parts.queues[target], &message.head, body);
        entry.failures = redeliveries.try_into().unwrap_or(u16::MAX);
        publishing::enqueue(unit, parts, target, entry, None, Some(&message.head));
        progress.count += 1;
    }
    Ok(())
}

/// Returns where the body belongs.
fn admit_to(
    unit: &mut Unit,
    parts: &mut Parts,
    candidate: Candidate,
    target: QueueId,
) -> Result<Home, Objection> {
    match admission::admit(unit, parts, candidate.bound_for(vec![Target::whole(target)])) {
        Ok(admitted) => Ok(admitted.home),
        Err(NotAdmitted::Refused(refusal)) => Err(refusal.into()),
        Err(NotAdmitted::Short(Shortage::Index)) => {
            Err(Objection::Conflict("the broker is low on memory for messages".to_owned()))
        }
        Err(NotAdmitted::Short(_)) => Err(Objection::Conflict("the broker is low on disk".to_owned())),
    }
}

/// A dead letter is one again in a dead-letter queue. Anywhere else it can expire and die anew.
fn entry_for(epoch: &Epoch, queue: &Queue, head: &Head, body: Body) -> Entry {
    let entry = Entry::new(head, body, epoch.now());
    let is_dead = queue.durable
        && body.home == Home::Log
        && epoch.settings().is_dead_letter_queue(&queue.destination)
        && Death::of(head, &queue.name(), false).is_some_and(|death| !death.rerouted);
    if is_dead { entry.as_dead_letter(epoch.now()) } else { entry }
}
