//! `[ha]`: whether the node has peers or standbys, and how it behaves among them.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use ferrymq_cluster::raft::Timeouts;
use ferrymq_cluster::{Guard, Secret};
use ferrymq_shared::{Place, UrlError};
use ferrymq_store::Mode;

use super::listen::{Address, Listen};
use super::reader::{Result, Table, Value};
use crate::tls::Tls;

const TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_secs(600);
const KEEP_ALIVES: RangeInclusive<Duration> = Duration::from_millis(300)..=Duration::from_secs(3600);
/// Short, so that clients soon leave a master that has gone silent.
const KEEP_ALIVE_WITH_PEERS: Duration = Duration::from_secs(3);
/// Fewer would let one late heartbeat cause an election.
const HEARTBEATS_PER_ELECTION_TIMEOUT: u32 = 4;
const LEASES: RangeInclusive<Duration> = Duration::from_millis(500)..=Duration::from_secs(600);
const LEASE: Duration = Duration::from_secs(3);
/// Whoever overhears a handshake can try guesses on it.
const SECRET_BYTES_MIN: usize = 16;
const RAFT_KEYS: [&str; 8] = [
    "peers",
    "bind",
    "secret",
    "secret_file",
    "heartbeat",
    "election_timeout",
    "hold_timeout",
    "peer_timeout",
];

#[derive(Clone, Debug)]
pub struct Ha {
    pub node: Option<String>,
    pub keep_alive: Option<Duration>,
    pub raft: Option<Raft>,
    pub shared: Option<Shared>,
}

impl Ha {
    /// As the file spells it.
    pub fn mode_name(&self) -> &'static str {
        match self.shared.as_ref().map(|shared| &shared.place) {
            Some(Place::File) => "shared-file",
            Some(Place::Postgres(_)) => "postgres",
            None if self.raft.is_some() => "raft",
            None => "none",
        }
    }

    /// For `ferrymq check`.
    pub fn summary(&self) -> String {
        match (&self.raft, self.shared.as_ref().map(|shared| &shared.place)) {
            (Some(raft), _) => format!("one of {}", raft.peers.len()),
            (_, Some(Place::File)) => "sharing its data directory".to_owned(),
            (_, Some(Place::Postgres(url))) => format!("sharing {url}"),
            (None, None) => "standalone".to_owned(),
        }
    }

    /// Gives the peers their TLS, and fails if the port would be open to strangers.
    pub(super) fn guard_peer_port(&mut self, tls: &Tls, table: &Table) -> Result<()> {
        let Some(Raft { bind, guard, .. }) = &mut self.raft else { return Ok(()) };
        guard.tls = tls.peers.clone();
        if bind.is_loopback() || tls.settings.peers.is_some() || guard.secret.is_some() {
            return Ok(());
        }
        let reason = format!(
            "anyone who can reach {bind} could act as a node; set up [tls] with `ferrymq certs init`, or give every \
             node the same secret or secret_file in [ha]"
        );
        Err(table.blame(&["bind", "peers"], reason))
    }

    pub(super) fn store_mode(&self, node: &str) -> Mode {
        if self.raft.is_some() { Mode::Raft { node_name: node.to_owned() } } else { Mode::Standalone }
    }
}

#[derive(Clone, Debug)]
pub struct Raft {
    /// Every node, this one included.
    pub peers: BTreeMap<String, Address>,
    /// Where this node listens for its peers.
    pub bind: Address,
    pub standby: Standby,
    pub timeouts: Timeouts,
    pub guard: Guard,
}

/// What a node does with clients while it is not master.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standby {
    Relay,
    Refuse,
}

#[derive(Clone, Debug)]
pub struct Shared {
    pub place: Place,
    pub lease: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Standalone,
    Raft,
    SharedFile,
    Postgres,
}

