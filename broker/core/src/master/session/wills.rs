//! Wills: kept from a client's arrival, and published if it goes without taking leave.
//!
//! They are durable, so a client that dies with the master is still mourned. One that is back within
//! `limits.temporary_grace` has only lost its broker, and its will is dropped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_proto::record::{self as pb, record::Kind};

use super::Session;
use crate::command::ConnectionId;
use crate::master::Master;
use crate::master::send::Plan;
use crate::master::timers::Timer;
use crate::message::{Envelope, Message};
use crate::session::Will;
use crate::{Refusal, Timestamp};

pub(super) struct PendingWill {
    record: Arc<pb::Will>,
    /// Set once its client has gone.
    due: Option<Timestamp>,
    /// The broker has lost its client: by a change of master, or with the standby that relayed it.
    interrupted: bool,
}

impl Master {
    pub(super) fn adopt_wills(&mut self, wills: BTreeMap<Arc<str>, Arc<pb::Will>>) {
        for (client_id, record) in wills {
            let expiry =
                self.lasting_session(&client_id).map_or(Duration::ZERO, |(_, it)| Session::expiry(it));
            let due =
                self.names.takeover_ends.max(self.now + Duration::from_millis(record.delay).min(expiry));
            self.timers.set(due, Timer::Will(client_id.clone()));
            self.sessions.wills.insert(client_id, PendingWill { record, due: Some(due), interrupted: true });
        }
    }

    /// Refuses what the connection could not send.
    pub(super) fn check_will(&self, from: ConnectionId, will: Will) -> Result<pb::Will, Refusal> {
        let head = &will.message.head;
        self.check_size(&will.message)?;
        self.may_still_send(from, head)?;
        self.check_room_to_retain(head)?;
        Ok(pb::Will {
            client_id: self.client_id(from)?,
            owner: self.owner(from).to_owned(),
            delay: will.delay.as_millis() as u64,
            ttl: will.time_to_live.map(|ttl| ttl.as_millis() as u64),
            message: will.message.into_bytes(),
        })
    }

    pub(super) fn keep_will(&mut self, record: pb::Will) {
        self.journal.write(Kind::Will(record.clone()));
        let client_id = record.client_id.as_str().into();
        self.sessions
            .wills
            .insert(client_id, PendingWill { record: record.into(), due: None, interrupted: false });
    }

    /// A connection of this client id has come, while the will of an earlier one may be waiting.
    pub(super) fn supersede_will(&mut self, client_id: &str, user: &str, resumed: bool) {
        match self.sessions.wills.get(client_id) {
            Some(will) if resumed || (will.interrupted && will.record.owner == user) => {
                self.drop_will(client_id)
            }
            _ => self.publish_will(client_id),
        }
    }

    pub(super) fn drop_will(&mut self, client_id: &str) {
        if let Some((client_id, will)) = self.sessions.wills.remove_entry(client_id) {
            self.journal.write(Kind::DropWill(client_id.to_string()));
            self.timers.cancel(will.due, Timer::Will(client_id));
        }
    }

    /// The broker is about to lose this connection, so its client gets time to come back.
    pub(in crate::master) fn postpone_will(&mut self, id: ConnectionId) {
        let attached = self.connections.get(&id).filter(|connection| connection.session.is_some());
        let client_id = attached.and_then(|connection| connection.client.client_id.as_deref());
        if let Some(will) = client_id.and_then(|client_id| self.sessions.wills.get_mut(client_id)) {
            will.interrupted = true;
        }
    }

    /// Its client has gone, from a session that lasts for `expiry`.
    pub(super) fn start_will(&mut self, client_id: &str, expiry: Duration) {
        let Some(will) = self.sessions.wills.get_mut(client_id) else { return };
        let grace = if will.interrupted { self.settings.limits.temporary_grace } else { Duration::ZERO };
        let delay = Duration::from_millis(will.record.delay).min(expiry).max(grace);
        if delay.is_zero() {
            return self.publish_will(client_id);
        }
        will.due = Some(self.now + delay);
        self.timers.set(self.now + delay, Timer::Will(client_id.into()));
    }

    /// Nobody could be told to wait, so a will goes into a full queue too. A broker that is itself full drops it.
    pub(in crate::master) fn publish_will(&mut self, client_id: &str) {
        let Some(will) = self.sessions.wills.get(client_id).map(|will| will.record.clone()) else { return };
        let message = Message::decode(will.message.clone()).ok();
        let Some(mut message) = message.filter(|message| self.may_bequeath(&will.owner, &message.head))
        else {
            tracing::warn!(client_id, "dropped a will that its user may no longer send");
            return self.drop_will(client_id);
        };
        (message.head.id, message.head.timestamp) = (self.new_message_id(), Some(self.now));
        message.head.expires = will.ttl.map(|ttl| self.now + Duration::from_millis(ttl));
        let envelope = Envelope::seal(message);
        let head = &envelope.head;
        let targets = self.route_accepted(head, Some(client_id));
        let lasting = targets.iter().any(|target| self.queues[&target.queue].durable);
        let logged =
            (head.persistent && lasting) || self.has_quorum_queue(&targets) || head.is_to_be_retained();
        let store_full = if logged { self.admission.log_full } else { self.admission.scratch_full };
        if (store_full || self.messages >= self.index_limit()) && (logged || !targets.is_empty()) {
            tracing::warn!(client_id, "dropped a will, as the broker is low on disk or memory");
            return self.drop_will(client_id);
        }
        let body = if logged { self.log_copy(&envelope) } else { self.keep(&envelope) };
        self.drop_will(client_id);
        self.carry_out(Plan::Queues(targets), head, body);
    }
}
