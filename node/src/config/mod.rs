//! The configuration file, read into the settings of each part of the node.
//!
//! Every key that is accepted has an effect. Anything else is an error that gives the line, the key and the remedy.
//! Reading a file touches no socket, name server or data directory.

mod bridge;
mod ha;
mod listen;
mod messaging;
mod permissions;
mod reader;
mod source;
#[cfg(test)]
mod tests;
mod tls;
mod users;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use ferrymq_broker::Users;
use ferrymq_core::access::Access;
use ferrymq_socket::Origins;
use ferrymq_store::{ScratchLimits, StoreConfig};
use toml::de::DeTable;

pub use self::ha::{Ha, Standby};
pub use self::listen::{Address, Listen, parse_host};
use self::reader::{Environment, Problem, Table, Value};
pub use self::source::Source;
use self::tls::Certificates;
pub use self::users::read_password;
use crate::tls::Tls;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {file:?}: {source}; --config takes a TOML file, saved as UTF-8")]
    Unreadable { file: PathBuf, source: io::Error },
    #[error("{}, line {line}: {text}", file.display())]
    Invalid { file: PathBuf, line: usize, text: String },
}

#[derive(Clone, Debug)]
pub struct Config {
    /// This node's name. A standalone node that has none goes by its broker's.
    pub node: String,
    pub listen: Listen,
    /// The host names under which the guarded HTTP routes answer.
    pub http_hosts: Vec<String>,
    websocket_origins: Origins,
    pub ha: Ha,
    pub tls: Arc<Tls>,
    pub users: Arc<Users>,
    /// The most clients at a time, relayed ones included.
    pub connections: u32,
    /// The most queues with series of their own in the metrics; likewise durable subscriptions, and topics.
    pub metric_destinations: u32,
    pub broker: ferrymq_core::settings::Settings,
    pub store: StoreConfig,
    pub scratch: ScratchLimits,
    pub openwire: ferrymq_openwire::Settings,
    pub network: ferrymq_network::Settings,
    pub source: Source,
}

impl Default for Config {
    /// What an empty file in the working directory would give.
    fn default() -> Self {
        Self::parse("", Path::new(""), &|_| None).expect("the defaults are valid")
    }
}

impl Config {
    pub fn load(file: &Path) -> Result<Self, Error> {
        Self::load_with(file, Certificates::Read)
    }

    /// For a reload. Certificates are renewed on their own, and a broken one must not keep a user from being removed.
    pub fn load_without_certificates(file: &Path) -> Result<Self, Error> {
        Self::load_with(file, Certificates::Unread)
    }

    fn load_with(file: &Path, certificates: Certificates) -> Result<Self, Error> {
        let text =
            fs::read_to_string(file).map_err(|source| Error::Unreadable { file: file.into(), source })?;
        let source = Source::of(&text, file);
        Ok(Self { source, ..Self::parse_with(&text, file, &|name| std::env::var(name).ok(), certificates)? })
    }

    pub fn socket(&self) -> ferrymq_socket::Settings {
        let ferrymq_openwire::Settings { message_bytes_max, login_timeout, .. } = self.openwire;
        ferrymq_socket::Settings { message_bytes_max, login_timeout, origins: self.websocket_origins.clone() }
    }

    pub fn parse(text: &str, file: &Path, environment: Environment) -> Result<Self, Error> {
        Self::parse_with(text, file, environment, Certificates::Read)
    }

    fn parse_with(
        text: &str,
        file: &Path,
        environment: Environment,
        certificates: Certificates,
    ) -> Result<Self, Error> {
        let lines_before = |offset| text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        let invalid = |Problem { offset, text }| Error::Invalid {
            file: file.into(),
            line: 1 + lines_before(offset),
            text,
        };
        let document = DeTable::parse(text).map_err(|error| {
            let offset = error.span().unwrap_or_default().start;
            // Quoting shows what an editor hides, such as a no-break space.
            let line = text.lines().nth(lines_before(offset)).unwrap_or_default();
            let start: String = line.chars().take(60).collect();
            let is_secret = ["url", "pass", "user", "secret", "key"]
                .iter()
                .any(|word| line.to_lowercase().contains(word));
            let quote = if is_secret { String::new() } else { format!(", in {start:?}") };
            invalid(Problem { offset, text: format!("not valid TOML: {}{quote}", error.message()) })
        })?;
        let base = file.parent().unwrap_or(Path::new(""));
        Self::read(Table::root(document.get_ref(), environment), base, certificates).map_err(invalid)
    }

