//! The nodes under test, and what can be done to them: processes of our own, or a user's cluster.

mod disk;
mod local;
mod network;
mod target;

use std::time::Duration;

use ferrymq_tests::http_get_as;
use serde::Deserialize;
use serde_json::Value;

pub use self::local::{Equipment, Local, Shape};
pub use self::network::{Link, Trouble, enter_own_namespace};
pub use self::target::Target;
use crate::error::Result;
use crate::history::Master;
use crate::load::{Load, Plan, Protocol};

const HTTP_TIMEOUT: Duration = Duration::from_secs(1);

/// What every site can do to a node, given the commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Kill,
    /// Asks it to stop, and waits.
    Stop,
    Start,
    Freeze,
    Thaw,
    /// Cuts it off from the other nodes, but not from clients.
    Isolate,
    Rejoin,
}

impl Verb {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// What undoes it.
    fn remedy(self) -> Option<Self> {
        match self {
            Self::Kill | Self::Stop => Some(Self::Start),
            Self::Freeze => Some(Self::Thaw),
            Self::Isolate => Some(Self::Rejoin),
            Self::Start | Self::Thaw | Self::Rejoin => None,
        }
    }
}

/// Nodes are known by their index in [`Site::nodes`].
pub trait Site {
    fn nodes(&self) -> &[Node];
    fn plan(&self) -> Plan;
    /// To all of them at once.
    fn apply(&mut self, verb: Verb, nodes: &[usize]) -> Result<()>;
    /// For the faults that need more than verbs.
    fn local(&mut self) -> Option<&mut Local>;
    /// Puts a broker that outlives the run back as it was, however the run ended.
    fn leave(&mut self, _load: &Load) {}
}

/// A node as the network sees it. Addresses are `host:port`, and every question blocks.
#[derive(Clone, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub http: String,
    pub openwire: Option<String>,
    pub grpc: Option<String>,
    pub amqp: Option<String>,
    pub login: Option<Login>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    pub password: String,
}

impl Node {
    pub fn address(&self, protocol: Protocol) -> Option<&str> {
        match protocol {
            Protocol::Native => self.grpc.as_deref(),
            Protocol::Amqp => self.amqp.as_deref(),
            Protocol::OpenWire => self.openwire.as_deref(),
        }
    }

    fn ask_status(&self) -> Option<(u16, Value)> {
        let login = self.login.as_ref().map(|login| (login.user.as_str(), login.password.as_str()));
        http_get_as(login, HTTP_TIMEOUT, &format!("http://{}/api/v1/status", self.http))
    }

    pub fn status(&self) -> Option<Value> {
        let (code, status) = self.ask_status()?;
        (code == 200 && status["role"].is_string()).then_some(status)
    }

    /// If it says that it is master.
    pub fn as_master(&self) -> Option<Master> {
        let status = self.status().filter(|status| status["role"] == "master")?;
        let (broker, epoch) = (status["broker"].as_str()?.to_owned(), status["epoch"].as_u64()?);
        Some(Master { broker, epoch, node: self.name.clone() })
    }

    /// Whether it knows a master and could take over from it.
    pub fn is_sound(&self) -> bool {
        self.status()
            .is_some_and(|status| status["master"].is_string() && status["raft"]["caught_up_voter"] != false)
    }

    /// Its id as a member of a Raft broker, which changes when it loses its data.
    pub fn id(&self) -> Option<String> {
        let status = self.status()?;
        let members = status["raft"]["members"].as_array()?;
        let own =
            members.iter().find(|member| member["name"] == status["node"] && member["voter"] == true)?;
        own["id"].as_str().map(str::to_owned)
    }

    pub fn uptime(&self) -> Option<Duration> {
        self.status()?["uptime_ms"].as_u64().map(Duration::from_millis)
    }
}
