//! Starts the peers, through the scripts in `bench/peers` that hold their configuration.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use ferrymq_tests::{Port, Process, wait_until};
use tempfile::TempDir;

use super::{Running, Site, first_login, last_lines};
use crate::client::Endpoint;
use crate::error::{Doing, Error, Result};
use crate::side::{Broker, Side};

const RABBITMQ_NODES: [&str; 3] = ["a", "b", "c"];

/// The fields are dropped in order: the processes end before their ports and files go.
pub struct Peer {
    /// Producers use the first.
    pub nodes: Vec<Process>,
    port_mapper: Option<Process>,
    ports: Vec<Port>,
    dir: TempDir,
    script: PathBuf,
}

fn script(side: Side, source: &Path) -> PathBuf {
    source.join("bench/peers").join(side.name)
}

/// Downloads the peer, unless that has been done.
pub fn fetch(side: Side, source: &Path) -> Result<()> {
    let script = script(side, source);
    let status = Command::new(&script).arg("fetch").stdout(std::io::stderr()).status();
    match status.doing(format!("run {}; name FerryMQ's checkout with --source", script.display()))?.success()
    {
        true => Ok(()),
        false => Err(Error::Unfit(format!("cannot fetch {}", side.name))),
    }
}

pub async fn start(side: Side, bridged: bool, source: &Path) -> Result<Site> {
    let dir = TempDir::with_prefix("ferrymq-bench-").doing("make a temporary directory")?;
    let mut peer =
        Peer { nodes: Vec::new(), port_mapper: None, ports: Vec::new(), dir, script: script(side, source) };
    let (first, mut mapper) = (peer.port(), String::new());
    let mut ports = vec![first.clone()];
    if side.broker == Broker::Artemis {
        finish(peer.spawn("create", &[&first])).await?;
    }
    let began = Instant::now();
    match side.broker {
        Broker::RabbitMq => {
            mapper = peer.port();
            peer.port_mapper = Some(peer.spawn("epmd", &[&mapper]));
            // A node that finds no port mapper leaves one of its own behind.
            wait_until("epmd to listen", || TcpStream::connect(address(&mapper)).is_ok());
            ports.extend([peer.port(), peer.port()]);
            for (name, port) in RABBITMQ_NODES.iter().zip(&ports) {
                let distribution = peer.port();
                peer.nodes.push(peer.spawn("serve", &[&mapper, name, port, &distribution]));
            }
        }
        Broker::Classic if bridged => {
            ports.push(peer.port());
            peer.nodes.push(peer.spawn("serve", &[&ports[1]]));
            peer.first_login(side, &ports[1]).await?;
            peer.nodes.insert(0, peer.spawn("serve", &[&first, &ports[1]]));
        }
        _ => peer.nodes.push(peer.spawn("serve", &[&first])),
    }
    let start_time = Some(peer.first_login(side, &first).await? - began);
    if side.broker == Broker::RabbitMq {
        for port in &ports[1..] {
            peer.first_login(side, port).await?;
        }
        // A queue has a member on each node that has joined by the time it is declared.
        let distribution = peer.port();
        finish(peer.spawn("ctl", &[&mapper, RABBITMQ_NODES[0], &distribution, "await_online_nodes", "3"]))
            .await?;
    }

    let endpoint = |ports: &[String]| Endpoint::new(side.protocol, ports.iter().map(|port| address(port)));
    let (to, from) = if bridged { ports.split_at(1) } else { (&ports[..], &ports[..]) };
    let pids = peer.nodes.iter().map(Process::pid).collect();
    Ok(Site {
        producers: endpoint(to),
        consumers: endpoint(from),
        pids,
        start_time,
        running: Running::Peer(peer),
    })
}

impl Peer {
    fn port(&mut self) -> String {
        self.ports.push(Port::reserve());
        self.ports[self.ports.len() - 1].address().port().to_string()
    }

    fn spawn(&self, verb: &str, arguments: &[&str]) -> Process {
        Process::spawn(Command::new(&self.script).arg(verb).arg(self.dir.path()).args(arguments))
    }

    async fn first_login(&mut self, side: Side, port: &str) -> Result<Instant> {
        let ended = || self.nodes.iter_mut().find_map(|node| node.exit_status().map(|_| output(node)));
        first_login(&Endpoint::new(side.protocol, [address(port)]), ended).await
    }
}

fn address(port: &str) -> String {
    format!("127.0.0.1:{port}")
}

fn output(process: &Process) -> String {
    process.stdout() + &process.stderr()
}

/// Waits for a step that must succeed.
async fn finish(mut step: Process) -> Result<()> {
    loop {
        match step.exit_status() {
            Some(status) if status.success() => return Ok(()),
            Some(_) => return Err(Error::Unfit(format!("cannot set it up: {}", last_lines(&output(&step))))),
            None => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}