    fn read(mut root: Table, base: &Path, certificates: Certificates) -> reader::Result<Self> {
        let name = root.read("name", broker_name)?.unwrap_or_else(|| "ferrymq".to_owned());
        let data_dir = base.join(root.read("data_dir", path)?.unwrap_or_else(|| "data".to_owned()));
        let allow_anonymous = root.read("allow_anonymous", Value::boolean)?.unwrap_or(false);
        let (listen, ha, limits) = (root.table("listen")?, root.table("ha")?, root.table("limits")?);
        let mut broker = ferrymq_core::settings::Settings::new(&name);
        broker.policies = root.each("policy", messaging::policy)?;
        broker.virtual_topics.extend(root.each("virtual_topic", messaging::virtual_topic)?);
        broker.composites = root.each("composite", messaging::composite)?;
        let (users, grantees) = users::read(&mut root, base)?;
        let (users, permissions) = (Arc::new(users), root.each("permission", permissions::read)?);
        broker.access = Access::new(grantees, &permissions);
        let bridges = bridge::read(&mut root, base, &broker.access)?;
        let mut http_hosts = root.read("http_hosts", host_names)?.unwrap_or_default();
        let origins = root.read("websocket_origins", listen::origins)?;
        let tls = root.table("tls")?;
        root.refuse_unknown()?;

        if users.is_empty() && !permissions.is_empty() {
            return Err(root.blame(&["permission"], "has no effect while nobody logs in; add a [[user]]"));
        }
        let listen = listen::read(listen, allow_anonymous, &users)?;
        let is_http_open = !users.has_roles() && !listen.http.as_ref().is_none_or(Address::is_loopback);
        if allow_anonymous && !users.is_empty() && !is_http_open {
            let reason = "has no effect: every listener asks for a login or is on loopback; remove it";
            return Err(root.blame(&["allow_anonymous"], reason));
        }
        if listen.stomp.is_none() && listen.mqtt.is_none() {
            root.refuse(
                &["websocket_origins"],
                "has no effect while listen.stomp and listen.mqtt are false; remove it",
            )?;
        }
        let ha_table = ha.clone();
        let mut ha = ha::read(ha, &listen, base)?;
        let context = tls::Context { base, broker: &name, listen: &listen, ha: &mut ha, bridges: &bridges };
        let tls = Arc::new(tls::read(tls, context, certificates)?);
        ha.guard_peer_port(&tls, &ha_table)?;
        tls::check_users(&mut root, &tls)?;
        // A browser shows its certificate for any page.
        let needs_password = !users.is_empty() && !tls.knows_clients();
        let websocket_origins =
            origins.unwrap_or(if needs_password { Origins::Any } else { Origins::Listed(Vec::new()) });
        let node = ha.node.clone().unwrap_or_else(|| name.clone());
        let mode = ha.store_mode(&node);
        let peers = ha.raft.iter().flat_map(|raft| raft.peers.values());
        http_hosts.extend(listen.http.iter().chain(peers).map(|address| address.host().to_owned()));
        let mut openwire = ferrymq_openwire::Settings { broker_name: name.clone(), ..Default::default() };
        openwire.keep_alive = ha.keep_alive.unwrap_or(openwire.keep_alive);
        let network = ferrymq_network::Settings {
            broker_name: name.clone(),
            message_bytes_max: broker.limits.message_bytes,
            bridges,
            tls: tls.bridges.clone(),
        };
        let mut config = Self {
            node,
            listen,
            http_hosts,
            websocket_origins,
            ha,
            tls,
            users,
            connections: 10_000,
            metric_destinations: 1000,
            broker,
            store: StoreConfig::new(data_dir, name, mode),
            scratch: ScratchLimits { memory_bytes: 256 * MIB, disk_bytes: 10 * GIB },
            openwire,
            network,
            source: Source::default(),
        };
        config.read_limits(limits)?;
        Ok(config)
    }

    fn read_limits(&mut self, mut table: Table) -> reader::Result<()> {
        if self.ha.mode_name() == "postgres" {
            let reason = "has no effect, since the node cannot see the database's disk; use disk_bytes";
            table.refuse(&["min_free_bytes"], reason)?;
        }
        let limits = &mut self.broker.limits;
        table.update("connections", &mut self.connections, Value::count)?;
        table.update("metric_destinations", &mut self.metric_destinations, Value::count)?;
        for (key, count) in [
            ("transaction_messages", &mut limits.transaction_messages),
            ("audit_ranges", &mut limits.audit_ranges),
            ("destinations", &mut limits.destinations),
            ("per_connection", &mut limits.per_connection),
        ] {
            table.update(key, count, Value::count)?;
        }
        for (key, size, range) in [
            ("message_bytes", &mut limits.message_bytes, KIB..=GIB),
            ("transaction_bytes", &mut limits.transaction_bytes, KIB..=u64::MAX),
            ("index_bytes", &mut limits.index_bytes, KIB..=u64::MAX),
            ("transit_bytes", &mut limits.transit_bytes, MIB..=u64::MAX),
            ("min_free_bytes", &mut self.store.min_free_bytes, 0..=u64::MAX),
            ("cache_bytes", &mut self.store.cache_bytes, MIB..=u64::MAX),
            ("non_persistent_memory_bytes", &mut self.scratch.memory_bytes, MIB..=u64::MAX),
            ("non_persistent_disk_bytes", &mut self.scratch.disk_bytes, MIB..=u64::MAX),
        ] {
            table.update(key, size, |value| value.size(range))?;
        }
        self.store.max_bytes = table.read("disk_bytes", |value| value.size(MIB..=u64::MAX))?;
        for (key, duration, least) in [
            ("login_timeout", &mut self.openwire.login_timeout, Duration::from_millis(100)),
            ("temporary_grace", &mut limits.temporary_grace, Duration::ZERO),
        ] {
            table.update(key, duration, |value| value.duration(least..=Duration::from_secs(24 * 3600)))?;
        }
        self.spread_message_limit();
        table.refuse_unknown()
    }

    /// Gives the gateways and the bridges the broker's limit.
    pub fn spread_message_limit(&mut self) {
        self.openwire.message_bytes_max = self.broker.limits.message_bytes as usize;
        self.network.message_bytes_max = self.broker.limits.message_bytes;
    }
}

fn broker_name(value: &Value) -> reader::Result<String> {
    let name = value.text()?;
    if name.len() > 128 || name.contains(char::is_control) {
        return Err(value.problem("use one line of at most 128 bytes"));
    }
    Ok(name)
}

fn host_names(value: &Value) -> reader::Result<Vec<String>> {
    value.list()?.iter().map(|name| name.parse("a host name, without a port", listen::parse_host)).collect()
}

fn path(value: &Value) -> reader::Result<String> {
    let path = value.text()?;
    if path.starts_with("~/") {
        return Err(value.problem("only a shell knows ~; write ${HOME} instead"));
    }
    Ok(path)
}
