//! Transport connectors. A connector that had TLS never becomes one without.

use std::collections::BTreeMap;
use std::path::{self, PathBuf};
use std::ptr;

use super::draft::{Draft, Table};
use super::xml::{Element, is_about_security};
use crate::cli::Failure;
use crate::config::Address;

/// Each with its usual port.
const LISTENERS: [(&str, u16); 4] = [("openwire", 61616), ("amqp", 5672), ("stomp", 61613), ("mqtt", 1883)];
const GRPC_PORT: u16 = 61620;
/// The node's own listeners have these.
const RESERVED_PORTS: [u16; 2] = [GRPC_PORT, 8161];

#[derive(clap::Args)]
pub struct Pem {
    /// The certificate for connectors with TLS, as PEM. Without it they are turned off.
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Its key.
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// The CA of the clients' certificates, for needClientAuth.
    #[arg(long, value_name = "FILE", requires = "cert")]
    ca: Option<PathBuf>,
}

impl Pem {
    /// Reports a connector that must be turned off.
    fn suffices_for(&self, connector: &Connector) -> bool {
        let lacks =
            connector.has_tls && (self.cert.is_none() || (connector.needs_certificate && self.ca.is_none()));
        if lacks {
            let flags =
                if connector.needs_certificate { "--cert, --key and --ca" } else { "--cert and --key" };
            connector.element.report_security(format!(
                "the connector is turned off, as its TLS needs PEM files; convert again with {flags}"
            ));
        }
        !lacks
    }
}

struct Connector<'a> {
    element: Element<'a>,
    /// The protocols that it speaks, from [`LISTENERS`].
    listeners: Vec<(&'static str, u16)>,
    is_loopback: bool,
    host: String,
    port: u16,
    has_tls: bool,
    needs_certificate: bool,
    connections: Option<i64>,
    frame_bytes: Option<i64>,
}

/// By its key in `[listen]`, each listener's port and the connector that it stands for.
type Chosen<'c, 'a> = BTreeMap<&'static str, (u16, &'c Connector<'a>)>;

impl<'a> Connector<'a> {
    fn read(element: Element<'a>) -> Option<Self> {
        element.raw("name");
        let uri = element.text("uri")?;
        let (place, options) = uri.trim().split_once('?').unwrap_or((uri.trim(), ""));
        let (scheme, authority) = place.split_once("://").unwrap_or((place, ""));
        let parts = Vec::from_iter(scheme.split('+'));
        let protocols: &[&str] = match parts[0] {
            "auto" => &["openwire", "amqp", "stomp", "mqtt"],
            "tcp" | "nio" | "ssl" => &["openwire"],
            "amqp" => &["amqp"],
            "stomp" => &["stomp"],
            "mqtt" => &["mqtt"],
            "ws" | "wss" => &["stomp", "mqtt"],
            _ => {
                element.report(format!(
                    "the connector is not carried over: FerryMQ has no {} transport",
                    scheme.split(':').next()?
                ));
                return None;
            }
        };
        if matches!(scheme, "ws" | "wss") {
            element.report("STOMP and MQTT go over WebSocket, but AMQP does not");
        }
        let authority = authority.split('/').next().unwrap_or_default();
        let Some((address, (host, port))) = Address::parse(authority).zip(authority.rsplit_once(':')) else {
            element.report("the connector is not carried over: it needs a host and a fixed port");
            return None;
        };
        let mut connector = Self {
            element,
            listeners: LISTENERS.into_iter().filter(|(key, _)| protocols.contains(key)).collect(),
            is_loopback: address.is_loopback(),
            host: host.to_owned(),
            port: port.parse().ok()?,
            has_tls: parts.contains(&"ssl") || scheme == "wss",
            needs_certificate: false,
            connections: None,
            frame_bytes: None,
        };
        for (name, value) in
            options.split('&').filter(|it| !it.is_empty()).map(|it| it.split_once('=').unwrap_or((it, "")))
        {
            match (name.trim_start_matches("transport."), value.parse()) {
                ("maximumConnections", Ok(count)) => connector.connections = Some(count),
                ("wireFormat.maxFrameSize", Ok(bytes)) => connector.frame_bytes = Some(bytes),
                ("needClientAuth", _) => connector.needs_certificate = !value.eq_ignore_ascii_case("false"),
                ("auto.protocols", _) if parts[0] == "auto" && value != "all" => {
                    let names = value.replace("default", "openwire");
                    connector.listeners.retain(|(key, _)| names.split(',').any(|name| name.trim() == *key));
                }
                _ if is_about_security(name) => {
                    element.report_security(format!("the option {name} is not carried over"))
                }
                _ => element.report(format!("the option {name} is not carried over")),
            }
        }
        connector.needs_certificate &= connector.has_tls;
        Some(connector)
    }
}

