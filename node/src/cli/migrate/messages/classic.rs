//! The Classic side: connections to it, and the list of its queues and durable subscriptions.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ferrymq_broker::Password;
use ferrymq_client::tls::{Authorities, Identity, Tls};
use ferrymq_client::url::{Address, BrokerUrl, Scheme};
use ferrymq_core::admin::QueueName;
use ferrymq_core::command::Subscription;
use ferrymq_core::selector::Selector;
use ferrymq_core::{Destination, DestinationKind};
use ferrymq_openwire::client::{Client, ClientError, Login, classic};
use ferrymq_openwire::codec::{Command, ConsumerInfo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::Stop;
use crate::cli::{Exit, Failure};
use crate::config::read_password;

/// Classic lets one connection at a time have it, which keeps two migrations apart.
const CLIENT_ID: &str = "ferrymq-migrate";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SCHEDULER_TIMEOUT: Duration = Duration::from_secs(10);
/// For Classic to notice that a killed run has let go of a client id.
const RELEASE_WAIT: Duration = Duration::from_secs(2);
const HANG_UPS_MAX: u32 = 5;

#[derive(clap::Args)]
pub struct Source {
    /// The Classic broker: tcp://HOST:PORT, ssl://HOST:PORT, or failover:(...) of a master and its slaves.
    #[arg(long, value_name = "URL")]
    pub from: BrokerUrl,
    /// Log in to Classic as this user.
    #[arg(long, env = "CLASSIC_USER", value_name = "NAME")]
    from_user: Option<String>,
    /// That user's password. As a flag, others on this machine can see it.
    #[arg(
        long,
        env = "CLASSIC_PASSWORD",
        hide_env_values = true,
        allow_hyphen_values = true,
        value_name = "PASSWORD"
    )]
    from_password: Option<String>,
    /// A file that holds it. It goes before --from-password.
    #[arg(long, value_name = "FILE", value_parser = filed)]
    from_password_file: Option<Password>,
    /// The CA of Classic's certificate, as PEM [default: the system's CAs].
    #[arg(long, value_name = "FILE")]
    from_tls_ca: Option<PathBuf>,
    /// A client certificate for Classic and its key, in one PEM file.
    #[arg(long, value_name = "FILE")]
    from_tls_cert: Option<PathBuf>,
}

fn filed(path: &str) -> Result<Password, String> {
    read_password(File::open(path).map_err(|error| error.to_string())?)
}

impl Source {
    fn tls(&self) -> Result<Option<Tls>, Failure> {
        if !self.from.tls {
            return match self.from_tls_ca.as_ref().or(self.from_tls_cert.as_ref()) {
                Some(_) => {
                    Err(Failure::mistake("the --from-tls flags have no effect on this URL; write ssl://"))
                }
                None => Ok(None),
            };
        }
        let authorities = self.from_tls_ca.clone().map_or_else(Authorities::system, Authorities::read);
        let identity = self.from_tls_cert.as_ref().map(|file| Identity::read(file, file)).transpose();
        Ok(Some(Tls::new(
            &authorities.map_err(Failure::mistake)?,
            identity.map_err(Failure::mistake)?.as_ref(),
        )))
    }

    fn login(&self, client_id: Option<&str>) -> Login {
        Login {
            user: self.from_user.clone(),
            password: self.from_password_file.clone().map(|filed| filed.0).or(self.from_password.clone()),
            client_id: client_id.map(str::to_owned),
            ..Login::default()
        }
    }
}

/// A queue or a durable subscription, which has the same name on both sides.
pub struct Place {
    pub name: QueueName,
    /// The queue, or the subscription's topic.
    pub destination: Destination,
    pub selector: Option<String>,
    pub no_local: bool,
    /// Why it must be left alone.
    pub obstacle: Option<String>,
}

impl Place {
    pub fn queue(queue: Destination, consumers: usize) -> Self {
        let obstacle = match QueueName::plain(&queue.to_string()) {
            Err(objection) => Some(format!("{objection}; move its messages to another queue on Classic")),
            Ok(_) if consumers > 0 => Some(format!(
                "consumers on Classic would compete for its messages; stop them (it has {consumers})"
            )),
            Ok(_) => None,
        };
        Self {
            name: QueueName::Queue(queue.clone()),
            destination: queue,
            selector: None,
            no_local: false,
            obstacle,
        }
    }

