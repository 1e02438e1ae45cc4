//! `ferrymq dev-cluster`: a Raft broker of real processes on loopback, for trying failover.
//!
//! The directory holds `a.toml`, `a.log` and the data in `a/`, and so on for each node. The files are ordinary
//! configurations, written once. Each node stops when its standard input closes, so none outlives this process.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::config::{self, Address, Config, Listen};

pub const NAMES: [&str; 7] = ["a", "b", "c", "d", "e", "f", "g"];
/// The first node's ports for OpenWire, AMQP, gRPC, STOMP, MQTT, HTTP and peers, and the steps to each further node's.
const USUAL_PORTS: [(u16, u16); 7] =
    [(61616, 1), (5672, 1), (61620, 10), (61613, 100), (1883, 1), (8161, 1), (61621, 1)];
const POLL: Duration = Duration::from_millis(100);
const PROBE_TIMEOUT: Duration = Duration::from_millis(500);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error("cannot write {0:?}: {1}; choose another --dir")]
    Directory(PathBuf, io::Error),
    #[error(
        "{dir:?} holds a broker of {found} nodes, not {wanted}; leave out --nodes, or choose another --dir"
    )]
    OtherSize { dir: PathBuf, found: usize, wanted: usize },
    #[error(
        "{0:?} lacks the peers or a listener of a dev-cluster node; put them back, or choose another --dir"
    )]
    Foreign(PathBuf),
    #[error("cannot start the nodes: {0}")]
    Start(#[from] io::Error),
    #[error(
        "node {name} ended before the broker was ready ({status}); its log {log:?} closes with:\n{last_line}"
    )]
    EndedEarly { name: &'static str, status: ExitStatus, log: PathBuf, last_line: String },
}

struct Node {
    name: &'static str,
    config: PathBuf,
    log: PathBuf,
    openwire: Address,
    amqp: Address,
    grpc: Address,
    stomp: Address,
    mqtt: Address,
    http: Address,
    /// `None` once it has ended.
    process: Option<Child>,
}

pub async fn run(size: Option<usize>, dir: &Path, stop: CancellationToken) -> Result<(), Error> {
    let dir = std::path::absolute(dir).map_err(|error| Error::Directory(dir.into(), error))?;
    let first = config_file(&dir, NAMES[0]);
    if !first.exists() {
        write_configs(&dir, size.unwrap_or(3))?;
    }
    let found = Config::load(&first)?.ha.raft.ok_or(Error::Foreign(first))?.peers.len();
    if let Some(wanted) = size.filter(|wanted| *wanted != found) {
        return Err(Error::OtherSize { dir, found, wanted });
    }
    let mut nodes =
        NAMES.iter().take(found).map(|name| Node::read(&dir, name)).collect::<Result<Vec<_>, _>>()?;
    let result = stop.run_until_cancelled(supervise(&mut nodes, &dir)).await;
    join_all(nodes.iter_mut().map(Node::stop)).await;
    result.unwrap_or(Ok(()))
}

async fn supervise(nodes: &mut [Node], dir: &Path) -> Result<(), Error> {
    let program = std::env::current_exe()?;
    for node in nodes.iter_mut() {
        node.start(&program)?;
    }
    say(format!("Starting the broker in {} ...", dir.display()));
    loop {
        sleep(POLL).await;
        let ready = join_all(nodes.iter().map(Node::is_ready)).await;
        for node in nodes.iter_mut() {
            if let Some(status) = node.ended()? {
                let log = fs::read_to_string(&node.log).unwrap_or_default();
                let last_line = log.lines().last().unwrap_or_default().to_owned();
                return Err(Error::EndedEarly { name: node.name, status, log: node.log.clone(), last_line });
            }
        }
        if !ready.contains(&false) {
            break;
        }
    }
    say(summary(nodes));

    let mut known_master = None;
    loop {
        for node in nodes.iter_mut() {
            if let Some(status) = node.ended()? {
                let (name, config) = (node.name, &node.config);
                say(format!("Node {name} has ended ({status}). To start it again:"));
                say(format!("  {} serve --config {}", quoted(&program), quoted(config)));
            }
        }
        let epochs = join_all(nodes.iter().map(Node::epoch_as_master)).await;
        let newest = nodes.iter().zip(epochs).filter_map(|(node, epoch)| Some((epoch?, node.name))).max();
        if newest != known_master {
            known_master = newest;
            say(newest
                .map_or("There is no master.".to_owned(), |(_, name)| format!("Node {name} is master.")));
        }
        sleep(POLL).await;
    }
}

fn summary(nodes: &[Node]) -> String {
    let urls: Vec<_> = nodes.iter().map(|node| format!("tcp://{}", node.openwire)).collect();
    let mut text = format!("\nReady. Point ActiveMQ clients at\n\n  failover:({})\n\n", urls.join(","));
    let urls: Vec<_> = nodes.iter().map(|node| format!("amqp://{}", node.amqp)).collect();
    text += &format!("AMQP 0-9-1 and 1.0 clients at any of\n\n  {}\n\n", urls.join("  "));
    let addresses: Vec<_> = nodes.iter().map(|node| node.stomp.to_string()).collect();
    text += &format!("STOMP clients, bare or over WebSocket, at any of\n\n  {}\n\n", addresses.join("  "));
    let urls: Vec<_> = nodes.iter().map(|node| format!("mqtt://{}", node.mqtt)).collect();
    text += &format!("MQTT clients, likewise, at any of\n\n  {}\n\n", urls.join("  "));
    let urls: Vec<_> = nodes.iter().map(|node| format!("grpc://{}", node.grpc)).collect();
    text += &format!("and native clients at\n\n  failover:({})\n\n", urls.join(","));
    text += "Every node serves the console:\n\n";
    for Node { name, log, http, process, .. } in nodes {
        let pid = process.as_ref().and_then(Child::id).unwrap_or_default();
        text += &format!("  node {name}  pid {pid}  http://{http}/  log {}\n", log.display());
    }
    text + "\nAny user name and password are accepted.\nTo see a failover, kill -9 the master's pid. Ctrl-C stops the broker and keeps its messages.\n"
}

