//! `[[bridge]]`: the other brokers that this one dials, and what it forwards to them.

use std::path::Path;

use ferrymq_client::url::{BrokerUrl, Scheme};
use ferrymq_core::access::Access;
use ferrymq_core::bridge::{HOPS_MAX, Rules, Scope};
use ferrymq_core::{Destination, DestinationKind};
use ferrymq_network::{Bridge, NAME_BYTES_MAX};

use super::messaging::pattern;
use super::reader::{Result, Table, Value};

const PREFETCH: u32 = 1000;
const PREFETCH_MAX: u32 = 65535;

pub(super) fn read(root: &mut Table, base: &Path, access: &Access) -> Result<Vec<Bridge>> {
    let mut bridges: Vec<Bridge> = Vec::new();
    for mut table in root.each("bridge", Ok)? {
        let bridge = bridge(&mut table, base, access)?;
        if bridges.iter().any(|earlier| earlier.name == bridge.name) {
            return Err(table.blame(&["name"], "an earlier bridge has this name; give each its own"));
        }
        bridges.push(bridge);
    }
    Ok(bridges)
}

fn bridge(table: &mut Table, base: &Path, access: &Access) -> Result<Bridge> {
    let (name, remotes) = (table.read("name", name)?, table.read("uri", remotes)?);
    let network_ttl = table.read("network_ttl", hops)?;
    let ttls = [table.read("message_ttl", hops)?, table.read("consumer_ttl", hops)?];
    let include = table.read("include", destinations)?.unwrap_or_default();
    let exclude = table.read("exclude", destinations)?.unwrap_or_default();
    let always = table.read("static_include", destinations)?.unwrap_or_default();
    let [message_ttl, consumer_ttl] = ttls.map(|ttl| ttl.or(network_ttl).unwrap_or(1));
    let stored = |list: &[Destination]| list.iter().cloned().map(Into::into).collect::<Vec<_>>();
    // What is always forwarded need not be included a second time.
    let scope = if include.is_empty() { Vec::new() } else { [&include[..], &always].concat() };
    let rules = Rules {
        duplex: table.read("duplex", Value::boolean)?.unwrap_or(false),
        message_ttl,
        consumer_ttl,
        conduit_subscriptions: table.read("conduit_subscriptions", Value::boolean)?.unwrap_or(true),
        decrease_consumer_priority: table.read("decrease_consumer_priority", Value::boolean)?.unwrap_or(true),
        scope: Some(Scope { include: stored(&scope), exclude: stored(&exclude) }),
        static_include: stored(&always),
        prefetch: table.read("prefetch", prefetch)?.unwrap_or(PREFETCH),
    };
    let (user, password) = (table.read("user", Value::text)?, super::users::password(table, base)?);
    let local_user = table.read("local_user", |value| match value.text()? {
        user if access.knows(&user) => Ok(user),
        _ => Err(value.problem("no [[user]] has this name; add one")),
    })?;
    table.refuse_unknown()?;

    if user.is_some() != password.is_some() {
        return Err(table.blame(&["user", "password", "password_file"], "give both a user and a password"));
    }
    if ttls.iter().all(Option::is_some) {
        table
            .refuse(&["network_ttl"], "has no effect beside both message_ttl and consumer_ttl; remove it")?;
    }
    for (key, list) in [("include", &include), ("static_include", &always)] {
        if let Some(barred) = list.iter().find(|wanted| exclude.iter().any(|bar| covers(bar, wanted))) {
            let text =
                format!("{:?} has no effect, since exclude wins; narrow one of them", barred.to_string());
            return Err(table.blame(&[key], text));
        }
    }
    Ok(Bridge {
        name: name.ok_or_else(|| table.problem("give it a name: name = \"to-hub\""))?,
        remotes: remotes.ok_or_else(|| table.problem("say where it leads: uri = \"grpc://HOST:61620\""))?,
        rules,
        login: user.zip(password),
        local_user,
    })
}

/// Whether every name that `inner` matches is sure to be matched by `outer` too.
fn covers(outer: &Destination, inner: &Destination) -> bool {
    // Taken for a name, a final `>` would pass for the one segment that `*` matches.
    outer.matches(inner) && (outer.name.ends_with('>') || !inner.name.ends_with('>'))
}

fn name(value: &Value) -> Result<String> {
    value.parse(format!("one line of 1 to {NAME_BYTES_MAX} bytes"), |text| {
        let fits = (1..=NAME_BYTES_MAX).contains(&text.len()) && !text.contains(char::is_control);
        fits.then(|| text.to_owned())
    })
}

fn remotes(value: &Value) -> Result<Vec<BrokerUrl>> {
    let text = value.text()?;
    if text.starts_with("masterslave:") {
        return Err(
            value.problem("write the nodes of one broker as failover:(grpc://a:61620,grpc://b:61620)")
        );
    }
    let remotes = BrokerUrl::parse_list(&text).map_err(|error| value.problem(error))?;
    let mut seen = Vec::new();
    for remote in &remotes {
        if remote.scheme != Scheme::Grpc {
            return Err(value
                .problem("bridges use the peer's listen.grpc port; write grpc://HOST:61620, or grpcs://"));
        }
        let attempts = remote.max_reconnect_attempts.or(remote.startup_max_reconnect_attempts);
        if attempts.is_some() || remote.timeout.is_some() {
            return Err(value.problem(
                "a bridge never gives up; its options are randomize, initialReconnectDelay and maxReconnectDelay",
            ));
        }
        if remote.max_reconnect_delay.is_zero() {
            return Err(
                value.problem("maxReconnectDelay must be at least 1, or the bridge would dial without pause")
            );
        }
        for node in &remote.nodes {
            if seen.contains(&node) {
                return Err(value.problem(format!("{node} is there twice; remove one")));
            }
            seen.push(node);
        }
    }
    Ok(remotes)
}

