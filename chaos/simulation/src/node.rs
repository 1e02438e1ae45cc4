//! Wires the product's parts into a node, as `ferrymq serve` does, without gateways or HTTP.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::Broker;
use ferrymq_cluster::raft::{self, Timeouts};
use ferrymq_cluster::relay::{Client, Incoming, Relay, Route};
use ferrymq_core::bridge::Rules;
use ferrymq_core::settings::Settings;
use ferrymq_host::{Host, Listener, Socket};
use ferrymq_network::{Bridge, Network};
use ferrymq_store::{Mode, Scratch, ScratchLimits, StoreConfig};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::life::Life;
use crate::net::address;
use crate::world::{BROKER_NAMES, World};

const BRIDGE_PORT: u16 = 61620;
const PEER_PORT: u16 = 61621;

/// Returns once the node has stopped in order, or has failed.
pub async fn run(life: &Arc<Life>) -> Result<(), Box<dyn Error + Send + Sync>> {
    let (world, host) = (&life.world, Host::simulated(life.clone()));
    let number = world.machines[life.end.machine].broker;
    let [bridge_port, peer_port] = [BRIDGE_PORT, PEER_PORT].map(|port| world.net.listen(&life.end, port));

    let settings = Settings::new(BROKER_NAMES[number]);
    let network_settings = ferrymq_network::Settings {
        broker_name: settings.broker_name.clone(),
        message_bytes_max: settings.limits.message_bytes,
        tls: None,
        bridges: Vec::from_iter(
            (number + 1 < world.plan.brokers.len()).then(|| bridge_to(world, number + 1)),
        ),
    };
    let scratch = Scratch::open(&life.dir, ScratchLimits { memory_bytes: u64::MAX, disk_bytes: 0 })?;
    let (events, receiver) = ferrymq_log::channel();
    let (broker, core) = Broker::on(host.clone(), settings, scratch, receiver);
    let (mut cores, mut tasks) = (JoinSet::new(), JoinSet::new());
    cores.spawn(core.in_current_span());
    let network = Network::new(broker.clone(), network_settings);
    tasks.spawn(network.clone().run().in_current_span());

    let (node, offers) = raft::Node::start(raft_settings(life, host), peer_port, events).await?;
    if node.store().replaces_damaged() {
        return Err("the node found its data damaged".into());
    }
    life.broker.get_or_init(|| broker.clone());
    life.status.get_or_init(|| node.status());
    let door = Door { broker: broker.clone(), network, relay: node.relay() };
    tasks.spawn(door.take_bridges(bridge_port, offers).in_current_span());
    tokio::select! {
        biased;
        failure = node.failed() => return Err(failure.into()),
        Some(ended) = cores.join_next() => {
            ended??;
            return Err(node.failed().await.into());
        }
        () = life.stop.cancelled() => {}
    }
    broker.retire().await;
    node.hand_over().await;
    node.shutdown().await;
    Ok(())
}

fn raft_settings(life: &Life, host: Host) -> raft::Settings {
    let World { plan, machines, .. } = &*life.world;
    let machine = &machines[life.end.machine];
    let mode = Mode::Raft { node_name: machine.name.clone() };
    let store = StoreConfig {
        cache_bytes: plan.cache_bytes,
        min_free_bytes: 0,
        segment_bytes: plan.segment_bytes,
        checkpoint_bytes: plan.checkpoint_bytes,
        idle: Duration::from_millis(plan.idle_ms),
        scrub_bytes_per_second: 0,
        host,
        ..StoreConfig::new(&life.dir, BROKER_NAMES[machine.broker], mode)
    };
    let peer = |peer: usize| (machines[peer].name.clone(), address(peer, PEER_PORT).to_string());
    let peers = life.world.machines_of(machine.broker).into_iter().map(peer).collect();
    let (heartbeat, election) = plan.heartbeat_and_election_ms;
    let [heartbeat, election] = [heartbeat, election].map(Duration::from_millis);
    raft::Settings {
        store,
        peers,
        timeouts: Timeouts { heartbeat, election, ..Timeouts::default() },
        guard: Default::default(),
    }
}

fn bridge_to(world: &World, broker: usize) -> Bridge {
    let node = |machine| format!("grpc://{}", address(machine, BRIDGE_PORT));
    let url =
        format!("failover:({})", Vec::from_iter(world.machines_of(broker).into_iter().map(node)).join(","));
    let rules = Rules {
        duplex: true,
        message_ttl: 1,
        consumer_ttl: 1,
        conduit_subscriptions: true,
        decrease_consumer_priority: true,
        prefetch: world.plan.bridge_prefetch,
        ..Rules::default()
    };
    Bridge {
        name: "link".to_owned(),
        remotes: vec![url.parse().expect("the URL is well formed")],
        rules,
        login: None,
        local_user: None,
    }
}

/// Gets each bridge that dials in to the master.
#[derive(Clone)]
struct Door {
    broker: Broker,
    network: Network,
    relay: Relay,
}

impl Door {
    async fn take_bridges(self, mut port: Listener, mut offers: mpsc::Receiver<Incoming>) {
        let mut connections = JoinSet::new();
        loop {
            let door = self.clone();
            tokio::select! {
                Ok((socket, address)) = port.accept() => {
                    connections.spawn(door.route(socket, Client::without_tls(address, "grpc")));
                }
                Some(offer) = offers.recv() => {
                    if *self.broker.serving().borrow() == Some(offer.epoch()) {
                        connections.spawn(async move { door.serve(Box::new(offer.accept().await.ok()?)).await });
                    }
                }
                else => return,
            }
        }
    }

    async fn route(self, socket: Socket, client: Client) -> Option<()> {
        let local = async { self.broker.serving().wait_for(Option::is_some).await.is_ok() };
        match self.relay.route(&client, local).await.ok()? {
            Route::Local(_) => self.serve(socket).await,
            Route::Master(upstream) => upstream.carry(socket).await.ok(),
        }
    }

    async fn serve(&self, socket: Socket) -> Option<()> {
        let service = TowerToHyperService::new(self.network.service());
        http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), service).await.ok()
    }
}