pub fn convert(
    broker: Element,
    pem: &Pem,
    (has_logins, has_bridges): (bool, bool),
    limits: &mut Table,
    draft: &mut Draft,
) -> Result<(), Failure> {
    let all = broker.at("transportConnectors/transportConnector");
    let mut connectors = Vec::from_iter(all.into_iter().filter_map(Connector::read));
    // A protocol's own connector goes before a shared one, and one with TLS before one without.
    connectors.sort_by_key(|connector| (connector.listeners.len() > 1, !connector.has_tls));
    connectors.retain(|connector| pem.suffices_for(connector));
    if pem.cert.is_some() && !connectors.iter().any(|connector| connector.has_tls) {
        return Err(Failure::mistake("--cert has no effect, since no connector with TLS is carried over"));
    }
    let mut chosen = Chosen::new();
    for connector in &connectors {
        choose(connector, &mut chosen);
    }
    let used =
        Vec::from_iter(connectors.iter().filter(|it| chosen.values().any(|(_, by)| ptr::eq(*it, *by))));
    if let Some(open) = used.iter().find(|connector| !connector.is_loopback).filter(|_| !has_logins) {
        open.element.report_security(
            "Classic asked for no login, so allow_anonymous = true lets anybody in; add users",
        );
        draft.top.set("allow_anonymous", true);
    }
    // Bridges that dial in come to gRPC, where Classic's came to OpenWire.
    match chosen.get("openwire") {
        Some(&(_, openwire)) if has_bridges => {
            openwire
                .element
                .report_security(format!("port {GRPC_PORT} is opened too, for bridges that dial in"));
            chosen.insert("grpc", (GRPC_PORT, openwire));
        }
        Some((_, openwire)) if !openwire.is_loopback => openwire.element.report(format!(
            "if other brokers have network connectors to this one, set listen.grpc = \"{}:{GRPC_PORT}\"",
            openwire.host
        )),
        _ => {}
    }
    let mut listen = Table::new("listen");
    for key in LISTENERS.map(|(key, _)| key).into_iter().chain(["grpc"]) {
        match chosen.get(key) {
            Some((port, connector)) => listen.set(key, format!("{}:{port}", connector.host)),
            None if key == "grpc" => {}
            None => listen.set(key, false),
        }
    }
    draft.settings.push(listen);
    set_limits(broker, &used, limits);
    tls(pem, &chosen, draft)
}

fn set_limits(broker: Element, used: &[&Connector], limits: &mut Table) {
    if let Some(counts) =
        used.iter().map(|it| it.connections).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())
    {
        limits.try_set(broker, "connections", counts.into_iter().fold(0, i64::saturating_add));
    } else if let Some(limited) = used.iter().find(|it| it.connections.is_some()) {
        limited.element.report(
            "maximumConnections is not carried over: limits.connections counts all listeners together",
        );
    }
    let sized = used.iter().filter_map(|it| Some((it.frame_bytes?, it.element)));
    if let Some((bytes, largest)) = sized.max_by_key(|(bytes, _)| *bytes) {
        limits.try_set(largest, "message_bytes", super::usage::size(bytes));
        for other in used.iter().filter(|it| it.frame_bytes != Some(bytes)) {
            other
                .element
                .report("limits.message_bytes holds for all listeners, and is the largest maxFrameSize");
        }
    }
}

/// Gives a listener to each of its protocols that has none yet: one keeps its port, and the others get their usual one.
fn choose<'c, 'a>(connector: &'c Connector<'a>, chosen: &mut Chosen<'c, 'a>) {
    let vacant =
        Vec::from_iter(connector.listeners.iter().copied().filter(|(key, _)| !chosen.contains_key(key)));
    let heir = vacant.iter().position(|(_, usual)| *usual == connector.port).unwrap_or(0);
    // Whether it has gained a port, or its clients may have lost their TLS.
    let mut is_security = connector.has_tls && vacant.len() < connector.listeners.len();
    for (index, (key, usual)) in vacant.into_iter().enumerate() {
        let port = if index == heir { connector.port } else { usual };
        if !RESERVED_PORTS.contains(&port) && chosen.values().all(|(other, _)| *other != port) {
            is_security |= index != heir;
            chosen.insert(key, (port, connector));
        }
    }
    for (key, _) in &connector.listeners {
        let text = match chosen.get(key) {
            Some((port, by)) if *port == connector.port && ptr::eq(*by, connector) => continue,
            Some((port, by)) => {
                let tls = if by.has_tls { "asks for TLS" } else { "does not ask for TLS" };
                format!(
                    "the connector's {key} clients must go to port {port}, which {tls}: a protocol has one port"
                )
            }
            None => format!(
                "the connector's {key} clients have no port, as another listener has it; set listen.{key}"
            ),
        };
        if is_security { connector.element.report_security(text) } else { connector.element.report(text) }
    }
}

fn tls(pem: &Pem, chosen: &Chosen, draft: &mut Draft) -> Result<(), Failure> {
    if pem.cert.is_none() {
        return Ok(());
    }
    let mut table = Table::new("tls");
    for (key, file) in [("cert", &pem.cert), ("key", &pem.key), ("ca", &pem.ca)] {
        if let Some(file) = file {
            table.set(key, path::absolute(file)?.display().to_string());
        }
    }
    let those =
        |has: fn(&Connector) -> bool| Vec::from_iter(chosen.iter().filter(|it| has(it.1.1)).map(|it| *it.0));
    for (key, listeners) in [
        ("listeners.allow_plain", those(|it| !it.has_tls)),
        ("listeners.require_certificate", those(|it| it.needs_certificate)),
    ] {
        if !listeners.is_empty() {
            table.set(key, listeners);
        }
    }
    draft.settings.push(table);
    Ok(())
}