fn hops(value: &Value) -> Result<u32> {
    value.parse(format!("a number of hops from 1 to {HOPS_MAX}, or \"unlimited\""), |text| match text {
        "-1" | "unlimited" => Some(HOPS_MAX),
        _ => text.parse().ok().filter(|hops| (1..=HOPS_MAX).contains(hops)),
    })
}

fn prefetch(value: &Value) -> Result<u32> {
    value.parse(format!("a whole number from 1 to {PREFETCH_MAX}"), |text| {
        text.parse().ok().filter(|count| (1..=PREFETCH_MAX).contains(count))
    })
}

fn destinations(value: &Value) -> Result<Vec<Destination>> {
    value.list()?.iter().map(destination).collect()
}

fn destination(value: &Value) -> Result<Destination> {
    let text = value.text()?;
    let kind = Destination::parse(&text, DestinationKind::Queue).kind;
    if kind.is_temporary() {
        return Err(value.problem("temporary destinations are always bridged; remove it"));
    }
    if kind == DestinationKind::Queue && !text.starts_with("queue://") {
        return Err(value.problem(format!("say what {text:?} is: \"queue://NAME\" or \"topic://NAME\"")));
    }
    let destination = pattern(value, kind)?;
    if destination.is_advisory() {
        return Err(value.problem("advisories are never bridged; remove it"));
    }
    Ok(destination)
}

#[cfg(test)]
mod tests {
    use super::super::tests::{assert_refused, valid};
    use super::*;

    const BRIDGE: &str = "[[bridge]]\nname = 'b'\nuri = 'grpc://hub'\n";

    fn rules(keys: &str) -> Rules {
        valid(&format!("{BRIDGE}{keys}")).network.bridges.remove(0).rules
    }

    #[test]
    fn by_default_a_bridge_forwards_one_hop_in_one_direction() {
        let expected = Rules {
            message_ttl: 1,
            consumer_ttl: 1,
            conduit_subscriptions: true,
            decrease_consumer_priority: true,
            scope: Some(Scope::default()),
            prefetch: 1000,
            ..Rules::default()
        };
        assert_eq!(rules(""), expected);
    }

    #[test]
    fn network_ttl_sets_whichever_ttl_is_not_given() {
        for (keys, expected) in [
            ("network_ttl = 3", (3, 3)),
            ("network_ttl = -1\nconsumer_ttl = 2", (HOPS_MAX, 2)),
            ("message_ttl = 'unlimited'", (HOPS_MAX, 1)),
        ] {
            let rules = rules(keys);
            assert_eq!((rules.message_ttl, rules.consumer_ttl), expected, "{keys}");
        }
    }

    #[test]
    fn a_static_destination_widens_an_include_list_and_never_makes_one() {
        let included = |keys| rules(keys).scope.unwrap().include.len();
        assert_eq!(included("static_include = ['queue://a']"), 0);
        assert_eq!(included("static_include = ['queue://a']\ninclude = ['topic://b']"), 2);
        assert_eq!(included("include = ['queue://a.>']\nexclude = ['queue://a.*']"), 1);
    }

    #[test]
    fn every_example_in_the_manual_is_valid() {
        let examples = include_str!("../../../docs/network.md").split("```toml\n").skip(1);
        let bridges = examples.map(|rest| valid(rest.split("```").next().unwrap()).network.bridges.len());
        assert!(bridges.sum::<usize>() >= 3);
    }

    #[test]
    fn mistakes_name_the_key_and_the_remedy() {
        for (line, remedy) in [
            ("network_ttl = 0", "from 1 to 32"),
            ("message_ttl = 33", "\"unlimited\""),
            ("networkTTL = 2", "did you mean network_ttl?"),
            ("user = 'u'", "both a user and a password"),
            ("prefetch = 0", "from 1 to 65535"),
            ("include = 'queue://a'", "square brackets"),
            ("include = ['orders']", "\"queue://NAME\" or"),
            ("exclude = ['queue://a*']", "stands alone"),
            ("exclude = ['temp-queue://>']", "always bridged"),
            ("include = ['topic://ActiveMQ.Advisory.>']", "never bridged"),
            ("exclude = ['queue://a.>']\nstatic_include = ['queue://a.b']", "exclude wins"),
            ("message_ttl = 1\nconsumer_ttl = 1\nnetwork_ttl = 2", "no effect"),
            ("[[bridge]]\nuri = 'grpc://other'\nname = 'b'", "its own"),
        ] {
            let key = line.lines().last().unwrap().split(' ').next().unwrap();
            assert_refused(&format!("{BRIDGE}{line}"), &format!("bridge.{key}"), remedy);
        }
        for (uri, remedy) in [
            ("static:(tcp://hub:61616)", "listen.grpc"),
            ("masterslave:(tcp://a,tcp://b)", "failover:("),
            ("hub:61620", "grpc://HOST"),
            ("failover:(grpc://a)?maxReconnectAttempts=0", "never gives up"),
            ("failover:(grpc://a)?maxReconnectDelay=0", "at least 1"),
            ("static:(grpc://a,grpc://a:61620)", "twice"),
        ] {
            assert_refused(&format!("[[bridge]]\nname = 'b'\nuri = '{uri}'"), "bridge.uri", remedy);
        }
        assert_refused("[[bridge]]", "bridge", "give it a name");
    }
}
