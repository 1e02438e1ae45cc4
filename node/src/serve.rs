//! A node's life: take the ports, recover, serve, and stop in the order that costs clients least.

use std::future::pending;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ferrymq_broker::{Broker, BrokerError};
use ferrymq_store::Scratch;
use futures_util::future::OptionFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Handle;
use tokio::signal::unix::Signal;
use tokio::task::{JoinError, JoinHandle};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use crate::clients::Clients;
use crate::config::{Address, Config};
use crate::listener::{self, BindError};
use crate::mastership::{self, Mastership, Ports};
use crate::systemd::Systemd;
use crate::{http, levels, memory, reload};

/// Open files kept for the store, the peers and HTTP, so that clients cannot starve them.
const FILES_RESERVED: u64 = 512;
/// How long a node that stops waits for clients to take their last replies.
const FAREWELL: Duration = Duration::from_secs(1);
/// How long a node that stops waits for its disk and its peers.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a broker that has failed waits for the log to say that the fault is its own.
const BLAME_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a master's core may take no step. A step takes milliseconds.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a master whose core has stalled tries to hand over in order.
const STALLED_HAND_OVER: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Log(#[from] mastership::Error),
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error("the broker has crashed: {0}; start the node again")]
    Crashed(#[from] JoinError),
    #[error(
        "gave up stopping in order after {STOP_TIMEOUT:?}; nothing confirmed is lost, but check the disk"
    )]
    StopTimeout,
    #[error(
        "the broker took no step for {STALL_TIMEOUT:?}, so this node has made way for another; start it again"
    )]
    Stalled,
}

/// The log runs `apart`, so that its heartbeats do not wait behind clients' messages.
pub async fn run(
    mut config: Config,
    apart: &Handle,
    hangups: Signal,
    stop: CancellationToken,
) -> Result<(), Error> {
    memory::fit_to_cgroup(&mut config);
    let connections = fit_to_open_files(config.connections);
    let listen = &config.listen;
    let client_ports = Clients::bind(listen).await?;
    let http = listen.http.as_ref().map(|address| listener::bind("listen.http", address));
    let http = OptionFuture::from(http).await.transpose()?;
    let own = config.clone();
    let ports = apart.spawn(async move { Ports::bind(&own).await }).await??;
    announce(&config);

    let scratch = Scratch::beside(&config.store, config.scratch).map_err(mastership::Error::from)?;
    let (events, receiver) = ferrymq_log::channel();
    let (broker, core) = Broker::new(config.broker.clone(), scratch, receiver);
    let broker = broker.with_users(config.users.clone());
    let mut core = tokio::spawn(core);
    let network = ferrymq_network::Network::new(broker.clone(), config.network.clone());
    tokio::spawn(network.clone().run());
    let services = tonic::service::Routes::new(network.service());
    let clients = Clients::new(
        broker.clone(),
        config.openwire.clone(),
        config.socket(),
        services,
        config.tls.clone(),
        connections,
        stop.clone(),
    );
    let clients = Arc::new(clients.await);
    let view = Arc::new(http::View {
        config: config.clone(),
        started: Instant::now(),
        broker: broker.clone(),
        clients: clients.clone(),
        network,
        history: http::History::start(broker.clone()),
        standing: OnceLock::new(),
        sessions: Default::default(),
        reloads: Arc::default(),
    });
    let systemd = Systemd::default();
    tokio::spawn(reload::run(config.clone(), broker.clone(), view.reloads.clone(), hangups, systemd.clone()));
    let api = http::Server::new(view.clone());
    if let Some(listener) = http {
        tokio::spawn(api.clone().listen(listener));
    }

    let own = config.clone();
    let opening =
        AbortOnDropHandle::new(apart.spawn(async move { Mastership::open(&own, ports, events).await }));
    let (log, relayed) = tokio::select! {
        biased;
        error = failure(&mut core) => return Err(error),
        opened = opening => opened??,
        () = stop.cancelled() => return Ok(()),
    };
    view.standing.get_or_init(|| log.standing());
    let _labelling =
        AbortOnDropHandle::new(tokio::spawn(levels::keep_labelled(broker.clone(), log.standing())));
    if let Some(offers) = relayed {
        tokio::spawn(clients.clone().take_relayed(api.take_relayed(offers)));
    }
    let relay = log.client_relay(&config);
    let listening = clients.listen(client_ports, relay);
    info!("started");
    systemd.ready();
    let seen = view.clone();
    tokio::spawn(systemd.clone().show_role(config.node.clone(), move || seen.master()));

    let has_standbys = !matches!(log, Mastership::Standalone(_));
    let watchdog = AbortOnDropHandle::new(apart.spawn(watch(broker.clone(), has_standbys)));

    // Leaving this closes the client ports, so whoever reconnects from now on goes straight to another node.
    tokio::select! {
        error = log.failed() => return Err(error.into()),
        error = failure(&mut core) => {
            // A damaged store fails the broker too, and the log has the remedy and files to put away.
            return Err(timeout(BLAME_TIMEOUT, log.failed()).await.map_or(error, Error::from));
        }
        Ok(()) = watchdog => {
            // The stalled core may hold the only thread that drives this runtime's timers.
            let _ = apart.spawn(async move { timeout(STALLED_HAND_OVER, log.hand_over()).await }).await;
            return Err(Error::Stalled);
        }
        error = listening => return Err(error.into()),
        () = stop.cancelled() => {}
    }
    systemd.stopping();
    let stopping = async {
        broker.retire().await;
        let _ = tokio::join!(log.hand_over(), timeout(FAREWELL, clients.admission.emptied()));
        log.close().await
    };
    timeout(STOP_TIMEOUT, stopping).await.map_err(|_| Error::StopTimeout)??;
    info!("stopped");
    Ok(())
}