    fn subscription(info: ConsumerInfo) -> Option<Self> {
        let (client_id, name) = (info.client_id?, info.subscription?);
        let is_mqtt = ["AT_LEAST_ONCE:", "EXACTLY_ONCE:"].iter().any(|qos| name.starts_with(qos));
        let selector = info.selector.as_deref().filter(|text| !text.trim().is_empty());
        let obstacle = match selector.map(Selector::parse) {
            _ if name.starts_with("NC-DS_") => {
                Some("it collects for another broker; let it forward".to_owned())
            }
            _ if is_mqtt => Some(
                "it is part of an MQTT session; let its client fetch the backlog from Classic".to_owned(),
            ),
            Some(Err(error)) => Some(format!("FerryMQ does not take its selector: {error}")),
            _ => None,
        };
        let (name, destination) = (QueueName::Subscription { client_id, name }, info.destination?);
        Some(Self { name, destination, selector: info.selector, no_local: info.no_local, obstacle })
    }

    pub fn is_queue(&self) -> bool {
        matches!(self.name, QueueName::Queue(_))
    }

    pub fn is_pattern_queue(&self) -> bool {
        self.is_queue() && self.destination.is_pattern()
    }

    /// To the letter as Classic has it: any other topic, selector or `noLocal` would make it drop the backlog.
    pub fn consumer(&self, prefetch: u16) -> Subscription {
        Subscription {
            destination: self.destination.clone(),
            selector: self.selector.clone(),
            durable: if let QueueName::Subscription { name, .. } = &self.name {
                Some(name.clone())
            } else {
                None
            },
            no_local: self.no_local,
            prefetch: prefetch.into(),
            ..Subscription::default()
        }
    }
}

