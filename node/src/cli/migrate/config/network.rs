//! Network connectors, as bridges to the FerryMQ brokers that will take the place of their peers.

use ferrymq_core::bridge::HOPS_MAX;

use super::draft::{Draft, Table};
use super::security::{self, NOBODY};
use super::xml::{Element, is_about_security};

/// Returns whether there is any.
pub fn convert(broker: Element, draft: &mut Draft) -> bool {
    let mut names = Vec::new();
    for connector in broker.at("networkConnectors/networkConnector") {
        let name = connector.text("name").unwrap_or("NC".to_owned());
        let name = if names.contains(&name) { format!("{name}-{}", connector.line()) } else { name };
        let Some(uri) = connector.text("uri").and_then(|uri| bridge_uri(connector, &uri)) else {
            connector.take_all();
            connector.report("<networkConnector> is not carried over: a bridge needs a static list of tcp:// or ssl:// peers");
            continue;
        };
        let table = Table::new("[bridge]").with("name", name.as_str()).with("uri", uri.as_str());
        if let Some(table) = rules(connector, table)
            && add(connector, table, draft)
        {
            connector
                .report("the bridge dials port 61620 of the same hosts, and works once they run FerryMQ");
            if uri.contains("grpcs") {
                connector.report_security(
                    "the bridge trusts the system's CAs, not the trust store; see [tls.bridges]",
                );
            }
            names.push(name);
        }
    }
    !names.is_empty()
}

/// Classic logs a connector in at both of its ends, so the permissions of its user here limit the bridge too.
fn add(connector: Element, table: Table, draft: &mut Draft) -> bool {
    if !draft.has_permissions() {
        return draft.add(connector, table, "");
    }
    let known = connector.text("userName").filter(|name| draft.user(name).is_some());
    if known.is_none() {
        security::add_nobody(draft);
        connector.report_security(
            "the connector's user is not known here, so the bridge has only the rights of everybody; set its local_user",
        );
    }
    let name = known.as_deref().unwrap_or(NOBODY);
    let context = draft.user(name).map(|user| user.to_string()).unwrap_or_default();
    let is_added = draft.add(connector, table.with("local_user", name), &context);
    if let Some(user) = draft.user(name).filter(|_| is_added && known.is_some()) {
        user.set("bridge", true);
        connector.report_security(format!(
            "user {name:?} has bridge = true, so that other brokers can dial in as it; it needs that at the peer too"
        ));
    }
    is_added
}

/// Keeps the nesting of `static:` and `failover:`, and the hosts.
fn bridge_uri(connector: Element, uri: &str) -> Option<String> {
    let mut bridge = String::new();
    for piece in uri.split_inclusive(['(', ')', ',']) {
        let (word, sign) = piece.split_at(piece.trim_end_matches(['(', ')', ',']).len());
        let (word, options) = word.trim().split_once('?').unwrap_or((word.trim(), ""));
        for (name, _) in options.split('&').filter_map(|option| option.split_once('=')) {
            let text = format!("the option {name} is not carried over");
            if is_about_security(name) { connector.report_security(text) } else { connector.report(text) }
        }
        // The parentheses may be left out around one peer, or one failover list.
        let inner = word.strip_prefix("static:").map(|inner| inner.trim_start_matches("//"));
        let word = inner.filter(|inner| !inner.is_empty()).unwrap_or(word);
        let (scheme, rest) = word.split_once(':').unwrap_or((word, ""));
        let authority = rest.trim_start_matches('/').split('/').next()?;
        let host = authority.rsplit_once(':').map_or(authority, |(host, _)| host);
        bridge += &match scheme {
            "" => String::new(),
            "static" if host.is_empty() => "static:".to_owned(),
            "failover" | "masterslave" if host.is_empty() => "failover:".to_owned(),
            "tcp" | "nio" => format!("grpc://{host}:61620"),
            "ssl" | "nio+ssl" => format!("grpcs://{host}:61620"),
            _ => return None,
        };
        bridge += sign;
    }
    Some(bridge)
}

/// `None` if the bridge would forward more than the connector did.
fn rules(connector: Element, mut table: Table) -> Option<Table> {
    if let Some(duplex) = connector.flag("duplex") {
        table.set("duplex", duplex);
    }
    let network_ttl = connector.number("networkTTL");
    for (attribute, key) in [("messageTTL", "message_ttl"), ("consumerTTL", "consumer_ttl")] {
        if let Some(hops) = connector.number(attribute).or(network_ttl) {
            table.try_set(connector, key, hops.min(HOPS_MAX.into()));
        }
    }
    table.set("conduit_subscriptions", connector.flag("conduitSubscriptions").unwrap_or(true));
    if let Some(decrease) = connector.flag("decreaseNetworkConsumerPriority") {
        table.set("decrease_consumer_priority", decrease);
    }
    if let Some(prefetch) = connector.number("prefetchSize") {
        table.try_set(connector, "prefetch", prefetch);
    }
    match (connector.text("userName"), connector.text("password").filter(|it| !it.starts_with("ENC("))) {
        (Some(user), Some(password)) => table = table.with("user", user).with("password", password),
        (None, None) => {}
        _ => connector
            .report_security("the bridge's login is encrypted or not whole; give it a user and a password"),
    }
    let is_static = connector.flag("staticBridge") == Some(true);
    let mut is_whole = true;
    for (list, key) in [
        ("dynamicallyIncludedDestinations", "include"),
        ("staticallyIncludedDestinations", "static_include"),
        ("excludedDestinations", "exclude"),
    ] {
        let members = connector.at(list).into_iter().flat_map(Element::children);
        let members = Vec::from_iter(members.map(Element::as_destinations));
        is_whole &= !connector.node.has_attribute(list) && !members.iter().any(Vec::is_empty);
        // Advisories never cross.
        let names =
            Vec::from_iter(members.iter().flatten().filter(|it| !it.is_advisory()).map(ToString::to_string));
        is_whole &= key != "include" || members.is_empty() || !names.is_empty();
        if is_static && key == "static_include" {
            is_whole &= !names.is_empty();
            table.set("include", names.clone());
        }
        if !names.is_empty() {
            table.set(key, names);
        }
    }
    if !is_whole {
        connector.report("<networkConnector> is not carried over, as its lists of destinations could not be");
    }
    is_whole.then_some(table)
}
