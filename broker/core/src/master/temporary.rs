//! Temporary destinations: anybody may send to one, and only its owner may consume from it or delete it.
//!
//! They are live state. A client that reconnects creates its own again, but a reply may get there first. So an
//! owner's lost socket leaves them for a grace period, and just after a takeover a reconnected sender revives them.

use std::collections::BTreeSet;

use super::Master;
use super::connection::{Identity, identity};
use super::network::{Demand, InterestKey};
use super::timers::Timer;
use crate::command::ConnectionId;
use crate::{Destination, Refusal, Timestamp};

#[derive(Default)]
pub(super) struct Temporary {
    holder: Holder,
    /// The id under which the network knows that it is here.
    interest: Option<u64>,
    /// Other brokers that say it is theirs. An owner that has moved is in two places until its old socket is missed.
    elsewhere: BTreeSet<InterestKey>,
}

#[derive(Default, PartialEq, Eq)]
enum Holder {
    /// It is another broker's.
    #[default]
    Nobody,
    Owner(ConnectionId),
    /// Waits for the client with this id, or if it is not known, for whoever creates it.
    Awaited {
        owner: Option<Identity>,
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
        match self.names.temporaries.get(destination).map(|temporary| &temporary.holder) {
            None => {
                self.check_per_connection("temporary destinations", connection.temporaries.len())?;
                self.add_temporary(destination)?;
            }
            Some(Holder::Owner(owner)) if *owner == from => return Ok(()),
            // The client has failed over from another broker of the network.
            Some(Holder::Nobody) if connection.client.resumed => {}
            Some(Holder::Awaited { owner, .. })
                if owner.as_ref().is_none_or(|id| *id == identity(&connection.client)) => {}
            Some(_) => return Err(foreign(destination)),
        }
        self.hand_temporary(destination, Holder::Owner(from));
        Ok(())
    }

    fn add_temporary(&mut self, destination: &Destination) -> Result<(), Refusal> {
        self.check_room_for_destination()?;
        self.names.temporaries.insert(destination.clone(), Temporary::default());
        if destination.kind.is_queue() {
            let id = self.create_live_queue(destination.clone(), None);
            self.attach_watchers(id, destination);
        }
        self.advise_destination(destination, false);
        Ok(())
    }

    /// The network knows of it from when it gets an owner here until nobody is awaited any more.
    fn hand_temporary(&mut self, destination: &Destination, to: Holder) {
        let Some(temporary) = self.names.temporaries.get_mut(destination) else { return };
        let (from, mut interest) = (std::mem::take(&mut temporary.holder), temporary.interest);
        match from {
            Holder::Nobody => {}
            Holder::Owner(owner) => drop(self.connection_mut(owner).temporaries.remove(destination)),
            Holder::Awaited { until, .. } => {
                self.timers.cancel(Some(until), Timer::RemoveOrphan(destination.clone()))
            }
        }
        match to {
            Holder::Nobody => interest.take().into_iter().for_each(|id| self.withdraw_own_interest(id)),
            Holder::Owner(owner) => {
                self.connection_mut(owner).temporaries.insert(destination.clone());
                interest.get_or_insert_with(|| self.add_own_interest(Demand::Temporary(destination.clone())));
            }
            Holder::Awaited { until, .. } => self.timers.set(until, Timer::RemoveOrphan(destination.clone())),
        }
        if let Some(temporary) = self.names.temporaries.get_mut(destination) {
            (temporary.holder, temporary.interest) = (to, interest);
        }
    }

    /// Another broker has it.
    pub(super) fn mirror_temporary(&mut self, destination: &Destination, interest: InterestKey) {
        if !self.names.temporaries.contains_key(destination) && self.add_temporary(destination).is_err() {
            return;
        }
        let Some(temporary) = self.names.temporaries.get_mut(destination) else { return };
        temporary.elsewhere.insert(interest);
        if matches!(temporary.holder, Holder::Awaited { .. }) {
            self.hand_temporary(destination, Holder::Nobody);
        }
    }

    /// With `cut_off`, the other broker may have it still.
    pub(super) fn unmirror_temporary(
        &mut self,
        destination: &Destination,
        interest: &InterestKey,
        cut_off: bool,
    ) {
        let Some(temporary) = self.names.temporaries.get_mut(destination) else { return };
        temporary.elsewhere.remove(interest);
        match temporary.elsewhere.is_empty() && temporary.holder == Holder::Nobody {
            true if cut_off => self.orphan_temporary(destination),
            true => self.remove_temporary(destination),
            false => {}
        }
    }

    /// Makes sure that it exists for a while, in which its owner may turn up.
    pub(super) fn expect_temporary(&mut self, destination: &Destination) -> Result<(), Refusal> {
        if !self.names.temporaries.contains_key(destination) {
            self.add_temporary(destination)?;
            self.orphan_temporary(destination);
        }
        Ok(())
    }

    pub(super) fn orphan_temporary(&mut self, destination: &Destination) {
        let Some(temporary) = self.names.temporaries.get(destination) else { return };
        let owner = match temporary.holder {
            _ if !temporary.elsewhere.is_empty() => return self.hand_temporary(destination, Holder::Nobody),
            Holder::Owner(owner) => Some(identity(&self.connection(owner).client)),
            _ => None,
        };
        let until = self.now + self.settings.limits.temporary_grace;
        self.hand_temporary(destination, Holder::Awaited { owner, until });
    }

    pub(super) fn remove_temporary(&mut self, destination: &Destination) {
        self.hand_temporary(destination, Holder::Nobody);
        if self.names.temporaries.remove(destination).is_none() {
            return;
        }
        if let Some(queue) = self.names.queue(destination) {
            self.delete_queue(queue);
        }
        self.advise_destination(destination, true);
    }

    /// Passes anything that is not an existing temporary destination or exclusive queue.
    pub(super) fn check_temporary_owner(
        &self,
        from: ConnectionId,
        destination: &Destination,
    ) -> Result<(), Refusal> {
        match self.names.temporaries.get(destination) {
            Some(temporary) if temporary.holder != Holder::Owner(from) => Err(foreign(destination)),
            _ => self.check_owner(from, destination),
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
