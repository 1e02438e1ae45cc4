//! `[listen]`: where the node takes connections.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use ferrymq_broker::Users;
use ferrymq_socket::Origins;

use super::reader::{Result, Table, Value};

/// A host, which is resolved only when it is used, and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    /// Reads `host:port`, with an IPv6 host in brackets.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let ambiguous = host.contains(':') && !host.starts_with('[');
        Some(Self { host: parse_host(host).filter(|_| !ambiguous)?, port: parse_port(port)? })
    }

    pub(super) fn host(&self) -> &str {
        &self.host
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    /// Whether it stands for every interface, and so can be bound but not dialled.
    pub(super) fn is_wildcard(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_unspecified())
    }

    pub(super) fn clashes_with(&self, other: &Self) -> bool {
        self.port == other.port && (self.host == other.host || self.is_wildcard() || other.is_wildcard())
    }

    fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

pub fn parse_host(text: &str) -> Option<String> {
    if let Some(bracketed) = text.strip_prefix('[') {
        return Some(bracketed.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.to_string());
    }
    let is_name = text.contains(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if is_name { Some(text.to_ascii_lowercase()) } else { Some(text.parse::<IpAddr>().ok()?.to_string()) }
}

/// The web pages that may open a WebSocket.
pub(super) fn origins(value: &Value) -> Result<Origins> {
    let origin = |text: &str| {
        let text = text.trim_end_matches('/').to_ascii_lowercase();
        let (scheme, place) = text.split_once("://").unwrap_or_default();
        let is_origin =
            !scheme.is_empty() && (parse_host(place).is_some() || Address::parse(place).is_some());
        // A browser leaves the usual port out.
        let usual = if scheme == "https" { ":443" } else { ":80" };
        (is_origin || text == "*").then(|| text.strip_suffix(usual).unwrap_or(&text).to_owned())
    };
    let what = "an origin without a path, such as \"https://app.example.com\", or \"*\"";
    let listed = value.list()?.iter().map(|item| item.parse(what, origin)).collect::<Result<Vec<_>>>()?;
    Ok(if listed.iter().any(|origin| origin == "*") { Origins::Any } else { Origins::Listed(listed) })
}

fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| *port > 0)
}

/// `None` for a listener that is turned off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listen {
    pub openwire: Option<Address>,
    pub amqp: Option<Address>,
    pub grpc: Option<Address>,
    pub stomp: Option<Address>,
    pub mqtt: Option<Address>,
    pub http: Option<Address>,
}

impl Listen {
    pub(super) fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.named().map(|(_, address)| address)
    }

    /// Each listener that is on, by its key.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, &Address)> {
        let all = [
            ("openwire", &self.openwire),
            ("amqp", &self.amqp),
            ("grpc", &self.grpc),
            ("stomp", &self.stomp),
            ("mqtt", &self.mqtt),
            ("http", &self.http),
        ];
        all.into_iter().filter_map(|(key, address)| Some((key, address.as_ref()?)))
    }
}

pub(super) fn read(mut table: Table, allow_anonymous: bool, users: &Users) -> Result<Listen> {
    let shared = table.get("address");
    let host = match &shared {
        Some(value) => value.parse("an IP address or a host name, without a port", parse_host)?,
        None => "127.0.0.1".to_owned(),
    };
    let mut listener = |key, default_port| {
        let given = table.get(key);
        let address = match &given {
            Some(value) => address(value, &host)?,
            None => Some(Address { host: host.clone(), port: default_port }),
        };
        let remedy = match (key, !users.is_empty()) {
            _ if allow_anonymous => None,
            ("http", _) if !users.has_roles() => {
                Some("no user has a role; give a [[user]] role = \"admin\", set http = \"127.0.0.1:8161\"")
            }
            (_, false) => Some("there are no users; add a [[user]], listen on 127.0.0.1"),
            (_, true) => None,
        };
        match (&address, given.or(shared.clone()), remedy) {
            (Some(address), Some(cause), Some(remedy)) if !address.is_loopback() => {
                Err(cause.problem(format!(
                    "anyone who can reach {address} would be let in, as {remedy}, or put allow_anonymous = true at \
                     the top of the file"
                )))
            }
            _ => Ok(address),
        }
    };
    let listen = Listen {
        openwire: listener("openwire", 61616)?,
        amqp: listener("amqp", 5672)?,
        grpc: listener("grpc", 61620)?,
        stomp: listener("stomp", 61613)?,
        mqtt: listener("mqtt", 1883)?,
        http: listener("http", 8161)?,
    };
    table.refuse_unknown()?;
    for (count, (key, address)) in listen.named().enumerate() {
        if let Some((other, _)) = listen.named().take(count).find(|(_, other)| other.clashes_with(address)) {
            return Err(
                table.problem(format!("{other} and {key} both use {address}; give each a port of its own"))
            );
        }
    }
    Ok(listen)
}

fn address(value: &Value, host: &str) -> Result<Option<Address>> {
    value.parse("a port from 1 to 65535, \"host:port\" or false", |text| match parse_port(text) {
        Some(port) => Some(Some(Address { host: host.to_owned(), port })),
        None if text == "false" => Some(None),
        None => Address::parse(text).map(Some),
    })
}
