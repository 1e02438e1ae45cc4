//! The orders that take one step. Each gives its label, and how many messages it concerned.

use super::names::{find_queue, queue_to_fill};
use super::trail::Trail;
use crate::admin::{Deed, Label, Objection, QueueName};
use crate::audit::Stamp;
use crate::command::{ConnectionId, Xid};
use crate::master::clients::Clients;
use crate::master::epoch::Unit;
use crate::master::parts::Parts;
use crate::master::rules::admission::{self, Admitted, Candidate, NotAdmitted, Source};
use crate::master::rules::publishing::{self, Plan};
use crate::master::rules::{declarations, routing, subscriptions};
use crate::master::transactions::{TransactionKey, Transactions};
use crate::message::Envelope;

type Outcome = Result<(Label, u64), Objection>;

pub fn perform(
    unit: &mut Unit,
    parts: &mut Parts,
    clients: &mut Clients,
    trail: &mut Trail,
    deed: Deed,
) -> Outcome {
    match deed {
        Deed::CreateQueue(name) => {
            let name = QueueName::plain(&name)?;
            queue_to_fill(unit, parts, &name)?;
            Ok((Label::new("create-queue", name), 0))
        }
        Deed::Delete(name) => delete(unit, parts, &name),
        Deed::SetPaused(name, paused) => {
            let id = find_queue(&parts.queues, &name)?;
            parts.queues.set_paused(unit, id, paused);
            let queue = &parts.queues[id];
            Ok((
                Label::new(if paused { "pause" } else { "resume" }, queue.name()),
                queue.contents.total.messages,
            ))
        }
        Deed::Send(envelope) => {
            let label = Label::new("send", &envelope.head.destination).with_detail(&envelope.head.id);
            Ok((label, send(unit, parts, &envelope)?))
        }
        Deed::DropConnection(id) => drop_connection(unit, parts, clients, id),
        Deed::Resolve { transaction, commit } => {
            resolve(unit, parts, &mut clients.transactions, transaction, commit)
        }
        Deed::RaiseLevel(level) => {
            let detail = format!("from format level {} to {}", unit.level(), unit.level().max(level));
            unit.raise_level(level);
            Ok((Label::new("upgrade", "broker").with_detail(detail), 0))
        }
        Deed::Stop { action } => {
            trail.stop(unit, action)?;
            Ok((Label::new("stop", format!("action {action}")), 0))
        }
    }
}

fn delete(unit: &mut Unit, parts: &mut Parts, name: &QueueName) -> Outcome {
    let id = find_queue(&parts.queues, name)?;
    let (queue, text) = (&parts.queues[id], name.to_string());
    let (count, is_subscription) = (queue.contents.total.messages, queue.filter().is_some());
    if queue.destination.kind.is_temporary() {
        let text =
            format!("{text:?} is temporary and ends with its connection; drop that, or purge the queue");
        return Err(Objection::Conflict(text));
    }
    let is_needed = match is_subscription {
        true => parts.consumers.is_attended(id),
        false => declarations::would_starve_consumers(parts, id),
    };
    if is_needed {
        return Err(Objection::Conflict(format!(
            "{text:?} has a consumer; close it, or drop its connection, first"
        )));
    }
    subscriptions::announce_end(unit, parts, id);
    declarations::delete_and_cancel(unit, parts, id);
    Ok((Label::new(if is_subscription { "drop-subscription" } else { "delete-queue" }, name), count))
}

/// Returns how many copies were stored.
fn send(unit: &mut Unit, parts: &mut Parts, envelope: &Envelope) -> Result<u64, Objection> {
    let head = &envelope.head;
    admission::check_size(unit, envelope)?;
    if head.is_scheduler_command() {
        return Err(Objection::Invalid("that topic takes clients' commands to the scheduler".to_owned()));
    }
    let addressees = routing::addressees(unit.settings(), head)?;
    if let Some(gone) = addressees.iter().find(|to| to.kind.is_temporary() && !parts.temporaries.contains(to))
    {
        return Err(Objection::Missing(format!("there is no {:?}", gone.to_string())));
    }
    if parts.duplicates.is_resend(unit, head, "") {
        return Ok(0);
    }
    let Admitted { plan, home, .. } =
        match admission::admit(unit, parts, Candidate::new(Source::Operator, envelope)) {
            Ok(admitted) => admitted,
            Err(NotAdmitted::Refused(refusal)) => return Err(refusal.into()),
            Err(NotAdmitted::Short(shortage)) => {
                let reason = shortage.reason().unwrap_or_default();
                return Err(Objection::Conflict(format!("there is no room for the message: {reason}")));
            }
        };
    parts.duplicates.remember(unit, Stamp::all_of(head, ""), true);
    let copies = if let Plan::Queues(targets) = &plan { targets.len() as u64 } else { 1 };
    let body = unit.store(envelope, home);
    publishing::carry_out(unit, parts, plan, head, body, false);
    Ok(copies)
}

fn drop_connection(unit: &mut Unit, parts: &mut Parts, clients: &mut Clients, id: ConnectionId) -> Outcome {
    let missing = || Objection::Missing("there is no such connection; it may have closed".to_owned());
    let client = &parts.connections.get(id).ok_or_else(missing)?.client;
    let names = [("user", &client.user), ("client id", &client.client_id)];
    let names = names.into_iter().filter_map(|(what, name)| Some(format!(", {what} {}", name.as_ref()?)));
    let detail = format!("from {}{}", client.address, String::from_iter(names));
    let label = Label::new("drop-connection", format!("connection {}", client.id)).with_detail(detail);
    let count =
        parts.consumers.of_connection(id).map(|key| parts.consumers[key].credit.unsettled.len() as u64).sum();
    clients.evict(unit, parts, id, "an operator has dropped the connection");
    Ok((label, count))
}

fn resolve(
    unit: &mut Unit,
    parts: &mut Parts,
    transactions: &mut Transactions,
    number: u64,
    commit: bool,
) -> Outcome {
    let found = transactions.iter().find_map(|(key, transaction)| match key {
        TransactionKey::Xa(xid) if transaction.prepared == Some(number) => Some((xid, transaction)),
        _ => None,
    });
    let missing = || Objection::Missing(format!("there is no prepared transaction {number}"));
    let (xid @ Xid { format, global, branch }, transaction) = found.ok_or_else(missing)?;
    let count = (transaction.sends.len() + transaction.settlements().count()) as u64;
    let label = Label::new(if commit { "commit" } else { "rollback" }, format!("transaction {number}"))
        .with_detail(format!("xid {format}:{global:x}:{branch:x}"));
    transactions.end(unit, parts, &TransactionKey::Xa(xid.clone()), commit);
    Ok((label, count))
}
