//! Deletes, moves, replays and imports one slice of messages.
//!
//! Only a ready message is touched. It leaves one queue and enters the other in one unit of records, with the count
//! of its action. It goes straight there: no forward, subscription or exchange sees it again.

use std::collections::BTreeSet;

use ferrymq_proto::record::{self as pb, record::Kind};

use crate::admin::{Cargo, Death, Fate, Import, Objection, Parcel, QueueName, Spot, Tally};
use crate::audit::Stamp;
use crate::entry::{Body, Entry, QueueId};
use crate::master::routing::Target;
use crate::master::stock::{Amount, Claim};
use crate::master::{Master, Waiter};
use crate::message::{Amendment, Envelope, Head, Home};
use crate::{DestinationKind, Refusal};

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

impl Master {
    fn verdict(&self, Parcel { from, fate }: &Parcel) -> Verdict {
        let Spot::Queue(id, position) = from.0 else { return Verdict::Gone };
        let Some((view, entry)) = self.view(id).and_then(|view| Some((view, view.get(position)?))) else {
            return Verdict::Gone;
        };
        let obstacle = match (view.claim(position), fate) {
            (Some(Claim::Leaving), _) => return Verdict::Gone,
            (Some(Claim::Held), _) => Some("it is in flight".to_owned()),
            (None, Fate::Delete) => None,
            (None, Fate::Stay(why)) => Some((*why).to_owned()),
            (None, Fate::Go { to, replayed: false, .. })
                if view.is_durable(position)
                    && self.find_queue(to).is_ok_and(|id| !self.queues[&id].durable) =>
            {
                Some(format!("it is persistent, and {:?} would not outlast a failover", to.to_string()))
            }
            (None, Fate::Go { to, cargo, .. }) => self.unfit(to, cargo.head()),
        };
        obstacle.map_or(Verdict::Take(id, entry), Verdict::Skip)
    }

    /// Why the queue can never take this message.
    fn unfit(&self, to: &QueueName, head: &Head) -> Option<String> {
        match (to, self.find_queue(to)) {
            (QueueName::Queue(topic), _) if !topic.kind.is_queue() => {
                Some(format!("it does not say which subscription to {:?} it died in", topic.name))
            }
            (_, Ok(id)) => {
                let topics = &self.queues[&id].filter.as_ref()?.topics;
                let covered = topics.iter().any(|topic| topic.matches(&head.destination));
                (!covered)
                    .then(|| format!("{:?} does not take {:?}", to.to_string(), head.destination.to_string()))
            }
            (QueueName::Queue(queue), _) if queue.kind == DestinationKind::Queue => {
                QueueName::plain(&queue.to_string()).err().map(|objection| objection.to_string())
            }
            (_, Err(missing)) => Some(missing.to_string()),
        }
    }

    pub fn rehearse(&self, parcels: &[Parcel], limit: u64, tally: &mut Tally) {
        for parcel in parcels {
            match (parcel.from.0, self.verdict(parcel)) {
                _ if tally.count == limit => return,
                (Spot::Schedule(_), _) | (_, Verdict::Take(..)) => tally.count += 1,
                (_, Verdict::Skip(why)) => skip(&mut tally.skipped, &mut tally.note, why),
                (_, Verdict::Gone) => {}
            }
        }
    }

    pub(super) fn treat(
        &mut self,
        parcels: Vec<Parcel>,
        progress: &mut pb::Progress,
    ) -> Result<(), Objection> {
        for parcel in parcels {
            match (self.verdict(&parcel), parcel.fate) {
                (Verdict::Gone, _) => {}
                (Verdict::Skip(why), _) => skip(&mut progress.skipped, &mut progress.note, why),
                (Verdict::Take(id, entry), Fate::Go { to, cargo, replayed }) => {
                    let target = self.queue_to_fill(&to)?;
                    self.check_fits(target, entry.size)?;
                    let (body, amendment) = match &cargo {
                        Cargo::Copy(copy) => (self.store_copy(target, copy, progress)?, None),
                        Cargo::Reference { head, amended } => {
                            let whole = || Amendment { head: Some(head.clone()), ..Amendment::default() };
                            (entry.body(), amended.then(whole))
                        }
                    };
                    let mut moved = self.entry_for(target, cargo.head(), body);
                    if !replayed && self.view(id).is_some_and(|view| view.redeliveries(&entry) > 0) {
                        moved = moved.as_suspect();
                        moved.failures = entry.failures;
                    }
                    self.remove(id, entry);
                    self.enqueue(target, moved, amendment, Some(cargo.head()));
                    progress.count += 1;
                }
                (Verdict::Take(id, entry), _) => {
                    self.remove(id, entry);
                    progress.count += 1;
                }
            }
        }
        Ok(())
    }

