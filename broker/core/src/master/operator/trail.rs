//! Writes the audit trail. An action's count changes in the same unit of records as what it counts.

use std::collections::BTreeMap;

use ferrymq_proto::record::{self as pb, record::Kind};

use crate::admin::{Actor, Label, Objection, State, TEXT_BYTES_MAX};
use crate::destination::NAME_BYTES_MAX;
use crate::master::epoch::{Epoch, Unit};

const RUNNING_MAX: usize = 16;

pub struct Trail {
    last_action: u64,
    /// The actions of this epoch that have not ended, with what is pending.
    open: BTreeMap<u64, pb::Progress>,
}

fn clip(mut text: String, bytes_max: usize) -> String {
    if text.len() > bytes_max {
        let end = (0..=bytes_max - '…'.len_utf8()).rfind(|&at| text.is_char_boundary(at));
        text.replace_range(end.unwrap_or(0).., "…");
    }
    text
}

impl Trail {
    pub fn adopt(epoch: &Epoch) -> Self {
        let last_action = epoch.durable().trail().0.last_key_value().map_or(0, |(&id, _)| id);
        Self { last_action, open: BTreeMap::new() }
    }

    pub fn check_room_to_run(&self) -> Result<(), Objection> {
        if self.open.values().filter(|open| open.state() == State::Running).count() >= RUNNING_MAX {
            return Err(Objection::Conflict(format!(
                "{RUNNING_MAX} long actions are running, which is the limit; wait for one to end, or stop one"
            )));
        }
        Ok(())
    }

    /// Returns the new action's id.
    pub fn record(&mut self, unit: &mut Unit, actor: Actor, label: Label, state: State, count: u64) -> u64 {
        self.last_action += 1;
        let id = self.last_action;
        let action = pb::Action {
            id,
            time: unit.now().0,
            user: clip(actor.user, TEXT_BYTES_MAX),
            address: clip(actor.address, TEXT_BYTES_MAX),
            reason: clip(actor.reason, TEXT_BYTES_MAX),
            action: label.action.to_owned(),
            target: clip(label.target, 2 * NAME_BYTES_MAX),
            detail: clip(label.detail, TEXT_BYTES_MAX),
            state: state.into(),
            count,
            ended: if state == State::Done { unit.now().0 } else { 0 },
            ..Default::default()
        };
        tracing::info!(id, action = label.action, on = ?action.target, user = ?action.user, reason = ?action.reason, "an operator acts");
        unit.write(Kind::Action(Box::new(action)));
        if state != State::Done {
            self.open.insert(id, pb::Progress { action: id, state: state.into(), ..Default::default() });
        }
        id
    }

    /// Does a step of an action, if that is open. An objection fails the action, and keeps what it has done.
    pub fn step(
        &mut self,
        unit: &mut Unit,
        action: u64,
        work: impl FnOnce(&mut Unit, &mut pb::Progress) -> Result<(), Objection>,
    ) {
        let Some(before) = self.open.remove(&action) else { return };
        let mut progress = before.clone();
        if let Err(objection) = work(unit, &mut progress) {
            progress.set_state(State::Failed);
            progress.note = objection.to_string();
        }
        progress.note = clip(progress.note, TEXT_BYTES_MAX);
        if progress.state == before.state {
            self.open.insert(action, progress.clone());
        } else {
            progress.ended = unit.now().0;
        }
        if progress != before {
            unit.write(Kind::Progress(progress));
        }
    }

    pub fn end(&mut self, unit: &mut Unit, action: u64, state: State, count: u64, note: Option<String>) {
        self.step(unit, action, |_, progress| {
            progress.count += count;
            progress.set_state(state);
            progress.note = note.unwrap_or(std::mem::take(&mut progress.note));
            Ok(())
        });
        self.open.remove(&action);
    }

    pub fn stop(&mut self, unit: &mut Unit, action: u64) -> Result<(), Objection> {
        if self.open.get(&action).is_none_or(|open| open.state() != State::Running) {
            let text = format!("action {action} is not running");
            let is_known = (1..=self.last_action).contains(&action);
            return Err(if is_known { Objection::Conflict(text) } else { Objection::Missing(text) });
        }
        self.end(unit, action, State::Stopped, 0, None);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stopped_action_keeps_its_count_and_takes_no_further_step() {
        let mut epoch = Epoch::for_test();
        let mut trail = Trail::adopt(&epoch);
        let action =
            trail.record(&mut epoch.unit(), Actor::default(), Label::new("purge", "q"), State::Running, 0);
        let count_five = |_: &mut Unit, progress: &mut pb::Progress| {
            progress.count += 5;
            Ok(())
        };
        trail.step(&mut epoch.unit(), action, count_five);
        trail.stop(&mut epoch.unit(), action).unwrap();
        trail.step(&mut epoch.unit(), action, count_five);
        assert!(matches!(trail.stop(&mut epoch.unit(), action), Err(Objection::Conflict(_))));
        epoch.commit_all();
        let stored = &epoch.durable().trail().0[&action];
        assert_eq!((stored.state(), stored.count), (State::Stopped, 5));
    }
}
