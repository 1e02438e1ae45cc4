//! Lets the members find a node that has moved before their name servers do.
//!
//! A node that goes by a host name keeps probing the others. Each notes where the probes come from, and believes it
//! once the same node answers there: behind a NAT or a proxy, it does not. Their replies say where they have
//! found the rest, so that two nodes that have both moved find each other through a third.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;
use tracing::info;

use super::Shared;
use super::link::{Link, PROBE_PATIENCE};

const ANNOUNCE_INTERVAL: Duration = Duration::from_millis(500);

/// The port, if `address` has a host name.
fn port_of_named(address: &str) -> Option<u16> {
    address.parse::<SocketAddr>().err()?;
    address.rsplit_once(':')?.1.parse().ok()
}

fn own_port_if_named(shared: &Shared) -> Option<u16> {
    port_of_named(&shared.gate.address_of(&shared.gate.node).ok()?)
}

pub(super) async fn announce(shared: Arc<Shared>) {
    let mut links = BTreeMap::new();
    loop {
        if shared.has_log() && own_port_if_named(&shared).is_some() {
            let members = shared.metrics().membership_config;
            let others =
                members.nodes().map(|(_, seat)| &seat.name).filter(|name| **name != shared.gate.node);
            let mut link = |name: &String| links.remove(name).unwrap_or_else(|| shared.link(name, None));
            links = others.map(|name| (name.clone(), link(name))).collect();
            join_all(links.values_mut().map(|link| ask(&shared, link))).await;
        }
        sleep(ANNOUNCE_INTERVAL).await;
    }
}

/// Hearsay may be out of date, so it never replaces what this node has found.
async fn ask(shared: &Arc<Shared>, link: &mut Link) {
    let Some(reply) = link.probe(PROBE_PATIENCE).await else { return };
    for (name, at) in reply.sightings {
        if let Ok(at) = at.parse()
            && name != shared.gate.node
            && found_at(shared, &name).is_none()
        {
            check(shared, &name, at);
        }
    }
}

fn found_at(shared: &Shared, name: &str) -> Option<SocketAddr> {
    shared.gate.sightings.confirmed(&shared.gate.address_of(name).ok()?)
}

/// For a probe's reply.
pub(super) fn tell(shared: &Shared) -> impl Iterator<Item = (String, String)> {
    let names = shared.gate.known_names().into_iter();
    names.filter_map(|name| found_at(shared, &name).map(|at| (name, at.to_string())))
}

/// The node `name`, which holds this broker's data, has called `from` there.
pub(super) fn note_call(shared: &Arc<Shared>, name: &str, from: IpAddr) {
    let Some(port) = shared.gate.address_of(name).ok().as_deref().and_then(port_of_named) else { return };
    let at = SocketAddr::new(from.to_canonical(), port);
    // So it looks when a proxy beside this node passes calls on.
    let is_own = at.ip().is_loopback() && own_port_if_named(shared) == Some(port);
    if !is_own {
        check(shared, name, at);
    }
}

fn check(shared: &Arc<Shared>, name: &str, at: SocketAddr) {
    let gate = shared.gate.clone();
    let Ok(address) = gate.address_of(name) else { return };
    if !gate.sightings.suspect(&address, at) {
        return;
    }
    let mut link = shared.link(name, None).at(&at.to_string());
    shared.spawn(async move {
        if link.try_probe(PROBE_PATIENCE).await.is_ok_and(|reply| reply.broker_id == gate.broker_id()) {
            gate.sightings.confirm(&address, at);
            info!("node {:?} answers at {at}", link.name);
        }
    });
}
