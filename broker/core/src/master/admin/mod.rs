//! Carries out [operators' orders](crate::admin), and writes the audit trail.

mod deeds;
mod listing;
mod sweep;
mod whereabouts;

use std::collections::BTreeMap;

use ferrymq_proto::record::{self as pb, record::Kind};

use super::queue::Queue;
use super::{Master, Waiter};
use crate::admin::{Actor, Label, Objection, Order, OrderId, Parcel, QueueName, Spot, State, TEXT_BYTES_MAX};
use crate::destination::NAME_BYTES_MAX;
use crate::durable::Durable;
use crate::entry::QueueId;
use crate::{Destination, DestinationKind, Effect};

const RUNNING_MAX: usize = 16;

pub(super) struct Admin {
    last_action: u64,
    /// The actions of this epoch that have not ended, with what is pending.
    open: BTreeMap<u64, pb::Progress>,
    /// Schedules to cancel once no round of turns is under way, each with its order and its action.
    cancellations: Vec<(OrderId, u64, Vec<Parcel>)>,
}

impl Admin {
    pub fn new(durable: &Durable) -> Self {
        let last_action = durable.trail().0.last_key_value().map_or(0, |(&id, _)| id);
        Self { last_action, open: BTreeMap::new(), cancellations: Vec::new() }
    }
}

fn clip(mut text: String, bytes_max: usize) -> String {
    if text.len() > bytes_max {
        let end = (0..=bytes_max - '…'.len_utf8()).rfind(|&at| text.is_char_boundary(at));
        text.replace_range(end.unwrap_or(0).., "…");
    }
    text
}

impl Queue {
    fn name(&self) -> QueueName {
        match self.definition() {
            Some(own) => QueueName::Subscription { client_id: own.client_id.clone(), name: own.name.clone() },
            None => QueueName::Queue(self.destination.clone()),
        }
    }
}

impl Master {
    pub fn administer(&mut self, id: OrderId, order: Order) {
        let outcome = match order {
            Order::Perform(actor, deed) => {
                self.perform(deed).map(|(label, count)| self.record(actor, label, State::Done, count))
            }
            Order::Begin(actor, label) => {
                self.check_running().map(|()| self.record(actor, label, State::Running, 0))
            }
            Order::Request(actor, label) => Ok(self.record(actor, label, State::Requested, 0)),
            Order::Treat { action, parcels } => {
                if parcels.iter().any(|parcel| matches!(parcel.from.0, Spot::Schedule(_))) {
                    return self.admin.cancellations.push((id, action, parcels));
                }
                self.step(action, |master, progress| master.treat(parcels, progress))
            }
            Order::Import { action, into, key, messages } => {
                self.step(action, |master, progress| master.import(&into, &key, messages, progress))
            }
            Order::Count { action, count } => self.step(action, |_, progress| {
                progress.count += count;
                Ok(())
            }),
            Order::End { action, state, count, note } => {
                let outcome = self.step(action, |_, progress| {
                    progress.count += count;
                    progress.set_state(state);
                    progress.note = note.unwrap_or(std::mem::take(&mut progress.note));
                    Ok(())
                });
                self.admin.open.remove(&action);
                outcome
            }
        };
        self.answer_order(id, outcome);
    }

    fn answer_order(&mut self, id: OrderId, outcome: Result<u64, Objection>) {
        self.journal.seal();
        self.urgently(Waiter::Administered(id, outcome));
    }

    pub(super) fn administered(&mut self, id: OrderId, outcome: Result<u64, Objection>) {
        let answer = outcome.and_then(|action| {
            let forgotten = || Objection::Missing(format!("action {action} is not in the audit trail"));
            self.durable.trail().0.get(&action).cloned().ok_or_else(forgotten)
        });
        self.effects.push(Effect::Answer(id, answer));
    }

    fn check_running(&self) -> Result<(), Objection> {
        if self.admin.open.values().filter(|open| open.state() == State::Running).count() >= RUNNING_MAX {
            return Err(Objection::Conflict(format!(
                "{RUNNING_MAX} long actions are running, which is the limit; wait for one to end, or stop one"
            )));
        }
        Ok(())
    }

    fn record(&mut self, actor: Actor, label: Label, state: State, count: u64) -> u64 {
        self.admin.last_action += 1;
        let id = self.admin.last_action;
        let action = pb::Action {
            id,
            time: self.now.0,
            user: clip(actor.user, TEXT_BYTES_MAX),
            address: clip(actor.address, TEXT_BYTES_MAX),
            reason: clip(actor.reason, TEXT_BYTES_MAX),
            action: label.action.to_owned(),
            target: clip(label.target, 2 * NAME_BYTES_MAX),
            detail: clip(label.detail, TEXT_BYTES_MAX),
            state: state.into(),
            count,
            ended: if state == State::Done { self.now.0 } else { 0 },
            ..Default::default()
        };
        tracing::info!(id, action = label.action, on = ?action.target, user = ?action.user, reason = ?action.reason, "an operator acts");
        self.journal.write(Kind::Action(Box::new(action)));
        if state != State::Done {
            self.admin
                .open
                .insert(id, pb::Progress { action: id, state: state.into(), ..Default::default() });
        }
        id
    }

    /// Does a step of an action that is open. An objection fails the action, and keeps what it has done.
    fn step(
        &mut self,
        action: u64,
        work: impl FnOnce(&mut Self, &mut pb::Progress) -> Result<(), Objection>,
    ) -> Result<u64, Objection> {
        let Some(before) = self.admin.open.remove(&action) else { return Ok(action) };
        let mut progress = before.clone();
        if let Err(objection) = work(self, &mut progress) {
            progress.set_state(State::Failed);
            progress.note = objection.to_string();
        }
        progress.note = clip(progress.note, TEXT_BYTES_MAX);
        if progress.state == before.state {
            self.admin.open.insert(action, progress.clone());
        } else {
            progress.ended = self.now.0;
        }
        if progress != before {
            self.journal.write(Kind::Progress(progress));
        }
        Ok(action)
    }

    /// The name of a queue may also be that of a temporary one.
    fn find_queue(&self, name: &QueueName) -> Result<QueueId, Objection> {
        match name {
            QueueName::Queue(queue) => {
                let temporary = Destination::new(DestinationKind::TemporaryQueue, queue.name.clone());
                let found = self.names.queue(queue).or_else(|| self.names.queue(&temporary));
                found.ok_or_else(|| Objection::Missing(format!("there is no queue {:?}", queue.name)))
            }
            QueueName::Subscription { client_id, name } => {
                self.names.subscriptions.get(&(client_id.clone(), name.clone())).copied().ok_or_else(|| {
                    Objection::Missing(format!("client {client_id:?} has no durable subscription {name:?}"))
                })
            }
        }
    }
}
