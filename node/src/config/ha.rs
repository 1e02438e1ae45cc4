//! `[ha]`: whether the node has peers, and how it behaves among them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use ferrymq_cluster::raft::Timeouts;

use super::listen::{Address, Listen};
use super::reader::{Result, Table, Value};

const TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_secs(600);
const KEEP_ALIVES: RangeInclusive<Duration> = Duration::from_millis(300)..=Duration::from_secs(3600);
/// Short, so that clients soon leave a master that has gone silent.
const KEEP_ALIVE_WITH_PEERS: Duration = Duration::from_secs(3);
/// Fewer would let one late heartbeat cause an election.
const HEARTBEATS_PER_ELECTION_TIMEOUT: u32 = 4;

#[derive(Debug)]
pub struct Ha {
    pub node: Option<String>,
    pub keep_alive: Option<Duration>,
    pub raft: Option<Raft>,
}

#[derive(Clone, Debug)]
pub struct Raft {
    /// Every node, this one included.
    pub peers: BTreeMap<String, Address>,
    /// Where this node listens for its peers.
    pub bind: Address,
    pub standby: Standby,
    pub timeouts: Timeouts,
}

/// What a node does with clients while it is not master.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standby {
    Relay,
    Refuse,
}

pub(super) fn read(mut table: Table, listen: &Listen) -> Result<Ha> {
    let is_raft = table.read("mode", is_raft)?.unwrap_or(false);
    table.refuse(&["url"], "this version does not support a store in PostgreSQL; remove it")?;
    let node = table.read("node", |value| node_name(&value.text()?, value))?;
    let keep_alive = table.read("keep_alive", |value| value.duration(KEEP_ALIVES))?;
    if is_raft {
        let raft = raft(table, node.as_deref(), listen)?;
        return Ok(Ha { node, keep_alive: keep_alive.or(Some(KEEP_ALIVE_WITH_PEERS)), raft: Some(raft) });
    }
    table.refuse(
        &["peers", "bind", "standby", "heartbeat", "election_timeout", "hold_timeout", "peer_timeout"],
        "has no effect on a standalone node; set mode = \"raft\", or remove it",
    )?;
    table.refuse_unknown()?;
    Ok(Ha { node, keep_alive, raft: None })
}

fn is_raft(mode: &Value) -> Result<bool> {
    match mode.text()?.as_str() {
        name @ ("shared-file" | "postgres") => {
            Err(mode.problem(format!("this version does not support {name:?}; use \"raft\" or \"none\"")))
        }
        _ => mode.choice(&[("none", false), ("raft", true)]),
    }
}

fn raft(mut table: Table, node: Option<&str>, listen: &Listen) -> Result<Raft> {
    let peers = table.read("peers", peers)?;
    let bind = table.read("bind", |value| value.parse("\"host:port\"", Address::parse))?;
    let mut standby = Standby::Relay;
    table.update("standby", &mut standby, |value| {
        value.choice(&[("relay", Standby::Relay), ("refuse", Standby::Refuse)])
    })?;
    let mut timeouts = Timeouts::default();
    for (key, timeout) in [
        ("heartbeat", &mut timeouts.heartbeat),
        ("election_timeout", &mut timeouts.election),
        ("hold_timeout", &mut timeouts.hold),
        ("peer_timeout", &mut timeouts.stall),
    ] {
        table.update(key, timeout, |value| value.duration(TIMEOUTS))?;
    }
    table.refuse_unknown()?;

    if standby == Standby::Refuse {
        table.refuse(&["hold_timeout"], "has no effect with standby = \"refuse\"; remove it")?;
    }
    let Timeouts { heartbeat, election, stall, .. } = timeouts;
    if election < heartbeat * HEARTBEATS_PER_ELECTION_TIMEOUT {
        let reason = format!(
            "an election_timeout of {election:?} is less than {HEARTBEATS_PER_ELECTION_TIMEOUT} heartbeats of \
             {heartbeat:?}; raise the one or lower the other"
        );
        return Err(table.blame(&["election_timeout", "heartbeat"], reason));
    }
    if stall < heartbeat {
        let reason =
            format!("a peer_timeout of {stall:?} is less than a heartbeat of {heartbeat:?}; raise it");
        return Err(table.blame(&["peer_timeout", "heartbeat"], reason));
    }
    let (Some(node), Some(peers)) = (node, peers) else {
        return Err(table.problem(
            "mode \"raft\" needs this node's name and every node's address: node = \"a\" and \
             peers = { a = \"host:61621\", ... }",
        ));
    };
    let Some(own) = peers.get(node) else {
        let names = peers.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        return Err(
            table.blame(&["node"], format!("{node:?} is not among the peers ({names}); list it there"))
        );
    };
    let bind = bind.unwrap_or_else(|| own.clone());
    if listen.addresses().any(|address| address.clashes_with(&bind)) {
        let reason =
            format!("{bind} is also used in [listen]; give the peers a port of their own, such as 61621");
        return Err(table.blame(&["bind", "peers"], reason));
    }
    Ok(Raft { peers, bind, standby, timeouts })
}

fn peers(value: &Value) -> Result<BTreeMap<String, Address>> {
    let mut peers = BTreeMap::new();
    for (name, value) in value.table()?.entries() {
        let address = value.parse("\"host:port\"", Address::parse)?;
        if address.is_wildcard() {
            return Err(value.problem(format!(
                "other nodes cannot dial {address}; write this node's own address here, and that one in bind"
            )));
        }
        if let Some((other, _)) = peers.iter().find(|(_, taken)| **taken == address) {
            return Err(
                value.problem(format!("{other} has the address {address} too; give each node its own"))
            );
        }
        peers.insert(node_name(name, &value)?, address);
    }
    Ok(peers)
}

fn node_name(name: &str, place: &Value) -> Result<String> {
    if (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    {
        return Ok(name.to_owned());
    }
    Err(place.problem(format!("{name:?} cannot name a node; use 1 to 64 letters, digits, '-', '.' or '_'")))
}
