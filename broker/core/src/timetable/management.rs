//! The messages by which a client lists and cancels schedules, as on Classic.

use xxhash_rust::xxh3::xxh3_64;

use crate::message::{Head, Value};

pub const MANAGEMENT_TOPIC: &str = "ActiveMQ.Scheduler.Management";
const ACTION: &str = "AMQ_SCHEDULER_ACTION";

pub enum SchedulerAction {
    Browse,
    Remove,
    RemoveAll,
}

/// What a schedule keeps of its job's id. Part of the stored format.
pub fn job_hash(id: &str) -> u64 {
    xxh3_64(id.as_bytes())
}

impl Head {
    pub(crate) fn is_scheduler_command(&self) -> bool {
        &*self.destination.name == MANAGEMENT_TOPIC
    }

    pub(crate) fn scheduler_action(&self) -> Option<SchedulerAction> {
        let Some(Value::Text(action)) = self.properties.get(ACTION) else { return None };
        match action.as_str() {
            "BROWSE" => Some(SchedulerAction::Browse),
            "REMOVE" => Some(SchedulerAction::Remove),
            "REMOVEALL" => Some(SchedulerAction::RemoveAll),
            _ => None,
        }
    }
}