    pub(super) fn import(
        &mut self,
        into: &QueueName,
        key: &str,
        messages: Vec<Import>,
        progress: &mut pb::Progress,
    ) -> Result<(), Objection> {
        let source = format!("{key:?} {into}");
        for Import { number, message, redeliveries } in messages {
            let stamp = Stamp::of_imported(&source, number);
            let repeated =
                self.is_audited(stamp).then(|| "it was imported before, under this key".to_owned());
            if let Some(why) = repeated.or_else(|| self.unfit(into, &message.head)) {
                skip(&mut progress.skipped, &mut progress.note, why);
                continue;
            }
            self.check_size(&message)?;
            if self.messages + self.durable.schedules().len() as u64 >= self.index_limit() {
                return Err(Objection::Conflict("the broker is low on memory for messages".to_owned()));
            }
            let target = self.queue_to_fill(into)?;
            self.check_fits(target, message.size() as u32)?;
            let body = self.store_copy(target, &message, progress)?;
            let mut entry = self.entry_for(target, &message.head, body);
            entry.failures = redeliveries.try_into().unwrap_or(u16::MAX);
            // What is not logged goes with this master, and may then be imported again.
            self.audit_stamp(stamp, body.home == Home::Log);
            self.enqueue(target, entry, None, Some(&message.head));
            progress.count += 1;
        }
        Ok(())
    }

    /// A queue is created if need be.
    pub(super) fn queue_to_fill(&mut self, name: &QueueName) -> Result<QueueId, Objection> {
        match (name, self.find_queue(name)) {
            (QueueName::Queue(queue), Err(_)) if queue.kind == DestinationKind::Queue => {
                Ok(self.checked_queue(queue)?)
            }
            (_, found) => found,
        }
    }

    /// An operator never makes a queue drop its oldest messages.
    fn check_fits(&self, id: QueueId, size: u32) -> Result<(), Objection> {
        let queue = &self.queues[&id];
        let mut after = queue.stock.total;
        after += Amount::of(size);
        let Some(limit) =
            [queue.limit().0, queue.declared_limit()].into_iter().find(|&max| after.exceeds(max))
        else {
            return Ok(());
        };
        let limit = match after.bytes > limit.bytes {
            true => format!("{} bytes", limit.bytes),
            false => format!("{} messages", limit.messages),
        };
        Err(Refusal::Full { destination: queue.destination.clone(), limit }.into())
    }

    fn store_copy(
        &mut self,
        id: QueueId,
        copy: &Envelope,
        progress: &pb::Progress,
    ) -> Result<Body, Objection> {
        let logged =
            (copy.head.persistent && self.queues[&id].durable) || self.has_quorum_queue(&[Target::whole(id)]);
        if if logged { self.admission.log_full } else { self.admission.scratch_full } {
            return Err(Objection::Conflict("the broker is low on disk".to_owned()));
        }
        if !logged {
            return Ok(self.keep(copy));
        }
        let body = self.allocate_logged(copy);
        if body.pieces().count() == 1 {
            self.write_piece(body, copy, 0);
            self.journal.write(Kind::Stage(body.record()));
        } else {
            // Each piece ends a unit, and the first of those holds what has been done so far.
            self.journal.write(Kind::Progress(progress.clone()));
            for piece in 0..body.pieces().count() {
                self.stage_piece(body, copy, piece);
                self.journal.seal();
            }
        }
        self.unstage(body);
        Ok(body)
    }

    /// A dead letter is one again in a dead-letter queue. Anywhere else it can expire and die anew.
    fn entry_for(&self, id: QueueId, head: &Head, body: Body) -> Entry {
        let (entry, queue) = (Entry::new(head, body, self.now), &self.queues[&id]);
        let dead = queue.durable
            && body.home == Home::Log
            && self.settings.is_dead_letter_queue(&queue.destination)
            && Death::of(head, &queue.name(), false).is_some_and(|death| !death.rerouted);
        if dead { entry.as_dead_letter(self.now) } else { entry }
    }

    /// Between rounds of turns, durable state is the whole truth about the schedules.
    pub(in crate::master) fn cancel_schedules(&mut self) {
        if !self.can_cancel_schedules() {
            return;
        }
        let (id, action, parcels) = self.admin.cancellations.remove(0);
        let outcome = self.step(action, |master, progress| {
            let mut places = BTreeSet::from_iter(parcels.iter().map(|parcel| parcel.from));
            master.follow_schedules(&mut places);
            for place in places {
                if let Spot::Schedule(key) = place.0 {
                    master.journal.write(Kind::Unschedule(master.durable.schedules()[&key].record(key)));
                    progress.count += 1;
                }
            }
            Ok(())
        });
        self.answer_order(id, outcome);
        self.scheduler.commands += 1;
        self.urgently(Waiter::SchedulerCommanded);
    }

    pub(in crate::master) fn can_cancel_schedules(&self) -> bool {
        !self.admin.cancellations.is_empty() && !self.scheduler.busy && self.scheduler.commands == 0
    }
}
