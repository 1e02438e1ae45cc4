//! The audit trail: the latest actions of operators.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_proto::record::{self as pb, action::State, record::Kind};

/// Part of the stored format.
const ACTIONS_KEPT: usize = 10_000;

/// By id. Shared copy-on-write with checkpoints.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trail(pub BTreeMap<u64, Arc<pb::Action>>);

impl Trail {
    pub(super) fn add(&mut self, action: pb::Action) {
        self.0.insert(action.id, Arc::new(action));
        if self.0.len() > ACTIONS_KEPT {
            self.0.pop_first();
        }
    }

    pub(super) fn advance(
        &mut self,
        pb::Progress { action, state, count, skipped, note, ended }: pb::Progress,
    ) {
        if let Some(action) = self.0.get_mut(&action).map(Arc::make_mut) {
            (action.state, action.count, action.skipped) = (state, count, skipped);
            (action.note, action.ended) = (note, ended);
        }
    }

    /// What was running has ended with its master.
    pub(super) fn interrupt(&mut self) {
        for action in self.0.values_mut().filter(|action| action.state() == State::Running) {
            Arc::make_mut(action).set_state(State::Interrupted);
        }
    }

    pub(super) fn records(&self) -> impl Iterator<Item = Kind> {
        self.0.values().map(|action| Kind::Action(Box::new(pb::Action::clone(action))))
    }
}
