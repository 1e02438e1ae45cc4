//! One node of a test broker: its files, its ports, and the processes that have run it.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tokio::net::TcpSocket;

use crate::{PATIENCE, Process, Signal, ferrymq, wait_for, wait_until};

const HTTP_TIMEOUT: Duration = Duration::from_secs(10);

/// For the configuration of a broker whose HTTP port asks for a login: the user that the harness looks on as.
pub const WATCHER: &str = "[[user]]\nname = 'watcher'\npassword = 'watching'\nrole = 'viewer'";

/// A loopback port that stays free for as long as this lives, however often a node restarts on it.
///
/// The socket is bound but does not listen. Linux then gives the port to no other test and to no outgoing
/// connection, refuses connections to it, and lets a node listen on it.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().expect("a socket");
        socket.set_reuseaddr(true).expect("SO_REUSEADDR");
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).expect("a free port");
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().expect("a bound socket has an address")
    }
}

/// The status code and the body, which is a JSON string if it is not JSON. `None` if there is no answer.
pub fn http_get(url: &str) -> Option<(u16, Value)> {
    http_get_as(Some(("watcher", "watching")), HTTP_TIMEOUT, url)
}

/// `login` is a user and its password.
pub fn http_get_as(login: Option<(&str, &str)>, timeout: Duration, url: &str) -> Option<(u16, Value)> {
    let basic = login
        .map(|(user, password)| format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))));
    let request =
        basic.into_iter().fold(ureq::get(url), |request, basic| request.header("authorization", basic));
    let request = request.config().proxy(None).max_redirects(0).http_status_as_error(false);
    let mut response = request.timeout_global(Some(timeout)).build().call().ok()?;
    let body = response.body_mut().read_to_string().ok()?;
    Some((response.status().as_u16(), serde_json::from_str(&body).unwrap_or(Value::String(body))))
}

pub(crate) fn peers_line<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    let peers = nodes.into_iter().map(|Node { name, peer, .. }| format!("{name} = \"{peer}\""));
    format!("peers = {{ {} }}", Vec::from_iter(peers).join(", "))
}

pub struct Node {
    pub name: String,
    pub openwire: SocketAddr,
    pub amqp: SocketAddr,
    pub grpc: SocketAddr,
    pub stomp: SocketAddr,
    pub mqtt: SocketAddr,
    pub http: SocketAddr,
    pub peer: SocketAddr,
    pub config: PathBuf,
    pub data_dir: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Earlier ones are kept for their logs.
    runs: Vec<Process>,
    /// Whether the test has left it running and not frozen.
    up: bool,
}

impl State {
    fn process(&mut self) -> &mut Process {
        self.runs.last_mut().expect("the node has been started")
    }
}

impl Node {
    pub(crate) fn new(
        dir: &Path,
        name: &str,
        data_dir: &str,
        [openwire, amqp, grpc, stomp, mqtt, http, peer]: [SocketAddr; 7],
    ) -> Self {
        let (config, data_dir) = (dir.join(format!("{name}.toml")), dir.join(data_dir));
        Self {
            name: name.to_owned(),
            openwire,
            amqp,
            grpc,
            stomp,
            mqtt,
            http,
            peer,
            config,
            data_dir,
            state: Mutex::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For an ActiveMQ client.
    pub fn url(&self) -> String {
        format!("tcp://{}", self.openwire)
    }

    pub fn grpc_url(&self) -> String {
        format!("grpc://{}", self.grpc)
    }

    /// For `--url`.
    pub fn http_url(&self) -> String {
        format!("http://{}", self.http)
    }

    /// Runs a `ferrymq` command against this node, and returns its exit code with it.
    #[track_caller]
    pub fn command(&self, arguments: &[&str]) -> (Option<i32>, Process) {
        Process::run(ferrymq().args(arguments).args(["--url", &self.http_url()]))
    }

    /// Rewrites `ha.peers`, for its next start.
    pub fn list_peers<'a>(&self, peers: impl IntoIterator<Item = &'a Node>) {
        let (text, peers) = (fs::read_to_string(&self.config).expect("a configuration"), peers_line(peers));
        let lines = text.lines().map(|line| if line.starts_with("peers =") { &peers } else { line });
        fs::write(&self.config, Vec::from_iter(lines).join("\n")).expect("the configuration can be written");
    }

    pub fn pid(&self) -> u32 {
        self.state().process().pid()
    }

    /// Attaches strace for as long as the result lives.
    #[track_caller]
    pub fn strace(&self, arguments: &[&str]) -> Process {
        let mut strace = Process::spawn(
            Command::new("strace").args(["-f", "-p", &self.pid().to_string()]).args(arguments),
        );
        wait_until("strace to attach", || {
            assert_eq!(strace.exit_status(), None, "CANNOT ATTACH STRACE, so this is NOT TESTED");
            strace.stderr().contains("attached")
        });
        strace
    }

    /// Starts it, or starts it again, and returns once it answers HTTP.
    #[track_caller]
    pub fn start(&self) {
        self.spawn();
        self.status();
    }

    /// Starts it without waiting for anything.
    #[track_caller]
    pub fn spawn(&self) {
        self.spawn_with(ferrymq());
    }

    /// The same, by another `ferrymq` command.
    #[track_caller]
    pub fn spawn_with(&self, mut ferrymq: Command) {
        let mut state = self.state();
        assert!(state.runs.iter_mut().all(|run| run.exit_status().is_some()), "{} is running", self.name);
        state
            .runs
            .push(Process::spawn(ferrymq.args(["serve", "--supervised", "--config"]).arg(&self.config)));
        state.up = true;
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        self.state().process().signal(signal);
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        let mut state = self.state();
        state.up = false;
        state.process().wait(PATIENCE)
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.wait();
    }

    /// SIGTERM, after which it must exit with 0.
    #[track_caller]
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait().code(), Some(0), "the exit code of {} after SIGTERM", self.name);
    }

    /// Stops it from running while its connections stay open, as when a machine hangs.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        self.state().up = false;
    }

    #[track_caller]
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
        self.state().up = true;
    }

    /// Deletes the data of a node that has ended.
    #[track_caller]
    pub fn wipe(&self) {
        assert!(self.has_ended(), "{} is running", self.name);
        fs::remove_dir_all(&self.data_dir).expect("the data directory can be removed");
    }

    pub fn has_ended(&self) -> bool {
        self.exit_status().is_some()
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.state().process().exit_status()
    }

    /// Whether it should be answering. Panics if it has ended by itself.
    #[track_caller]
    pub(crate) fn is_up(&self) -> bool {
        let mut state = self.state();
        if state.up {
            assert_eq!(state.process().exit_status(), None, "{} has ended by itself", self.name);
        }
        state.up
    }

    /// Waits for an answer, with any status code.
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, Value) {
        wait_for(&format!("{} to answer {path}", self.name), || {
            assert!(self.is_up(), "{} is down", self.name);
            http_get(&format!("http://{}{path}", self.http))
        })
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.get("/api/v1/status").1
    }

    /// What all its runs have logged.
    pub fn log(&self) -> String {
        self.state().runs.iter().map(Process::stderr).collect()
    }

    /// Kills it if it runs, and returns its log. It is then as if it had never been started.
    pub fn retire(&self) -> String {
        std::mem::take(&mut *self.state()).runs.iter().map(Process::stderr).collect()
    }

    /// Waits for a line of the log that holds this text, and returns it.
    #[track_caller]
    pub fn await_log(&self, text: &str) -> String {
        wait_for(&format!("{} to log {text:?}", self.name), || {
            self.log().lines().find(|line| line.contains(text)).map(str::to_owned)
        })
    }
}
