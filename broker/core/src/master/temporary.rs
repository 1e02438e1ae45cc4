//! Temporary destinations: anybody may send to one, and only its owner may consume from it or delete it.
//!
//! They are live state. A client that reconnects creates its own again, but a reply may get there first. So an
//! owner's lost socket leaves them for a grace period, and just after a takeover a reconnected sender revives them.

use super::Master;
use super::timers::Timer;
use crate::command::ConnectionId;
use crate::{Destination, Refusal, Timestamp};

pub(super) enum Temporary {
    Owned(ConnectionId),
    /// Waits for the client with this id, or if it is not known, for whoever creates it.
    Orphan {
        owner: Option<String>,
        until: Timestamp,
    },
}

fn foreign(destination: &Destination) -> Refusal {
    Refusal::InvalidDestination(format!("{:?} belongs to another connection", destination.to_string()))
}

impl Master {
    pub(super) fn create_temporary(
        &mut self,
        from: ConnectionId,
        destination: &Destination,
    ) -> Result<(), Refusal> {
        let connection = self.connection(from);
        match self.names.temporaries.get(destination) {
            None => {
                self.check_per_connection("temporary destinations", connection.temporaries.len())?;
                self.add_temporary(destination)?;
            }
            Some(Temporary::Owned(owner)) if *owner == from => {}
            Some(Temporary::Orphan { owner, until })
                if owner.as_ref().is_none_or(|id| *id == connection.client.id) =>
            {
                self.timers.cancel(Some(*until), Timer::RemoveOrphan(destination.clone()));
            }
            Some(_) => return Err(foreign(destination)),
        }
        self.names.temporaries.insert(destination.clone(), Temporary::Owned(from));
        self.connection_mut(from).temporaries.insert(destination.clone());
        Ok(())
    }

    fn add_temporary(&mut self, destination: &Destination) -> Result<(), Refusal> {
        self.check_room_for_destination()?;
        if destination.kind.is_queue() {
            self.create_live_queue(destination.clone(), None);
        }
        self.advise_destination(destination, false);
        Ok(())
    }

    pub(super) fn orphan_temporary(&mut self, destination: Destination) {
        let owner = match self.names.temporaries.get(&destination) {
            Some(Temporary::Owned(owner)) => Some(self.connection(*owner).client.id.clone()),
            _ => None,
        };
        let until = self.now + self.settings.limits.temporary_grace;
        self.timers.set(until, Timer::RemoveOrphan(destination.clone()));
        self.names.temporaries.insert(destination, Temporary::Orphan { owner, until });
    }

    pub(super) fn remove_temporary(&mut self, destination: &Destination) {
        let Some(temporary) = self.names.temporaries.remove(destination) else { return };
        if let Temporary::Owned(owner) = temporary {
            self.connection_mut(owner).temporaries.remove(destination);
        }
        if let Some(queue) = self.names.queue(destination) {
            self.delete_queue(queue);
        }
        self.advise_destination(destination, true);
    }

    /// Passes anything that is not an existing temporary destination.
    pub(super) fn check_temporary_owner(
        &self,
        from: ConnectionId,
        destination: &Destination,
    ) -> Result<(), Refusal> {
        match self.names.temporaries.get(destination) {
            None => Ok(()),
            Some(Temporary::Owned(owner)) if *owner == from => Ok(()),
            Some(_) => Err(foreign(destination)),
        }
    }

    pub(super) fn check_temporary_addressee(
        &mut self,
        from: ConnectionId,
        destination: &Destination,
    ) -> Result<(), Refusal> {
        if self.names.temporaries.contains_key(destination) {
            return Ok(());
        }
        if !self.connection(from).client.resumed || self.now >= self.names.takeover_ends {
            let name = destination.to_string();
            return Err(Refusal::InvalidDestination(format!(
                "the temporary destination {name:?} does not exist any more"
            )));
        }
        self.add_temporary(destination)?;
        self.orphan_temporary(destination.clone());
        Ok(())
    }
}
