//! One connection to a broker, in any of the three protocols.
//!
//! Publishes and acknowledgements are only buffered. [`Session::exchange`] writes them and reports what comes back.
//! Every protocol does the same for a message: a persistent publish with a confirm, and an acknowledgement of its own.

mod amqp;
mod grpc;
mod openwire;
mod socket;

use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;

use self::amqp::Amqp;
use self::grpc::Grpc;
use self::openwire::OpenWire;
use crate::error::{Error, Result};

/// For a login, a declaration or a goodbye.
const PATIENCE: Duration = Duration::from_secs(60);
pub const BODY_BYTES_MAX: u32 = 1 << 20;
const FRAME_BYTES_MAX: usize = 2 * BODY_BYTES_MAX as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    OpenWire,
    Amqp,
    Grpc,
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub protocol: Protocol,
    /// `HOST:PORT` of each node. The first is used until it fails.
    pub addresses: Vec<String>,
    pub user: Option<String>,
    pub password: Option<String>,
}

impl Endpoint {
    pub fn new(protocol: Protocol, addresses: impl IntoIterator<Item = impl ToString>) -> Self {
        let addresses = addresses.into_iter().map(|address| address.to_string()).collect();
        Self { protocol, addresses, user: None, password: None }
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        const FORM: &str =
            "write tcp://, amqp:// or grpc://, then HOST:PORT for each node, with commas between";
        let (protocol, addresses) = match url.trim().split_once("://") {
            Some(("tcp", addresses)) => (Protocol::OpenWire, addresses),
            Some(("amqp", addresses)) => (Protocol::Amqp, addresses),
            Some(("grpc", addresses)) => (Protocol::Grpc, addresses),
            _ => return Err(FORM),
        };
        if addresses.contains('@') {
            return Err("give the login with --user and --password");
        }
        let endpoint = Self::new(protocol, addresses.trim_end_matches('/').split(',').map(str::trim));
        let is_sound = |address: &String| {
            address
                .rsplit_once(':')
                .is_some_and(|(host, port)| !host.contains('/') && port.parse::<u16>().is_ok())
        };
        endpoint.addresses.iter().all(is_sound).then_some(endpoint).ok_or(FORM)
    }
}

/// Where messages go.
#[derive(Debug)]
pub struct Route {
    /// With a topic, every queue is a durable subscription to it. Without, the queues take messages in turn.
    pub topic: Option<String>,
    pub queues: Vec<String>,
}

impl Route {
    /// What producers name. Message `n` goes to target `n % len`.
    fn targets(&self) -> &[String] {
        self.topic.as_ref().map_or(&self.queues, std::slice::from_ref)
    }
}

#[derive(Clone)]
pub struct Identity {
    /// The same after a reconnect, so that a broker can recognise a resend.
    pub connection: String,
    /// Owns durable subscriptions.
    pub client: String,
    /// How many connections have been tried before. Selects the node.
    pub attempt: usize,
    pub fails_over: bool,
}

impl Identity {
    /// `client` is by default a new name.
    pub fn new(client: Option<&str>, fails_over: bool) -> Self {
        let name = format!("bench-{:016x}", fastrand::u64(..));
        let connection = format!("ID:{name}:1");
        Self { connection, client: client.map_or(name, str::to_owned), attempt: 0, fails_over }
    }
}

pub enum Event<'a> {
    Confirmed(u32),
    /// This message and all before it.
    ConfirmedThrough(u32),
    /// It is acknowledged by the next exchange.
    Delivered(&'a [u8]),
}

pub enum Session {
    OpenWire(Box<OpenWire>),
    Amqp(Box<Amqp>),
    Grpc(Box<Grpc>),
}

macro_rules! each {
    ($self:expr, $session:ident => $call:expr) => {
        match $self {
            Session::OpenWire($session) => $call,
            Session::Amqp($session) => $call,
            Session::Grpc($session) => $call,
        }
    };
}

impl Session {
    /// Returns once the broker has accepted the login.
    pub async fn open(endpoint: &Endpoint, identity: &Identity) -> Result<Self> {
        let address = &endpoint.addresses[identity.attempt % endpoint.addresses.len()];
        patiently(async {
            Ok(match endpoint.protocol {
                Protocol::OpenWire => {
                    Self::OpenWire(OpenWire::open(address, endpoint, identity).await?.into())
                }
                Protocol::Amqp => Self::Amqp(Amqp::open(address, endpoint).await?.into()),
                Protocol::Grpc => Self::Grpc(Grpc::open(endpoint, identity).await?.into()),
            })
        })
        .await
    }

    /// Makes what the protocol does not make on first use.
    pub async fn declare(&mut self, route: &Route) -> Result<()> {
        match self {
            Self::Amqp(session) => session.declare(route).await,
            Self::OpenWire(_) | Self::Grpc(_) => Ok(()),
        }
    }

    /// Prepares to publish messages numbered from `first`, without gaps.
    pub async fn produce(&mut self, route: &Route, first: u32, transacted: bool) -> Result<()> {
        match self {
            Self::OpenWire(session) => session.produce(route, transacted).await,
            Self::Amqp(session) => session.produce(route, first, transacted).await,
            Self::Grpc(session) => {
                session.produce(route, transacted);
                Ok(())
            }
        }
    }

    pub async fn publish(&mut self, number: u32, body: Bytes) -> Result<()> {
        match self {
            Self::OpenWire(session) => session.publish(number, body),
            Self::Amqp(session) => session.publish(number, &body),
            Self::Grpc(session) => session.publish(number, body).await?,
        }
        Ok(())
    }

    /// Ends the transaction whose last message this is. One commit may be under way at a time.
    pub fn commit(&mut self, last: u32) {
        each!(self, session => session.commit(last))
    }

    /// Returns once the broker has the consumers. What is delivered meanwhile waits for the next exchange.
    pub async fn subscribe(&mut self, route: &Route, queues: &[&str], prefetch: u16) -> Result<()> {
        each!(self, session => session.subscribe(route, queues, prefetch).await)
    }

    /// Writes what is buffered, waits for the broker, and reports all that has come. Cancel-safe.
    pub async fn exchange(&mut self, on: &mut impl FnMut(Event)) -> Result<()> {
        each!(self, session => session.exchange(on).await)
    }

    /// Deletes the durable subscription of this name, which must also be the session's client id.
    pub async fn unsubscribe(&mut self, name: &str) -> Result<()> {
        each!(self, session => session.unsubscribe(name).await)
    }

    /// Deletes the topic, or else the queues.
    pub async fn delete(&mut self, route: &Route) -> Result<()> {
        each!(self, session => session.delete(route).await)
    }

    /// Returns once the broker has taken every acknowledgement.
    pub async fn close(self) -> Result<()> {
        patiently(async { each!(self, session => session.close().await) }).await
    }
}

async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, work).await.map_err(|_| Error::Silent(PATIENCE))?
}
