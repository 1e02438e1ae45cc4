//! Broker URLs, in ActiveMQ Classic's syntax.
//!
//! ```text
//! grpc://a:61620                                     one node, and no reconnecting
//! grpcs://a:61620                                    the same over TLS, as ssl:// is to tcp://
//! failover:(grpc://a,grpc://b)?randomize=false       the nodes of one broker
//! static:(grpc://hub,failover:(grpc://a,grpc://b))   several brokers
//! ```
//! Whatever would be ignored is an error. Nothing here resolves a name.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;
use std::time::Duration;

const OPTIONS: &str = "randomize, initialReconnectDelay, maxReconnectDelay, maxReconnectAttempts, \
                       startupMaxReconnectAttempts and timeout";

/// Why a text is not a broker URL.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UrlError {
    #[error("{0:?} is not an address such as grpc://HOST:61620 or tcp://HOST:61616")]
    Address(String),
    #[error("{0:?} is not a list such as failover:(grpc://a:61620,grpc://b:61620); check its parentheses")]
    List(String),
    #[error("the nodes in a failover list must all be of one scheme: grpc://, grpcs://, tcp:// or ssl://")]
    MixedSchemes,
    #[error("a static: list names several brokers; for the nodes of one broker, write failover:(...)")]
    SeveralBrokers,
    #[error("the options {0:?} belong after a failover:(...) list, and nowhere else")]
    MisplacedOptions(String),
    #[error("the option {0:?} is unknown; there are {OPTIONS}")]
    UnknownOption(String),
    #[error("the option {name} takes {expected}, not {value:?}")]
    BadValue { name: String, value: String, expected: &'static str },
}

/// The protocol that an address is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// The native API, by default on port 61620.
    Grpc,
    /// OpenWire, by default on port 61616.
    Tcp,
}

/// One node. It displays as `HOST:PORT`, ready to be dialled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A name, an IPv4 address, or an IPv6 address in brackets.
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// The way to one broker. The defaults are those of Classic's failover transport.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerUrl {
    pub scheme: Scheme,
    /// Written as `grpcs://` or `ssl://`.
    pub tls: bool,
    /// Never empty.
    pub nodes: Vec<Address>,
    /// Written as `failover:`. Otherwise a client makes one connection and ends with it.
    pub failover: bool,
    /// `randomize`: try the nodes in a random order. On by default.
    pub randomize: bool,
    /// `initialReconnectDelay`: the pause after the first round in which no node answered. 10 ms by default.
    pub initial_reconnect_delay: Duration,
    /// `maxReconnectDelay`: the pause doubles up to this. 30 s by default.
    pub max_reconnect_delay: Duration,
    /// `maxReconnectAttempts`: how many rounds of all nodes follow a lost connection. By default, no limit.
    pub max_reconnect_attempts: Option<u32>,
    /// `startupMaxReconnectAttempts`: the same for the first connection, which gets at least one round.
    pub startup_max_reconnect_attempts: Option<u32>,
    /// `timeout`: how long calls wait while there is no connection. By default, no limit.
    pub timeout: Option<Duration>,
}