pub struct Survey {
    /// Or why they cannot be listed.
    pub queues: Result<Vec<Place>, String>,
    pub subscriptions: Vec<Place>,
    /// Why there may be more of those.
    pub unlisted_subscriptions: Option<String>,
    pub other_clients: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum Unlisted {
    #[error("no answer in {SCHEDULER_TIMEOUT:?}, as when its memory is full; move the backlogs that fill it")]
    TimedOut,
    #[error(transparent)]
    Client(#[from] ClientError),
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub struct Classic<'a> {
    source: &'a Source,
    node: &'a Address,
    tls: Option<Tls>,
    /// The connection with [`CLIENT_ID`], which also takes from the queues.
    main: Option<Client>,
    /// Client ids that have been waited for in vain.
    in_use: HashSet<String>,
}

impl<'a> Classic<'a> {
    pub async fn reach(source: &'a Source) -> Result<Self, Failure> {
        if source.from.scheme != Scheme::Tcp {
            return Err(Failure::mistake(
                "--from takes Classic's OpenWire port: tcp://HOST:61616, or ssl://",
            ));
        }
        let mut failure = Failure::mistake("--from names no broker");
        for node in &source.from.nodes {
            let mut classic = Self { source, node, tls: source.tls()?, main: None, in_use: HashSet::new() };
            match classic.client().await {
                Ok(_) => return Ok(classic),
                Err(error @ Failure { exit: Exit::Unavailable, .. }) => failure = error,
                Err(error) => return Err(error),
            }
        }
        Err(failure)
    }

    async fn dial(&self) -> io::Result<Box<dyn Stream>> {
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(self.node.to_string())).await??;
        stream.set_nodelay(true)?;
        Ok(match &self.tls {
            Some(tls) => {
                Box::new(timeout(CONNECT_TIMEOUT, tls.secure(stream, self.node, Scheme::Tcp)).await??)
            }
            None => Box::new(stream),
        })
    }

    /// `None` if another connection has the client id.
    async fn connect(&mut self, client_id: &str) -> Result<Option<Client>, Failure> {
        let (started, mut hang_ups) = (Instant::now(), 0);
        loop {
            let connecting =
                async { Client::connect(self.dial().await?, self.source.login(Some(client_id))).await };
            match connecting.await {
                Ok(client) => return Ok(Some(client)),
                Err(ClientError::Refused { class, .. }) if class.ends_with("InvalidClientIDException") => {}
                // If Classic refuses a login while it is still starting the connection, it may hang up without an answer.
                Err(ClientError::Closed) if hang_ups < HANG_UPS_MAX => {
                    hang_ups += 1;
                    continue;
                }
                Err(error) => return Err(self.failure(error)),
            }
            if started.elapsed() > RELEASE_WAIT || self.in_use.contains(client_id) {
                self.in_use.insert(client_id.to_owned());
                return Ok(None);
            }
            sleep(RELEASE_WAIT / 10).await;
        }
    }

    fn failure(&self, error: ClientError) -> Failure {
        let url = self.source.from.of(self.node);
        match error {
            ClientError::Refused { ref class, .. } if class.contains("Security") => {
                Failure::new(format!("{url}: {error}; check --from-user and its password"))
            }
            ClientError::Refused { .. } => Failure::new(format!("{url}: {error}")),
            _ => {
                Failure { exit: Exit::Unavailable, text: format!("no answer from Classic at {url}: {error}") }
            }
        }
    }

    /// The main connection, made again if it has broken.
    pub async fn client(&mut self) -> Result<&Client, Failure> {
        let client = match self.main.take() {
            Some(client) if client.round_trip().await.is_ok() => client,
            _ => self.connect(CLIENT_ID).await?.ok_or_else(|| {
                Failure::new(format!(
                    "another migration is running: a client of Classic has the id {CLIENT_ID:?}"
                ))
            })?,
        };
        Ok(self.main.insert(client))
    }

    /// Does the work on a connection that may take from the place.
    pub async fn at<T>(
        &mut self,
        place: &Place,
        work: impl AsyncFnOnce(&Client) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let QueueName::Subscription { client_id, .. } = &place.name else {
            return work(self.client().await.map_err(Stop::Run)?).await;
        };
        let in_use = || Stop::Place("its client is connected to Classic; stop it".to_owned());
        let client = self.connect(client_id).await.map_err(Stop::Run)?.ok_or_else(in_use)?;
        let outcome = work(&client).await;
        // Whatever was consumed has been committed.
        client.close().await.ok();
        outcome
    }

    pub async fn survey(&mut self) -> Result<Survey, Failure> {
        let (queues, other_clients) = match list_queues(self.client().await?).await {
            Ok(Some((queues, others))) => (Ok(queues), others),
            Ok(None) => (Err("Classic lists no queues, as it has advisorySupport=\"false\"".to_owned()), 0),
            Err(error @ ClientError::Refused { .. }) => {
                (Err(format!("Classic's queues cannot be listed: {error}")), 0)
            }
            Err(error) => return Err(self.failure(error)),
        };
        let url = self.source.from.of(self.node);
        let listing =
            async { classic::durable_subscriptions(self.dial().await?, self.source.login(None), &url).await };
        let (listed, unlisted) = match listing.await {
            Ok(Some(listed)) => (listed, None),
            Ok(None) => (
                Vec::new(),
                Some("this version of Classic does not list its durable subscriptions".to_owned()),
            ),
            Err(error) => {
                return Err(Failure::new(format!(
                    "{url} does not list its durable subscriptions: {error}; is it ActiveMQ Classic?"
                )));
            }
        };
        let count = listed.len();
        let mut subscriptions = Vec::from_iter(listed.into_iter().filter_map(Place::subscription));
        subscriptions.sort_by_cached_key(|place| place.name.to_string());
        let nameless = count - subscriptions.len();
        let nameless =
            (nameless > 0).then(|| format!("Classic lists {nameless} subscriptions without a client id"));
        Ok(Survey { queues, subscriptions, unlisted_subscriptions: unlisted.or(nameless), other_clients })
    }

    /// How many scheduled messages each destination has. The question is a message, which Classic holds up, and its
    /// connection with it, while its memory is full.
    pub async fn scheduled(&self) -> Result<BTreeMap<Destination, u64>, Unlisted> {
        let listing = async {
            let client = Client::connect(self.dial().await?, self.source.login(None)).await?;
            let mut counts = BTreeMap::new();
            client.scheduled(|to| *counts.entry(to).or_insert(0) += 1).await?;
            client.close().await?;
            Ok::<_, ClientError>(counts)
        };
        Ok(timeout(SCHEDULER_TIMEOUT, listing).await.map_err(|_| Unlisted::TimedOut)??)
    }

    pub async fn close(self) {
        if let Some(client) = self.main {
            // It holds nothing.
            client.close().await.ok();
        }
    }
}

/// With the number of other connections. `None` without advisories, when not even this connection is told of.
async fn list_queues(client: &Client) -> Result<Option<(Vec<Place>, usize)>, ClientError> {
    let Some(others) = client.advised("Connection").await?.len().checked_sub(1) else { return Ok(None) };
    let mut consumers = HashMap::new();
    for advised in client.advised("Consumer.Queue.>").await? {
        if let Command::ConsumerInfo(ConsumerInfo {
            consumer, destination: Some(from), browser: false, ..
        }) = advised
        {
            consumers.insert(consumer, from.parts().unwrap_or_default());
        }
    }
    let queue = |advised| if let Command::DestinationInfo(info) = advised { info.destination } else { None };
    let queues = BTreeSet::from_iter(client.advised("Queue").await?.into_iter().filter_map(queue));
    let place = |queue: Destination| {
        let count = consumers.values().filter(|parts| parts.iter().any(|part| part.matches(&queue))).count();
        Place::queue(queue, count)
    };
    Ok(Some((queues.into_iter().filter(|it| it.kind == DestinationKind::Queue).map(place).collect(), others)))
}