/// Resolves if the core stalls and another node could serve. Only the end of this process then frees its clients.
async fn watch(broker: Broker, has_standbys: bool) {
    loop {
        broker.stalled(STALL_TIMEOUT).await;
        tracing::error!("the broker has taken no step for {STALL_TIMEOUT:?}");
        if has_standbys {
            return;
        }
    }
}

/// Resolves if the broker fails. It ends well only after its log has, and then the log says why.
async fn failure(core: &mut JoinHandle<Result<(), BrokerError>>) -> Error {
    match core.await {
        Ok(Ok(())) => pending().await,
        Ok(Err(error)) => error.into(),
        Err(error) => error.into(),
    }
}

fn announce(config: &Config) {
    let Config { node, listen, broker, store, .. } = config;
    info!(broker = broker.broker_name, node, data_dir = ?store.dir, "starting FerryMQ {}", env!("CARGO_PKG_VERSION"));
    for (key, address) in listen.named() {
        let purpose = match key {
            "openwire" => "OpenWire",
            "grpc" => "gRPC",
            _ => &key.to_uppercase(),
        };
        announce_port(purpose, address, config.tls.is_required_on(key));
    }
    if let Some(raft) = &config.ha.raft {
        announce_port("peers", &raft.bind, raft.guard.tls.is_some());
    }
    config.tls.expiry_notices().for_each(|notice| warn!("{notice}"));
}

fn announce_port(purpose: &str, address: &Address, has_tls: bool) {
    if has_tls {
        info!("listening for {purpose} on {address}, with TLS");
    } else if address.is_loopback() {
        info!("listening for {purpose} on {address}");
    } else {
        warn!("listening for {purpose} on {address}, which takes connections without encryption");
    }
}

/// Raises the limit on open files as far as allowed, and returns how many of the `wanted` clients then fit.
fn fit_to_open_files(wanted: u32) -> u32 {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        warn!(%error, "cannot raise the limit on open files");
    }
    let Some(files) = getrlimit(Resource::Nofile).current else { return wanted };
    // A relayed client takes two.
    let room = u32::try_from((files - FILES_RESERVED.min(files / 2)) / 2).unwrap_or(u32::MAX);
    if room < wanted {
        warn!(
            "the limit of {files} open files allows {room} clients, not {wanted}; raise it (ulimit -n, LimitNOFILE)"
        );
    }
    room.min(wanted)
}
