//! Transport connectors. A connector that had TLS never becomes one without.

use std::collections::BTreeMap;
use std::path::{self, PathBuf};

use super::draft::{Draft, Table};
use super::xml::{Element, is_about_security};
use crate::cli::Failure;
use crate::config::Address;

const LISTENERS: [&str; 4] = ["openwire", "amqp", "stomp", "mqtt"];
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

struct Connector<'a> {
    element: Element<'a>,
    listeners: &'static [&'static str],
    address: Address,
    host: String,
    port: u16,
    has_tls: bool,
    needs_certificate: bool,
    connections: Option<i64>,
    frame_bytes: Option<i64>,
}

impl<'a> Connector<'a> {
    fn read(element: Element<'a>) -> Option<Self> {
        element.raw("name");
        let uri = element.text("uri")?;
        let (place, options) = uri.trim().split_once('?').unwrap_or((uri.trim(), ""));
        let (scheme, authority) = place.split_once("://").unwrap_or((place, ""));
        let parts = Vec::from_iter(scheme.split('+'));
        let listeners: &[&str] = match parts[0] {
            "tcp" | "nio" | "ssl" | "auto" => &["openwire"],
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
        if parts[0] == "auto" {
            element.report(
                "the connector now takes only OpenWire: each protocol has a port of its own in [listen]",
            );
        }
        let authority = authority.split('/').next().unwrap_or_default();
        let Some((address, (host, port))) = Address::parse(authority).zip(authority.rsplit_once(':')) else {
            element.report("the connector is not carried over: it needs a host and a fixed port");
            return None;
        };
        let mut connector = Self {
            element,
            listeners,
            address,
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
    // A protocol's own connector goes before a WebSocket, and one with TLS before one without.
    connectors.sort_by_key(|connector| (connector.listeners.len(), !connector.has_tls));
    let mut chosen = BTreeMap::new();
    for connector in &connectors {
        choose(connector, pem, &mut chosen);
    }
    let mut listen = Table::new("listen");
    for key in LISTENERS {
        match chosen.get(key) {
            Some(connector) => listen.set(key, connector.address.to_string()),
            None => listen.set(key, false),
        }
    }
    // Bridges that dial in come here, where Classic's came to OpenWire.
    let grpc = chosen.get("openwire").filter(|_| has_bridges).copied();
    if let Some(openwire) = grpc {
        listen.set("grpc", format!("{}:{GRPC_PORT}", openwire.host));
    }
    if let Some(open) =
        chosen.values().find(|connector| !connector.address.is_loopback()).filter(|_| !has_logins)
    {
        open.element.report_security(
            "Classic asked for no login, so allow_anonymous = true lets anybody in; add users",
        );
        draft.top.set("allow_anonymous", true);
    }
    draft.settings.push(listen);
    if let Some(counts) =
        chosen.values().map(|it| it.connections).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())
    {
        limits.try_set(broker, "connections", counts.into_iter().fold(0, i64::saturating_add));
    } else if let Some(limited) = chosen.values().find(|it| it.connections.is_some()) {
        limited.element.report(
            "maximumConnections is not carried over: limits.connections counts all listeners together",
        );
    }
    if let Some(largest) =
        chosen.values().filter(|it| it.frame_bytes.is_some()).max_by_key(|it| it.frame_bytes)
    {
        limits.try_set(
            largest.element,
            "message_bytes",
            super::usage::size(largest.frame_bytes.unwrap_or_default()),
        );
        for other in chosen.values().filter(|it| it.frame_bytes != largest.frame_bytes) {
            other
                .element
                .report("limits.message_bytes holds for all listeners, and is the largest maxFrameSize");
        }
    }
    chosen.extend(grpc.map(|openwire| ("grpc", openwire)));
    tls(pem, &chosen, draft)
}

fn choose<'c, 'a>(
    connector: &'c Connector<'a>,
    pem: &Pem,
    chosen: &mut BTreeMap<&'static str, &'c Connector<'a>>,
) {
    let Connector { element, listeners, port, has_tls, needs_certificate, .. } = *connector;
    if has_tls && (pem.cert.is_none() || (needs_certificate && pem.ca.is_none())) {
        let flags = if needs_certificate { "--cert, --key and --ca" } else { "--cert and --key" };
        let text =
            format!("the connector is turned off, as its TLS needs PEM files; convert again with {flags}");
        return element.report_security(text);
    }
    let key = listeners[0];
    let why = match chosen.get(key) {
        Some(other) => format!("listen.{key} has one port, which is that of line {}", other.element.line()),
        None if RESERVED_PORTS.contains(&port) || chosen.values().any(|it| it.port == port) => {
            "another listener has its port".to_owned()
        }
        None => {
            if listeners.len() > 1 {
                element.report("the connector now takes only STOMP: MQTT over WebSocket goes to listen.mqtt");
            }
            chosen.insert(key, connector);
            return;
        }
    };
    let text = format!("the connector is not carried over: {why}");
    if has_tls { element.report_security(text) } else { element.report(text) }
}

fn tls(pem: &Pem, chosen: &BTreeMap<&'static str, &Connector>, draft: &mut Draft) -> Result<(), Failure> {
    if pem.cert.is_none() {
        return Ok(());
    } else if !chosen.values().any(|connector| connector.has_tls) {
        return Err(Failure::mistake("--cert has no effect, since no connector with TLS is carried over"));
    }
    let mut table = Table::new("tls");
    for (key, file) in [("cert", &pem.cert), ("key", &pem.key), ("ca", &pem.ca)] {
        if let Some(file) = file {
            table.set(key, path::absolute(file)?.display().to_string());
        }
    }
    let those =
        |has: fn(&Connector) -> bool| Vec::from_iter(chosen.iter().filter(|it| has(it.1)).map(|it| *it.0));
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
