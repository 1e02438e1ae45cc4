//! Connections, their identities and their producers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::Master;
use super::consumer::ConsumerKey;
use super::transaction::TransactionKey;
use crate::access::Rights;
use crate::command::{Client, ConnectionId, ConsumerId, Event, ProducerId, Seen};
use crate::entry::QueueId;
use crate::message::ProducerNotice;
use crate::session::SessionEvent;
use crate::{Destination, Effect, Refusal, Timestamp};

pub(super) struct Connection {
    pub client: Client,
    /// `None` if nothing limits it.
    pub rights: Option<Arc<Rights>>,
    /// Until then, no further denial is logged.
    pub quiet_until: Timestamp,
    pub opened: Timestamp,
    /// What `noLocal` knows it by.
    pub sender: Arc<str>,
    pub consumers: BTreeSet<ConsumerId>,
    /// `None` for a producer that names a destination with each send.
    pub producers: BTreeMap<ProducerId, Option<ProducerNotice>>,
    /// The open ones that it has begun or joined.
    pub transactions: BTreeSet<TransactionKey>,
    pub temporaries: BTreeSet<Destination>,
    pub session: Option<QueueId>,
}

/// A client's user and its own name for the connection: the same after a reconnect, and never another user's.
pub(super) type Identity = (String, String);

pub(super) fn identity(client: &Client) -> Identity {
    (client.checked_user().unwrap_or_default().to_owned(), client.id.clone())
}

#[derive(Default)]
pub(super) struct Directory {
    by_id: HashMap<Identity, ConnectionId>,
    by_client_id: HashMap<String, ConnectionId>,
}

impl Master {
    pub(super) fn connection(&self, id: ConnectionId) -> &Connection {
        self.connections.get(&id).expect("commands run only for open connections")
    }

    pub(super) fn connection_mut(&mut self, id: ConnectionId) -> &mut Connection {
        self.connections.get_mut(&id).expect("commands run only for open connections")
    }

    pub(super) fn check_per_connection(&self, what: &str, count: usize) -> Result<(), Refusal> {
        let limit = self.settings.limits.per_connection;
        if count as u64 >= limit {
            return Err(Refusal::OverLimit(format!(
                "a connection may have at most {limit} {what}; close some"
            )));
        }
        Ok(())
    }

    pub(super) fn open(&mut self, id: ConnectionId, client: Client) -> Result<(), Refusal> {
        if self.connections.contains_key(&id) {
            return Ok(());
        }
        let rights = self.rights_for(&client)?;
        if let Some((rights, client_id)) = rights.as_ref().zip(client.client_id.as_ref()) {
            self.may_claim(rights, client_id)?;
        }
        if let Some(&old) = self.directory.by_id.get(&identity(&client)) {
            if self.connection(old).session.is_some() {
                self.effects.push(Effect::Tell(old, Event::Session(SessionEvent::TakenOver)));
            }
            let reason = format!("the client has connected again, from {}", client.address);
            self.effects.push(Effect::Tell(old, Event::Evicted(reason)));
            // A client that begins afresh under its old name may have crashed. One that resumes has not.
            self.lose(old, if client.resumed { Seen::Interrupted } else { Seen::Unknown });
        }
        if let Some(client_id) = &client.client_id {
            if let Some(&holder) = self.directory.by_client_id.get(client_id) {
                let address = self.connection(holder).client.address.clone();
                return Err(Refusal::ClientIdInUse { client_id: client_id.clone(), address });
            }
            self.directory.by_client_id.insert(client_id.clone(), id);
        }
        self.directory.by_id.insert(identity(&client), id);
        let connection = Connection {
            sender: client.client_id.as_deref().unwrap_or(&client.id).into(),
            client,
            rights,
            quiet_until: Timestamp::default(),
            opened: self.now,
            consumers: BTreeSet::new(),
            producers: BTreeMap::new(),
            transactions: BTreeSet::new(),
            temporaries: BTreeSet::new(),
            session: None,
        };
        self.connections.insert(id, connection);
        self.advise_connection(id, false);
        Ok(())
    }

    pub(super) fn evict(&mut self, id: ConnectionId, reason: String) {
        self.effects.push(Effect::Tell(id, Event::Evicted(reason)));
        self.lose(id, Seen::Interrupted);
    }

    pub(super) fn close(&mut self, id: ConnectionId, seen: Seen) {
        self.leave_transactions(id, false);
        self.end_connection(id, seen, false);
    }

    pub fn disconnect(&mut self, id: ConnectionId) {
        self.lose(id, Seen::Unknown);
    }

    pub fn interrupt(&mut self, id: ConnectionId) {
        self.postpone_will(id);
        self.lose(id, Seen::Interrupted);
    }

    fn lose(&mut self, id: ConnectionId, seen: Seen) {
        let may_return = self.connections.get(&id).is_some_and(|connection| connection.client.reconnects);
        self.drop_held(id);
        self.leave_transactions(id, true);
        self.end_connection(id, seen, may_return);
        self.journal.seal();
    }

    fn end_connection(&mut self, id: ConnectionId, seen: Seen, may_return: bool) {
        let Some(connection) = self.connections.get(&id) else { return };
        let producers: Vec<_> = connection.producers.keys().copied().collect();
        let temporaries = connection.temporaries.clone();
        self.remove_consumers(id, seen);
        self.session_left(id);
        self.drop_owned(id);
        self.drop_link(id);
        producers.into_iter().for_each(|producer| self.remove_producer(id, producer));
        for temporary in temporaries {
            if may_return { self.orphan_temporary(&temporary) } else { self.remove_temporary(&temporary) }
        }
        self.advise_connection(id, true);
        if let Some(Connection { client, .. }) = self.connections.remove(&id) {
            self.directory.by_id.remove(&identity(&client));
            client.client_id.and_then(|client_id| self.directory.by_client_id.remove(&client_id));
        }
    }

    pub(super) fn remove_consumers(&mut self, id: ConnectionId, seen: Seen) {
        self.vacate_session(id);
        for consumer in self.connection(id).consumers.clone() {
            self.remove_consumer(ConsumerKey(id, consumer), seen);
        }
    }

    pub(super) fn add_producer(
        &mut self,
        from: ConnectionId,
        producer: ProducerId,
        name: String,
        destination: Option<Destination>,
    ) -> Result<(), Refusal> {
        let producers = &self.connection(from).producers;
        if producers.contains_key(&producer) {
            return Ok(());
        }
        self.check_per_connection("producers", producers.len())?;
        let notice = destination.map(|destination| ProducerNotice { id: name, destination });
        if let Some(notice) = &notice {
            // A send creates whatever a forward or a temporary destination needs.
            let is_forwarded =
                |part: &Destination| self.settings.composites.iter().any(|rule| rule.from.matches(part));
            let mut parts = notice.destination.parts()?;
            parts.retain(|part| !part.kind.is_temporary() && !part.is_pattern() && !is_forwarded(part));
            parts.iter().try_for_each(|part| self.create_destination(from, part))?;
            self.advise_producer(notice, false);
        }
        self.connection_mut(from).producers.insert(producer, notice);
        Ok(())
    }

    pub(super) fn remove_producer(&mut self, from: ConnectionId, producer: ProducerId) {
        if let Some(notice) = self.connection_mut(from).producers.remove(&producer).flatten() {
            self.advise_producer(&notice, true);
        }
    }
}
