//! Carries out [operators' orders](crate::admin). Each is answered once, when its entry in the audit trail is durable.

mod deeds;
mod index;
mod listing;
mod names;
mod sweep;
mod trail;

use std::collections::{BTreeSet, VecDeque};

use ferrymq_proto::record::record::Kind;

pub use index::Index;

use super::clients::Clients;
use super::epoch::{Epoch, Unit, Waiter};
use super::parts::Parts;
use super::scheduler::Scheduler;
use crate::Effect;
use crate::admin::{Objection, Order, OrderId, Parcel, Spot, State};
use trail::Trail;

pub struct Operator {
    trail: Trail,
    /// Schedules to cancel once no round of turns is under way, each with its order and its action.
    cancellations: VecDeque<(OrderId, u64, Vec<Parcel>)>,
}

impl Operator {
    pub fn adopt(epoch: &Epoch) -> Self {
        Self { trail: Trail::adopt(epoch), cancellations: VecDeque::new() }
    }

    pub fn obey(
        &mut self,
        unit: &mut Unit,
        parts: &mut Parts,
        clients: &mut Clients,
        id: OrderId,
        order: Order,
    ) {
        let trail = &mut self.trail;
        let outcome = match order {
            Order::Perform(actor, deed) => deeds::perform(unit, parts, clients, trail, deed)
                .map(|(label, count)| trail.record(unit, actor, label, State::Done, count)),
            Order::Begin(actor, label) => {
                trail.check_room_to_run().map(|()| trail.record(unit, actor, label, State::Running, 0))
            }
            Order::Request(actor, label) => Ok(trail.record(unit, actor, label, State::Requested, 0)),
            Order::Treat { action, parcels } => {
                if parcels.iter().any(|parcel| matches!(parcel.from.0, Spot::Schedule(_))) {
                    return self.cancellations.push_back((id, action, parcels));
                }
                trail.step(unit, action, |unit, progress| sweep::treat(unit, parts, parcels, progress));
                Ok(action)
            }
            Order::Import { action, into, key, messages } => {
                trail.step(unit, action, |unit, progress| {
                    sweep::import(unit, parts, &into, &key, messages, progress)
                });
                Ok(action)
            }
            Order::Count { action, count } => {
                trail.step(unit, action, |_, progress| {
                    progress.count += count;
                    Ok(())
                });
                Ok(action)
            }
            Order::End { action, state, count, note } => {
                trail.end(unit, action, state, count, note);
                Ok(action)
            }
        };
        unit.urgently(Waiter::Administered(id, outcome.into()));
    }

    pub fn can_cancel_schedules(&self, scheduler: &Scheduler) -> bool {
        !self.cancellations.is_empty() && scheduler.is_idle()
    }

    /// Carries out the oldest order to cancel schedules, if the scheduler is between rounds.
    pub fn cancel_schedules(&mut self, unit: &mut Unit, scheduler: &mut Scheduler) {
        if !scheduler.is_idle() {
            return;
        }
        let Some((id, action, parcels)) = self.cancellations.pop_front() else { return };
        self.trail.step(unit, action, |unit, progress| {
            let mut places = BTreeSet::from_iter(parcels.iter().map(|parcel| parcel.from));
            listing::follow_schedules(unit, &mut places);
            for place in places {
                if let Spot::Schedule(key) = place.0
                    && let Some(&schedule) = unit.durable().schedules().get(&key)
                {
                    unit.write(Kind::Unschedule(schedule.record(key)));
                    progress.count += 1;
                }
            }
            Ok(())
        });
        unit.urgently(Waiter::Administered(id, Ok(action).into()));
        scheduler.pause_until_committed(unit);
    }
}

/// What the order has written is committed.
pub fn answer(unit: &mut Unit, id: OrderId, outcome: Result<u64, Objection>) {
    let answer = outcome.and_then(|action| {
        let forgotten = || Objection::Missing(format!("action {action} is not in the audit trail"));
        unit.durable().trail().0.get(&action).cloned().ok_or_else(forgotten)
    });
    unit.emit(Effect::Answer(id, answer));
}
