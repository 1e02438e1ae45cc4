//! The orders that take one step. Each gives its label, and how many messages it concerned.

use std::collections::BTreeSet;

use ferrymq_proto::record::{self as pb, record::Kind};

use crate::admin::{Deed, Label, Objection, Prepared, QueueName, State};
use crate::audit::Stamp;
use crate::command::{ConnectionId, Xid};
use crate::entry::QueueId;
use crate::master::Master;
use crate::master::room::Room;
use crate::master::schedule::is_scheduler_command;
use crate::master::send::{Origin, Plan};
use crate::master::transaction::TransactionKey;
use crate::message::Envelope;
use crate::timetable::Timetable;
use crate::{DestinationKind, Timestamp};

const DESTINATIONS_LISTED: usize = 20;

type Outcome = Result<(Label, u64), Objection>;

fn describe(Xid { format, global, branch }: &Xid) -> String {
    format!("xid {format}:{global:x}:{branch:x}")
}

impl Master {
    pub(super) fn perform(&mut self, deed: Deed) -> Outcome {
        match deed {
            Deed::CreateQueue(name) => {
                let name = QueueName::plain(&name)?;
                self.queue_to_fill(&name)?;
                Ok((Label::new("create-queue", name), 0))
            }
            Deed::Delete(name) => self.delete_by_hand(&name),
            Deed::SetPaused(name, paused) => {
                let id = self.find_queue(&name)?;
                self.pause_queue(id, paused);
                let label = Label::new(if paused { "pause" } else { "resume" }, self.queues[&id].name());
                Ok((label, self.queues[&id].stock.total.messages))
            }
            Deed::Send(envelope) => {
                let label = Label::new("send", &envelope.head.destination).with_detail(&envelope.head.id);
                Ok((label, self.send_by_hand(&envelope)?))
            }
            Deed::DropConnection(id) => self.drop_connection(id),
            Deed::Resolve { transaction, commit } => self.resolve_by_hand(transaction, commit),
            Deed::RaiseLevel(level) => {
                let detail = format!("from format level {} to {}", self.level, self.level.max(level));
                self.raise_level(level);
                Ok((Label::new("upgrade", "broker").with_detail(detail), 0))
            }
            Deed::Stop { action } => {
                if self.admin.open.get(&action).is_none_or(|open| open.state() != State::Running) {
                    let text = format!("action {action} is not running");
                    let known = (1..=self.admin.last_action).contains(&action);
                    return Err(if known { Objection::Conflict(text) } else { Objection::Missing(text) });
                }
                self.step(action, |_, progress| {
                    progress.set_state(State::Stopped);
                    Ok(())
                })?;
                Ok((Label::new("stop", format!("action {action}")), 0))
            }
        }
    }

    fn delete_by_hand(&mut self, name: &QueueName) -> Outcome {
        let id = self.find_queue(name)?;
        let (queue, text) = (&self.queues[&id], name.to_string());
        let (count, is_subscription) = (queue.stock.total.messages, queue.filter.is_some());
        if queue.destination.kind.is_temporary() {
            let text =
                format!("{text:?} is temporary and ends with its connection; drop that, or purge the queue");
            return Err(Objection::Conflict(text));
        }
        if if is_subscription { queue.is_attended() } else { self.would_starve_consumers(id) } {
            let text = format!("{text:?} has a consumer; close it, or drop its connection, first");
            return Err(Objection::Conflict(text));
        }
        self.end_subscription(id);
        self.delete_and_cancel(id);
        Ok((Label::new(if is_subscription { "drop-subscription" } else { "delete-queue" }, name), count))
    }

