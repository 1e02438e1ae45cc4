//! The wills of MQTT clients, kept from a client's arrival until they are published or dropped.
//!
//! They are durable, so that a client that dies with the master is still mourned. A will whose client has gone has a
//! timer. One that the broker has lost gets `limits.temporary_grace` to come back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_proto::record::{self as pb, record::Kind};

use crate::Timestamp;
use crate::master::epoch::{Timer, Unit};

pub struct Will {
    pub record: Arc<pb::Will>,
    /// The broker has lost its client: by a change of master, or with the standby that relayed it.
    pub interrupted: bool,
    /// Set once its client has gone.
    due: Option<Timestamp>,
}

/// By client id, with what is pending.
pub struct Wills(BTreeMap<Arc<str>, Will>);

impl Wills {
    /// Their countdowns have yet to be started.
    pub fn adopt(unit: &Unit) -> Self {
        let inherit = |(id, record): (&Arc<str>, &Arc<pb::Will>)| {
            (id.clone(), Will { record: record.clone(), interrupted: true, due: None })
        };
        Self(unit.durable().sessions().wills.iter().map(inherit).collect())
    }

    pub fn get(&self, client_id: &str) -> Option<&Will> {
        self.0.get(client_id)
    }

    pub fn client_ids(&self) -> Vec<Arc<str>> {
        self.0.keys().cloned().collect()
    }

    pub fn keep(&mut self, unit: &mut Unit, record: pb::Will) {
        unit.write(Kind::Will(record.clone()));
        let client_id = record.client_id.as_str().into();
        self.0.insert(client_id, Will { record: record.into(), interrupted: false, due: None });
    }

    pub fn remove(&mut self, unit: &mut Unit, client_id: &str) -> Option<Arc<pb::Will>> {
        let (client_id, will) = self.0.remove_entry(client_id)?;
        unit.write(Kind::DropWill(client_id.to_string()));
        unit.cancel_timer(will.due, Timer::Will(client_id));
        Some(will.record)
    }

    /// The broker is about to lose the client's connection.
    pub fn interrupt(&mut self, client_id: &str) {
        if let Some(will) = self.0.get_mut(client_id) {
            will.interrupted = true;
        }
    }

    /// Its client has gone, from a session that lasts for `expiry`. Returns whether it is due at once, and has no timer.
    pub fn start_countdown(&mut self, unit: &mut Unit, client_id: &str, expiry: Duration) -> bool {
        let Some(will) = self.0.get_mut(client_id) else { return false };
        let grace = if will.interrupted { unit.settings().limits.temporary_grace } else { Duration::ZERO };
        let delay = Duration::from_millis(will.record.delay).min(expiry).max(grace);
        if !delay.is_zero() {
            will.due = Some(unit.now() + delay);
            unit.set_timer(unit.now() + delay, Timer::Will(client_id.into()));
        }
        delay.is_zero()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::master::epoch::Epoch;

    #[test]
    fn only_a_client_that_the_broker_has_lost_is_given_time() {
        let mut epoch = Epoch::for_test();
        let mut wills = Wills::adopt(&epoch.unit());
        wills.keep(&mut epoch.unit(), pb::Will { client_id: "meter".to_owned(), ..Default::default() });
        epoch.commit_all();
        assert!(wills.start_countdown(&mut epoch.unit(), "meter", Duration::MAX));

        let mut inherited = Wills::adopt(&epoch.unit());
        assert!(!inherited.start_countdown(&mut epoch.unit(), "meter", Duration::MAX));
        assert_eq!(epoch.next_deadline(), Some(epoch.takeover_ends()));
        inherited.remove(&mut epoch.unit(), "meter");
        assert_eq!(epoch.next_deadline(), None);
    }
}
