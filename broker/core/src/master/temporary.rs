//! Temporary destinations: anybody may send to one, and only its owner may consume from it or delete it.
//!
//! They are live state. A client that reconnects creates its own again, but a reply may get there first. So an
//! owner's lost socket leaves them for a grace period, and just after a takeover a reconnected sender revives them.

use std::collections::BTreeSet;

use super::Master;
use super::network::{Demand, InterestKey};
use super::timers::Timer;
use crate::command::ConnectionId;
use crate::{Destination, Refusal, Timestamp};

pub(super) enum Temporary {
    /// With the id under which the network knows of it.
    Owned(ConnectionId, u64),
    /// Another broker's, for as long as one of these interests says so.
    Remote(BTreeSet<InterestKey>),
    /// Waits for the client with this id, or if it is not known, for whoever creates it.
    Orphan { owner: Option<String>, until: Timestamp },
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
            Some(Temporary::Owned(owner, _)) if *owner == from => return Ok(()),
            // The client has failed over from another broker of the network.
            Some(Temporary::Remote(_)) if connection.client.resumed => {}
            Some(Temporary::Orphan { owner, until })
                if owner.as_ref().is_none_or(|id| *id == connection.client.id) =>
            {
                self.timers.cancel(Some(*until), Timer::RemoveOrphan(destination.clone()));
            }
            Some(_) => return Err(foreign(destination)),
        }
        let interest = self.add_own_interest(Demand::Temporary(destination.clone()));
        self.names.temporaries.insert(destination.clone(), Temporary::Owned(from, interest));
        self.connection_mut(from).temporaries.insert(destination.clone());
        Ok(())
    }

    fn add_temporary(&mut self, destination: &Destination) -> Result<(), Refusal> {
        self.check_room_for_destination()?;
        if destination.kind.is_queue() {
            let id = self.create_live_queue(destination.clone(), None);
            self.attach_watchers(id, destination);
        }
        self.advise_destination(destination, false);
        Ok(())
    }

    /// Returns who owned it.
    fn disown(&mut self, destination: &Destination) -> Option<ConnectionId> {
        let &Temporary::Owned(owner, interest) = self.names.temporaries.get(destination)? else {
            return None;
        };
        self.connection_mut(owner).temporaries.remove(destination);
        self.withdraw_own_interest(interest);
        Some(owner)
    }

    /// Another broker has it.
    pub(super) fn mirror_temporary(&mut self, destination: &Destination, interest: InterestKey) {
        match self.names.temporaries.get_mut(destination) {
            Some(Temporary::Owned(..)) => return,
            Some(Temporary::Remote(interests)) => {
                interests.insert(interest);
                return;
            }
            Some(&mut Temporary::Orphan { until, .. }) => {
                self.timers.cancel(Some(until), Timer::RemoveOrphan(destination.clone()))
            }
            None => {
                if self.add_temporary(destination).is_err() {
                    return;
                }
            }
        }
        self.names.temporaries.insert(destination.clone(), Temporary::Remote([interest].into()));
    }

    /// With `cut_off`, the other broker may have it still.
    pub(super) fn unmirror_temporary(
        &mut self,
        destination: &Destination,
        interest: &InterestKey,
        cut_off: bool,
    ) {
        let Some(Temporary::Remote(interests)) = self.names.temporaries.get_mut(destination) else { return };
        interests.remove(interest);
        match interests.is_empty() {
            true if cut_off => self.orphan_temporary(destination.clone()),
            true => self.remove_temporary(destination),
            false => {}
        }
    }

    /// Makes sure that it exists for a while, in which its owner may turn up.
    pub(super) fn expect_temporary(&mut self, destination: &Destination) -> Result<(), Refusal> {
        if !self.names.temporaries.contains_key(destination) {
            self.add_temporary(destination)?;
            self.orphan_temporary(destination.clone());
        }
        Ok(())
    }

    pub(super) fn orphan_temporary(&mut self, destination: Destination) {
        let owner = self.disown(&destination).map(|owner| self.connection(owner).client.id.clone());
        let until = self.now + self.settings.limits.temporary_grace;
        self.timers.set(until, Timer::RemoveOrphan(destination.clone()));
        self.names.temporaries.insert(destination, Temporary::Orphan { owner, until });
    }

    pub(super) fn remove_temporary(&mut self, destination: &Destination) {
        self.disown(destination);
        if self.names.temporaries.remove(destination).is_none() {
            return;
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
            Some(Temporary::Owned(owner, _)) if *owner == from => Ok(()),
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
        self.expect_temporary(destination)
    }
}