    fn pause_queue(&mut self, id: QueueId, paused: bool) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.paused = paused;
        if queue.durable {
            self.journal.write(Kind::PauseQueue(pb::PauseQueue { queue: id.0, paused }));
        }
        self.wake(id);
    }

    /// Returns how many copies were stored.
    fn send_by_hand(&mut self, envelope: &Envelope) -> Result<u64, Objection> {
        let head = &envelope.head;
        self.check_size(envelope)?;
        if is_scheduler_command(head) {
            return Err(Objection::Invalid("that topic takes clients' commands to the scheduler".to_owned()));
        }
        let timetable =
            Timetable::of(&head.properties).map_err(|error| Objection::Invalid(error.to_string()))?;
        let addressees = self.addressees(head)?;
        for to in &addressees {
            if to.kind == DestinationKind::Queue && self.names.queue(to).is_none() {
                self.check_room_for_destination()?;
            } else if to.kind.is_temporary() && !self.names.temporaries.contains_key(to) {
                return Err(Objection::Missing(format!("there is no {:?}", to.to_string())));
            }
        }
        self.check_room_to_retain(head)?;
        if self.is_resend(head, "") {
            return Ok(0);
        }
        let targets = if timetable.is_some() { Vec::new() } else { self.targets(&addressees, head, None) };
        let lasting = targets.iter().any(|target| self.queues[&target.queue].durable);
        let logged = (head.persistent && lasting)
            || self.has_quorum_queue(&targets)
            || timetable.is_some()
            || head.is_to_be_retained();
        if let Room::Lacking(reason) = self.room_for(logged, envelope, &targets, &Origin::Client(None))? {
            return Err(Objection::Conflict(format!("there is no room for the message: {reason}")));
        }
        let body = if logged { self.log_copy(envelope) } else { self.keep(envelope) };
        self.audit(Stamp::all_of(head, ""), true);
        let copies = if timetable.is_some() { 1 } else { targets.len() as u64 };
        self.carry_out(timetable.map_or(Plan::Queues(targets), Plan::Schedule), head, body);
        Ok(copies)
    }

    fn drop_connection(&mut self, id: ConnectionId) -> Outcome {
        let missing = || Objection::Missing("there is no such connection; it may have closed".to_owned());
        let connection = self.connections.get(&id).ok_or_else(missing)?;
        let client = &connection.client;
        let names = [("user", &client.user), ("client id", &client.client_id)];
        let names = names.into_iter().filter_map(|(what, name)| Some(format!(", {what} {}", name.as_ref()?)));
        let label = Label::new("drop-connection", format!("connection {}", client.id)).with_detail(format!(
            "from {}{}",
            client.address,
            String::from_iter(names)
        ));
        let held = self.consumers.iter().filter(|(key, _)| key.0 == id).map(|(_, one)| one.unsettled.len());
        let count = held.sum::<usize>() as u64;
        self.evict(id, "an operator has dropped the connection".to_owned());
        Ok((label, count))
    }

    fn resolve_by_hand(&mut self, number: u64, commit: bool) -> Outcome {
        let found = self.transactions.iter().find_map(|(key, transaction)| match key {
            TransactionKey::Xa(xid) if transaction.prepared == Some(number) => Some((key, xid, transaction)),
            _ => None,
        });
        let missing = || Objection::Missing(format!("there is no prepared transaction {number}"));
        let (key, xid, transaction) = found.ok_or_else(missing)?;
        let count = (transaction.sends.len() + transaction.settlements().count()) as u64;
        let label = Label::new(if commit { "commit" } else { "rollback" }, format!("transaction {number}"));
        let (key, label) = (key.clone(), label.with_detail(describe(xid)));
        if commit {
            self.carry_through(&key)
        } else {
            self.undo(&key)
        }
        Ok((label, count))
    }

    pub fn prepared(&self) -> Vec<Prepared> {
        let branches = self.durable.branches().prepared.iter();
        let described = branches.filter_map(|(&id, branch)| {
            let transaction = self.transactions.get(&TransactionKey::Xa(branch.xid.clone()))?;
            let sent_to = BTreeSet::from_iter(transaction.sends.iter().map(|(_, head, _)| &head.destination));
            let taken_from = BTreeSet::from_iter(transaction.settlements().map(|(queue, _)| queue));
            let taken_from = taken_from.iter().filter_map(|id| Some(self.queues.get(id)?.name().to_string()));
            let names = sent_to.iter().map(ToString::to_string).chain(taken_from).take(DESTINATIONS_LISTED);
            Some(Prepared {
                id,
                xid: branch.xid.clone(),
                since: Timestamp(branch.since),
                user: Some(branch.owner.clone()).filter(|owner| !owner.is_empty()),
                sends: transaction.sends.len() as u64,
                bytes: transaction.sends.iter().map(|(body, ..)| u64::from(body.size)).sum(),
                settlements: transaction.settlements().count() as u64,
                destinations: BTreeSet::from_iter(names).into_iter().collect(),
            })
        });
        described.collect()
    }
}