impl BrokerUrl {
    /// Reads a `static:(...)` list of brokers, or the URL of one.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, UrlError> {
        let Some(list) = text.trim().strip_prefix("static:") else { return Ok(vec![text.parse()?]) };
        match split_list(list).ok_or_else(|| UrlError::List(text.to_owned()))? {
            (members, "") => members.into_iter().map(str::parse).collect(),
            (_, options) => Err(UrlError::MisplacedOptions(options.to_owned())),
        }
    }

    /// The URL of one of its nodes.
    pub fn of(&self, node: &Address) -> String {
        match (self.scheme, self.tls) {
            (Scheme::Grpc, false) => format!("grpc://{node}"),
            (Scheme::Grpc, true) => format!("grpcs://{node}"),
            (Scheme::Tcp, false) => format!("tcp://{node}"),
            (Scheme::Tcp, true) => format!("ssl://{node}"),
        }
    }

    /// The nodes in the order to try them in one round.
    pub fn round(&self) -> Vec<&Address> {
        let mut nodes: Vec<_> = self.nodes.iter().collect();
        if self.randomize {
            fastrand::shuffle(&mut nodes);
        }
        nodes
    }

    /// The pause after this many rounds, counted from 1, have failed.
    pub fn delay(&self, failed_rounds: u32) -> Duration {
        let factor = 2_u32.saturating_pow(failed_rounds.saturating_sub(1));
        self.initial_reconnect_delay.saturating_mul(factor).min(self.max_reconnect_delay)
    }

    /// How many rounds to make for the first connection or for a later one. `None` is no limit.
    pub fn rounds_max(&self, first: bool) -> Option<u32> {
        match (self.failover, first) {
            (false, _) => Some(first.into()),
            (true, false) => self.max_reconnect_attempts,
            (true, true) => {
                self.startup_max_reconnect_attempts.or(self.max_reconnect_attempts).map(|count| count.max(1))
            }
        }
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), UrlError> {
        let bad = |expected| UrlError::BadValue { name: name.to_owned(), value: value.to_owned(), expected };
        let millis = |count: u32| Duration::from_millis(count.into());
        let delay = || value.parse().map(millis).map_err(|_| bad("a number of milliseconds"));
        let limit = |expected| match value {
            "-1" => Ok(None),
            _ => value.parse().map(Some).map_err(|_| bad(expected)),
        };
        match name {
            "randomize" => self.randomize = value.parse().map_err(|_| bad("true or false"))?,
            "initialReconnectDelay" => self.initial_reconnect_delay = delay()?,
            "maxReconnectDelay" => self.max_reconnect_delay = delay()?,
            "maxReconnectAttempts" => self.max_reconnect_attempts = limit("a number, or -1 for no limit")?,
            "startupMaxReconnectAttempts" => {
                self.startup_max_reconnect_attempts = limit("a number, or -1 for no limit")?;
            }
            "timeout" => {
                let limit = limit("a number of milliseconds, or -1 for no limit")?;
                self.timeout = limit.filter(|count| *count > 0).map(millis);
            }
            _ => return Err(UrlError::UnknownOption(name.to_owned())),
        }
        Ok(())
    }
}

impl FromStr for BrokerUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let text = text.trim();
        if text.starts_with("static:") {
            return Err(UrlError::SeveralBrokers);
        }
        let list = text.strip_prefix("failover:");
        let (members, options) = match list {
            Some(list) => split_list(list).ok_or_else(|| UrlError::List(text.to_owned()))?,
            None => (vec![text], ""),
        };
        let (schemes, nodes): (Vec<_>, _) = members.into_iter().map(address).collect::<Result<_, _>>()?;
        if schemes.iter().any(|scheme| *scheme != schemes[0]) {
            return Err(UrlError::MixedSchemes);
        }
        let mut url = Self {
            scheme: schemes[0].0,
            tls: schemes[0].1,
            nodes,
            failover: list.is_some(),
            randomize: true,
            initial_reconnect_delay: Duration::from_millis(10),
            max_reconnect_delay: Duration::from_secs(30),
            max_reconnect_attempts: None,
            startup_max_reconnect_attempts: None,
            timeout: None,
        };
        for option in options.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            url.set(name.trim(), value.trim())?;
        }
        Ok(url)
    }
}

/// Splits `(a,b)?options` into at least one member and the options. As in Classic, `//` may come first and the
/// parentheses may be left out.
fn split_list(text: &str) -> Option<(Vec<&str>, &str)> {
    let text = text.strip_prefix("//").unwrap_or(text).trim();
    let (inside, options) = match text.strip_prefix('(') {
        Some(rest) => match rest.rsplit_once(')')? {
            (inside, "") => (inside, ""),
            (inside, rest) => (inside, rest.strip_prefix('?')?),
        },
        None => text.split_once('?').unwrap_or((text, "")),
    };
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    let members = inside.split(is_separator).map(str::trim).collect();
    (depth == 0).then_some((members, options))
}

