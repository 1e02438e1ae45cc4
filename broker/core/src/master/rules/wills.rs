//! Checks a will when its client comes, and publishes it if that client goes without taking leave.

use std::time::Duration;

use ferrymq_proto::record as pb;

use super::access::Permissions;
use super::admission::{self, Candidate, Source};
use super::{publishing, routing};
use crate::Refusal;
use crate::command::ConnectionId;
use crate::master::epoch::{Epoch, Unit};
use crate::master::parts::Parts;
use crate::message::{Envelope, Message};
use crate::session::Will;

/// Refuses what the connection could not send.
pub fn check(epoch: &Epoch, parts: &Parts, from: ConnectionId, will: Will) -> Result<pb::Will, Refusal> {
    let (head, connection) = (&will.message.head, &parts.connections[from]);
    admission::check_size(epoch, &will.message)?;
    routing::addressees(epoch.settings(), head)?;
    Permissions::of(epoch, parts, from).map_or(Ok(()), |user| user.may_still_send(head))?;
    parts.retained.check_room(epoch, head)?;
    Ok(pb::Will {
        client_id: connection.client_id()?,
        owner: connection.owner().to_owned(),
        delay: will.delay.as_millis() as u64,
        ttl: will.time_to_live.map(|ttl| ttl.as_millis() as u64),
        message: will.message.into_bytes(),
    })
}

/// A connection of this client id has come, while the will of an earlier one may be waiting.
pub fn supersede(unit: &mut Unit, parts: &mut Parts, client_id: &str, user: &str, resumed: bool) {
    match parts.wills.get(client_id) {
        Some(will) if resumed || (will.interrupted && will.record.owner == user) => {
            parts.wills.remove(unit, client_id);
        }
        _ => publish(unit, parts, client_id),
    }
}

/// Its client has gone, from a session that lasts for `expiry`.
pub fn start(unit: &mut Unit, parts: &mut Parts, client_id: &str, expiry: Duration) {
    if parts.wills.start_countdown(unit, client_id, expiry) {
        publish(unit, parts, client_id);
    }
}

pub fn publish(unit: &mut Unit, parts: &mut Parts, client_id: &str) {
    let Some(will) = parts.wills.remove(unit, client_id) else { return };
    let access = &unit.settings().access;
    let is_allowed = |message: &Message| match Permissions::of_user(unit, parts, &will.owner) {
        Some(user) => user.may_bequeath(&message.head),
        None => !access.has_users() || access.knows(&will.owner),
    };
    let Some(mut message) = Message::decode(will.message.clone()).ok().filter(is_allowed) else {
        return tracing::warn!(client_id, "dropped a will that its user may no longer send");
    };
    message.head.id = unit.new_message_id();
    message.head.timestamp = Some(unit.now());
    message.head.expires = will.ttl.map(|ttl| unit.now() + Duration::from_millis(ttl));
    let envelope = Envelope::seal(message);
    match admission::admit(unit, parts, Candidate::new(Source::Will { sender: client_id }, &envelope)) {
        Ok(admitted) => {
            let body = unit.store(&envelope, admitted.home);
            publishing::carry_out(unit, parts, admitted.plan, &envelope.head, body, false);
        }
        Err(_) => tracing::warn!(client_id, "dropped a will, as the broker is low on disk or memory"),
    }
}
