//! The open connections, with their rights and their producers.
//!
//! No two have the same identity, and no two the same client id.

use std::collections::{BTreeMap, HashMap};
use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use crate::access::{Right, Rights};
use crate::command::{Client, ConnectionId, ProducerId};
use crate::message::ProducerNotice;
use crate::{Destination, Refusal, Timestamp};

/// Between two lines of the log about one connection.
const LOG_PAUSE: Duration = Duration::from_secs(10);

/// A client's user and its own name for the connection: the same after a reconnect, and never another user's.
pub type Identity = (String, String);

pub fn identity(client: &Client) -> Identity {
    (client.checked_user().unwrap_or_default().to_owned(), client.id.clone())
}

pub struct Connection {
    pub client: Client,
    /// `None` if nothing limits it.
    pub rights: Option<Arc<Rights>>,
    pub opened: Timestamp,
    /// What `noLocal` knows it by.
    pub sender: Arc<str>,
    /// `None` for a producer that names a destination with each send.
    pub producers: BTreeMap<ProducerId, Option<ProducerNotice>>,
    /// Until then, no further denial is logged.
    quiet_until: Timestamp,
}

impl Connection {
    /// The user who owns what the connection makes; empty without logins.
    pub fn owner(&self) -> &str {
        self.client.checked_user().unwrap_or_default()
    }

    pub fn client_id(&self) -> Result<String, Refusal> {
        let missing = || Refusal::IllegalState("a durable subscription needs a client id".to_owned());
        self.client.client_id.clone().ok_or_else(missing)
    }
}

#[derive(Default)]
pub struct Connections {
    all: BTreeMap<ConnectionId, Connection>,
    by_identity: HashMap<Identity, ConnectionId>,
    by_client_id: HashMap<String, ConnectionId>,
}

/// Commands run only for open connections.
impl Index<ConnectionId> for Connections {
    type Output = Connection;

    fn index(&self, id: ConnectionId) -> &Connection {
        &self.all[&id]
    }
}

impl Connections {
    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.all.get(&id)
    }

    /// The oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (ConnectionId, &Connection)> {
        self.all.iter().map(|(&id, connection)| (id, connection))
    }

    /// An earlier connection of the same client.
    pub fn predecessor(&self, client: &Client) -> Option<ConnectionId> {
        self.by_identity.get(&identity(client)).copied()
    }

    /// `None` if nothing limits the connection.
    pub fn rights(&self, id: ConnectionId) -> Option<&Rights> {
        self.get(id)?.rights.as_deref()
    }

    pub fn allows(&self, id: ConnectionId, right: Right, single: &Destination) -> bool {
        self.rights(id).is_none_or(|rights| rights.need_on(right, single).is_ok())
    }

    /// Its predecessor must have gone.
    pub fn open(
        &mut self,
        id: ConnectionId,
        client: Client,
        rights: Option<Arc<Rights>>,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        if let Some(client_id) = &client.client_id {
            if let Some(&holder) = self.by_client_id.get(client_id) {
                let address = self[holder].client.address.clone();
                return Err(Refusal::ClientIdInUse { client_id: client_id.clone(), address });
            }
            self.by_client_id.insert(client_id.clone(), id);
        }
        self.by_identity.insert(identity(&client), id);
        let connection = Connection {
            sender: client.client_id.as_deref().unwrap_or(&client.id).into(),
            client,
            rights,
            opened: now,
            producers: BTreeMap::new(),
            quiet_until: Timestamp::default(),
        };
        self.all.insert(id, connection);
        Ok(())
    }

    pub fn remove(&mut self, id: ConnectionId) {
        let Some(Connection { client, .. }) = self.all.remove(&id) else { return };
        self.by_identity.remove(&identity(&client));
        if let Some(client_id) = &client.client_id {
            self.by_client_id.remove(client_id);
        }
    }

    /// Returns whether they differ from those that it had.
    pub fn set_rights(&mut self, id: ConnectionId, rights: Option<Arc<Rights>>) -> bool {
        self.all.get_mut(&id).is_some_and(|open| std::mem::replace(&mut open.rights, rights) != open.rights)
    }

    pub fn add_producer(&mut self, id: ConnectionId, producer: ProducerId, notice: Option<ProducerNotice>) {
        if let Some(connection) = self.all.get_mut(&id) {
            connection.producers.insert(producer, notice);
        }
    }

    pub fn remove_producer(&mut self, id: ConnectionId, producer: ProducerId) -> Option<ProducerNotice> {
        self.all.get_mut(&id)?.producers.remove(&producer)?
    }

    pub fn log_denial(&mut self, id: ConnectionId, reason: &str, now: Timestamp) {
        if let Some(connection) = self.all.get_mut(&id).filter(|connection| connection.quiet_until <= now) {
            connection.quiet_until = now + LOG_PAUSE;
            tracing::warn!(peer = %connection.client.address, "refused: {reason}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_id_is_free_again_once_its_connection_has_gone() {
        let client =
            |id: &str| Client { id: id.to_owned(), client_id: Some("app".to_owned()), ..Client::default() };
        let mut connections = Connections::default();
        connections.open(ConnectionId(1), client("a"), None, Timestamp(0)).unwrap();
        let second = connections.open(ConnectionId(2), client("b"), None, Timestamp(0));
        assert!(matches!(second, Err(Refusal::ClientIdInUse { .. })));
        assert_eq!(
            [client("a"), client("b")].map(|it| connections.predecessor(&it)),
            [Some(ConnectionId(1)), None]
        );

        connections.remove(ConnectionId(1));
        assert_eq!(connections.predecessor(&client("a")), None);
        assert_eq!(connections.open(ConnectionId(2), client("b"), None, Timestamp(0)), Ok(()));
    }
}