/// With its scheme, and whether that is one with TLS.
fn address(text: &str) -> Result<((Scheme, bool), Address), UrlError> {
    let bad = || UrlError::Address(text.to_owned());
    let (scheme, rest) = text.split_once("://").ok_or_else(bad)?;
    let (scheme, usual_port) = match scheme.to_ascii_lowercase().as_str() {
        "grpc" => ((Scheme::Grpc, false), 61620),
        "grpcs" => ((Scheme::Grpc, true), 61620),
        "tcp" | "nio" => ((Scheme::Tcp, false), 61616),
        "ssl" | "nio+ssl" => ((Scheme::Tcp, true), 61616),
        _ => return Err(bad()),
    };
    if let Some((_, options)) = rest.split_once('?') {
        return Err(UrlError::MisplacedOptions(options.to_owned()));
    }
    let rest = rest.trim_end_matches('/');
    let (host, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|port| *port > 0).ok_or_else(bad)?),
        None => (rest, usual_port),
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(bracketed) => bracketed.parse::<Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)),
    };
    if is_host { Ok((scheme, Address { host: host.to_owned(), port })) } else { Err(bad()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(url: &BrokerUrl) -> Vec<String> {
        url.nodes.iter().map(Address::to_string).collect()
    }

    #[test]
    fn every_spelling_of_a_list_names_the_same_nodes() {
        for text in [
            "failover:(grpc://a,grpc://[::1]:7)",
            " failover://( grpc://a:61620/ , grpc://[::1]:7 )? ",
            "failover:grpc://a,GRPC://[::1]:7?randomize=true",
        ] {
            assert_eq!(nodes(&text.parse().unwrap()), ["a:61620", "[::1]:7"], "{text}");
        }
        assert_eq!(nodes(&"tcp://[::1]".parse().unwrap()), ["[::1]:61616"]);
    }

    #[test]
    fn options_set_the_order_the_pauses_and_the_limits() {
        let text = "failover:(tcp://a,tcp://b)?randomize=false&initialReconnectDelay=5&maxReconnectDelay=30\
                    &maxReconnectAttempts=0&timeout=2000";
        let url: BrokerUrl = text.parse().unwrap();
        assert!((0..20).all(|_| url.round()[0].host == "a"));
        assert_eq!([1, 2, 3, 4, 99].map(|round| url.delay(round).as_millis()), [5, 10, 20, 30, 30]);
        assert_eq!((url.rounds_max(true), url.rounds_max(false)), (Some(1), Some(0)));
        assert_eq!(url.timeout, Some(Duration::from_secs(2)));
    }

    #[test]
    fn a_static_list_holds_brokers_of_one_node_or_several() {
        let brokers =
            BrokerUrl::parse_list("static:(failover:(grpc://a,grpc://b)?timeout=1,grpc://c)").unwrap();
        assert_eq!(
            brokers.iter().map(nodes).collect::<Vec<_>>(),
            [&["a:61620", "b:61620"][..], &["c:61620"]]
        );
    }

    #[test]
    fn what_would_be_ignored_or_misread_is_named() {
        for (text, words) in [
            ("failover:(grpc://a)?randomise=false", "\"randomise\" is unknown"),
            ("failover:(grpc://a)?timeout=5s", "milliseconds"),
            ("failover:(grpc://a", "parentheses"),
            ("failover:()", "is not an address"),
            ("failover:(grpc://a,tcp://b)", "must all be"),
            ("failover:(ssl://a,tcp://b)", "must all be"),
            ("grpc://a?timeout=1", "belong after"),
            ("grpc://a:70000", "is not an address"),
            ("a:61620", "is not an address"),
            ("static:(grpc://a)", "several brokers"),
        ] {
            let error = text.parse::<BrokerUrl>().unwrap_err().to_string();
            assert!(error.contains(words), "{text}: {error}");
        }
    }
}