pub(super) fn read(mut table: Table, listen: &Listen, base: &Path) -> Result<Ha> {
    let modes = [
        ("none", Kind::Standalone),
        ("raft", Kind::Raft),
        ("shared-file", Kind::SharedFile),
        ("postgres", Kind::Postgres),
    ];
    let kind = table.read("mode", |value| value.choice(&modes))?.unwrap_or(Kind::Standalone);
    if kind != Kind::Postgres {
        table.refuse(&["url"], "has no effect in this mode; set mode = \"postgres\", or remove it")?;
    }
    if matches!(kind, Kind::Standalone | Kind::Raft) {
        table.refuse(
            &["lease"],
            "has an effect only in the modes \"shared-file\" and \"postgres\"; remove it",
        )?;
    }
    let node = table.read("node", |value| node_name(&value.text()?, value))?;
    let keep_alive = table.read("keep_alive", |value| value.duration(KEEP_ALIVES))?;
    let (raft, shared) = match kind {
        Kind::Standalone => {
            let reason = "has no effect on a standalone node; set mode = \"raft\", or remove it";
            table.refuse(&RAFT_KEYS, reason)?;
            table.refuse(&["standby"], reason)?;
            table.refuse_unknown()?;
            return Ok(Ha { node, keep_alive, raft: None, shared: None });
        }
        Kind::Raft => (Some(raft(table, node.as_deref(), listen, base)?), None),
        Kind::SharedFile | Kind::Postgres => (None, Some(shared(table, kind, node.as_deref())?)),
    };
    Ok(Ha { node, keep_alive: keep_alive.or(Some(KEEP_ALIVE_WITH_PEERS)), raft, shared })
}

fn shared(mut table: Table, kind: Kind, node: Option<&str>) -> Result<Shared> {
    table.refuse(
        &RAFT_KEYS,
        "has an effect only in mode \"raft\"; remove it, and set the pace of a takeover with lease",
    )?;
    if table.read("standby", standby)? == Some(Standby::Relay) {
        let reason = "nodes around a shared store do not know each other's addresses, so they cannot relay; \
                      write \"refuse\", and list every node in the clients' failover URL";
        return Err(table.blame(&["standby"], reason));
    }
    let lease = table.read("lease", |value| value.duration(LEASES))?.unwrap_or(LEASE);
    let url =
        table.read("url", |value| value.text()?.parse().map_err(|error: UrlError| value.problem(error)))?;
    table.refuse_unknown()?;
    if node.is_none() {
        return Err(table.problem("each node of a shared store needs a name of its own: node = \"a\""));
    }
    let place = match url {
        Some(url) => Place::Postgres(Box::new(url)),
        None if kind == Kind::SharedFile => Place::File,
        None => {
            return Err(
                table.problem("mode \"postgres\" needs url = \"postgres://USER:PASSWORD@HOST/DATABASE\"")
            );
        }
    };
    Ok(Shared { place, lease })
}

fn standby(value: &Value) -> Result<Standby> {
    value.choice(&[("relay", Standby::Relay), ("refuse", Standby::Refuse)])
}

fn raft(mut table: Table, node: Option<&str>, listen: &Listen, base: &Path) -> Result<Raft> {
    let peers = table.read("peers", peers)?;
    let bind = table.read("bind", |value| value.parse("\"host:port\"", Address::parse))?;
    let standby = table.read("standby", standby)?.unwrap_or(Standby::Relay);
    let guard = Guard { tls: None, secret: secret(&mut table, base)? };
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
    Ok(Raft { peers, bind, standby, timeouts, guard })
}

fn secret(table: &mut Table, base: &Path) -> Result<Option<Secret>> {
    let checked = |value: &Value, text: &str| match text.trim() {
        text if text.len() >= SECRET_BYTES_MIN => Ok(Secret::new(text)),
        _ => Err(value.problem(format!(
            "use at least {SECRET_BYTES_MIN} bytes, such as `openssl rand -hex 32` prints"
        ))),
    };
    let given = table.read("secret", |value| checked(value, &value.secret()?))?;
    let filed = table.read("secret_file", |value| {
        let path = base.join(super::path(value)?);
        let read = File::open(&path).map_err(|error| error.to_string()).and_then(super::read_password);
        checked(value, &read.map_err(|text| value.problem(format!("cannot use {path:?}: {text}")))?.0)
    })?;
    match (given, filed) {
        (Some(_), Some(_)) => Err(table.blame(&["secret_file"], "give only one of this and secret")),
        (given, filed) => Ok(given.or(filed)),
    }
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