impl Node {
    fn read(dir: &Path, name: &'static str) -> Result<Self, Error> {
        let config = config_file(dir, name);
        let Listen {
            openwire: Some(openwire),
            amqp: Some(amqp),
            grpc: Some(grpc),
            stomp: Some(stomp),
            mqtt: Some(mqtt),
            http: Some(http),
        } = Config::load(&config)?.listen
        else {
            return Err(Error::Foreign(config));
        };
        Ok(Self {
            name,
            log: config.with_extension("log"),
            config,
            openwire,
            amqp,
            grpc,
            stomp,
            mqtt,
            http,
            process: None,
        })
    }

    fn start(&mut self, program: &Path) -> Result<(), Error> {
        let log = File::options().create(true).append(true).open(&self.log);
        let process = Command::new(program)
            .args(["serve", "--supervised", "--config"])
            .arg(&self.config)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log.map_err(|error| Error::Directory(self.log.clone(), error))?)
            .spawn()?;
        self.process = Some(process);
        Ok(())
    }

    /// Tells once that the process has ended.
    fn ended(&mut self) -> io::Result<Option<ExitStatus>> {
        let Some(process) = &mut self.process else { return Ok(None) };
        Ok(process.try_wait()?.inspect(|_| self.process = None))
    }

    async fn stop(&mut self) {
        let Some(process) = &mut self.process else { return };
        // It may have been frozen to try a failover.
        if let Some(pid) = process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            kill_process(pid, Signal::CONT).ok();
        }
        // Waiting closes the node's standard input.
        if timeout(STOP_TIMEOUT, process.wait()).await.is_err() {
            process.kill().await.ok();
        }
    }

    /// Whether this very process, not another on its port, knows the master.
    async fn is_ready(&self) -> bool {
        let pid = self.process.as_ref().and_then(Child::id);
        self.status()
            .await
            .is_some_and(|status| status["master"].is_string() && status["pid"] == serde_json::json!(pid))
    }

    async fn epoch_as_master(&self) -> Option<u64> {
        self.status().await.filter(|status| status["role"] == "master")?["epoch"].as_u64()
    }

    async fn status(&self) -> Option<serde_json::Value> {
        let request = ureq::get(format!("http://{}/api/v1/status", self.http));
        let request = request.config().proxy(None).timeout_global(Some(PROBE_TIMEOUT)).build();
        let answer = move || serde_json::from_reader(request.call().ok()?.into_body().into_reader()).ok();
        tokio::task::spawn_blocking(answer).await.ok()?
    }
}

fn config_file(dir: &Path, name: &str) -> PathBuf {
    dir.join(format!("{name}.toml"))
}

fn write_configs(dir: &Path, size: usize) -> Result<(), Error> {
    // Each port stays taken until all are chosen, so that none is chosen twice.
    let mut taken = Vec::new();
    let mut nodes = Vec::new();
    for (name, offset) in NAMES.iter().take(size).zip(0..) {
        let mut ports = USUAL_PORTS.map(|(port, step)| port + step * offset);
        for port in &mut ports {
            let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
            let listener = bind(*port).or_else(|_| bind(0))?;
            *port = listener.local_addr()?.port();
            taken.push(listener);
        }
        nodes.push((name, ports));
    }
    let peers: Vec<_> =
        nodes.iter().map(|(name, [.., port])| format!("{name} = \"127.0.0.1:{port}\"")).collect();
    let peers = peers.join(", ");

    fs::create_dir_all(dir).map_err(|error| Error::Directory(dir.into(), error))?;
    // The first node's file comes last, as it marks the directory as complete.
    for (name, [openwire, amqp, grpc, stomp, mqtt, http, _]) in nodes.iter().rev() {
        let text = format!(
            "name = \"dev\"\ndata_dir = \"{name}\"\n\n\
             [listen]\nopenwire = {openwire}\namqp = {amqp}\ngrpc = {grpc}\nstomp = {stomp}\n\
             mqtt = {mqtt}\nhttp = {http}\n\n\
             [ha]\nmode = \"raft\"\nnode = \"{name}\"\npeers = {{ {peers} }}\n"
        );
        let file = config_file(dir, name);
        let written = File::create_new(&file).and_then(|mut file| file.write_all(text.as_bytes()));
        written.map_err(|error| Error::Directory(file, error))?;
    }
    Ok(())
}

/// The path as one word for a shell.
fn quoted(path: &Path) -> String {
    let path = path.to_string_lossy();
    shlex::try_quote(&path).unwrap_or_default().into_owned()
}

/// Prints a line. The broker runs on if nobody reads it.
fn say(line: impl Display) {
    writeln!(io::stdout(), "{line}").ok();
}
