//! How temporary destinations come and go: with their owner, after a grace period, or on another broker's word.

use super::{advisories, destinations};
use crate::command::ConnectionId;
use crate::master::epoch::Unit;
use crate::master::parts::Parts;
use crate::master::parts::connections::identity;
use crate::master::parts::network::interests::InterestKey;
use crate::master::parts::queues::Kind;
use crate::master::parts::temporaries::Holder;
use crate::{Destination, Refusal};

fn add(unit: &mut Unit, parts: &mut Parts, destination: &Destination) -> Result<(), Refusal> {
    destinations::check_room(unit, parts)?;
    parts.temporaries.add(destination);
    if destination.kind.is_queue() {
        destinations::create_queue(unit, parts, destination, Kind::Plain, false);
    } else {
        advisories::destination(unit, parts, destination, false);
    }
    Ok(())
}

fn hand_to(unit: &mut Unit, parts: &mut Parts, destination: &Destination, to: Holder) {
    let (interests, peers) = parts.network.interests_with(&parts.connections);
    parts.temporaries.hand_to(unit, interests, peers, destination, to);
}

pub fn create(
    unit: &mut Unit,
    parts: &mut Parts,
    from: ConnectionId,
    destination: &Destination,
) -> Result<(), Refusal> {
    parts.temporaries.check_claim(from, &parts.connections[from].client, destination)?;
    if !parts.temporaries.contains(destination) {
        let owned = parts.temporaries.owned_by(from).len();
        unit.settings().limits.check_per_connection("temporary destinations", owned)?;
        add(unit, parts, destination)?;
    }
    hand_to(unit, parts, destination, Holder::Owner(from));
    Ok(())
}

/// Makes sure that it exists for a while, in which its owner may turn up.
pub fn expect(unit: &mut Unit, parts: &mut Parts, destination: &Destination) -> Result<(), Refusal> {
    if !parts.temporaries.contains(destination) {
        add(unit, parts, destination)?;
        orphan(unit, parts, destination);
    }
    Ok(())
}

/// Its owner has gone, and may come back within the grace period.
pub fn orphan(unit: &mut Unit, parts: &mut Parts, destination: &Destination) {
    let Some(temporary) = parts.temporaries.get(destination) else { return };
    let until = unit.now() + unit.settings().limits.temporary_grace;
    let holder = match temporary.holder {
        _ if !temporary.elsewhere.is_empty() => Holder::Nobody,
        Holder::Owner(owner) => {
            Holder::Awaited { owner: Some(identity(&parts.connections[owner].client)), until }
        }
        _ => Holder::Awaited { owner: None, until },
    };
    hand_to(unit, parts, destination, holder);
}

pub fn remove(unit: &mut Unit, parts: &mut Parts, destination: &Destination) {
    let (interests, peers) = parts.network.interests_with(&parts.connections);
    if parts.temporaries.remove(unit, interests, peers, destination) {
        if let Some(queue) = parts.queues.named(destination) {
            destinations::delete_queue(unit, parts, queue);
        }
        advisories::destination(unit, parts, destination, true);
    }
}

/// Another broker has it.
pub fn mirror(unit: &mut Unit, parts: &mut Parts, destination: &Destination, interest: &InterestKey) {
    if !parts.temporaries.contains(destination) && add(unit, parts, destination).is_err() {
        return;
    }
    let temporary = parts.temporaries.set_elsewhere(destination, interest, true);
    if temporary.is_some_and(|temporary| matches!(temporary.holder, Holder::Awaited { .. })) {
        hand_to(unit, parts, destination, Holder::Nobody);
    }
}

/// With `cut_off`, the other broker may have it still.
pub fn unmirror(
    unit: &mut Unit,
    parts: &mut Parts,
    destination: &Destination,
    interest: &InterestKey,
    cut_off: bool,
) {
    let temporary = parts.temporaries.set_elsewhere(destination, interest, false);
    match temporary.is_some_and(|it| it.elsewhere.is_empty() && it.holder == Holder::Nobody) {
        true if cut_off => orphan(unit, parts, destination),
        true => remove(unit, parts, destination),
        false => {}
    }
}

/// Refuses a send to a temporary destination that has gone. Just after a takeover, a sender that has `resumed` revives
/// it, since its owner may be on its way too.
pub fn check_addressee(
    unit: &mut Unit,
    parts: &mut Parts,
    destination: &Destination,
    resumed: bool,
) -> Result<(), Refusal> {
    if parts.temporaries.contains(destination) || (resumed && unit.now() < unit.takeover_ends()) {
        return expect(unit, parts, destination);
    }
    let name = destination.to_string();
    Err(Refusal::InvalidDestination(format!("the temporary destination {name:?} does not exist any more")))
}
