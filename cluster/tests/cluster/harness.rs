//! Starts, stops, freezes and wipes nodes, and remembers every message that was confirmed.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use ferrymq_cluster::raft::{self, Settings, StartError, Status, Timeouts};
use ferrymq_log::{BodyId, Mastership};
use ferrymq_shared::Place;
use ferrymq_store::{LocalLog, Mode, StoreConfig};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Runtime;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::relay::FrontDoor;
use crate::toy::{self, Toy};

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const CHECKPOINT_BYTES: u64 = 256 << 10;

#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Timeouts under which no timer elects or deposes anybody while a test lasts.
pub fn without_timers() -> Timeouts {
    Timeouts { election: PATIENCE * 10, hold: PATIENCE, ..Timeouts::default() }
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    confirmed: Mutex<Vec<u64>>,
    _dir: TempDir,
}

impl Cluster {
    /// Nodes named a, b, c and so on, none of them started.
    pub fn plan(size: u8, timeouts: Timeouts) -> Cluster {
        let dir = TempDir::new().unwrap();
        let ports: BTreeMap<_, _> =
            (b'a'..b'a' + size).map(|n| (char::from(n).to_string(), bind(None))).collect();
        let peers: BTreeMap<_, _> =
            ports.iter().map(|(name, port)| (name.clone(), port.local_addr().unwrap().to_string())).collect();
        let node = |(name, port): (String, TcpSocket)| {
            let store = StoreConfig {
                segment_bytes: CHECKPOINT_BYTES,
                checkpoint_bytes: CHECKPOINT_BYTES,
                cache_bytes: CHECKPOINT_BYTES,
                min_free_bytes: 0,
                ..StoreConfig::new(dir.path().join(&name), "orders", Mode::Raft { node_name: name.clone() })
            };
            let settings = Settings { store, peers: peers.clone(), timeouts, guard: Default::default() };
            Node { name, settings, place: None, port, log: Log::default(), running: Mutex::default() }
        };
        Cluster { nodes: ports.into_iter().map(node).collect(), confirmed: Mutex::default(), _dir: dir }
    }

    pub fn raft(size: u8, timeouts: Timeouts) -> Cluster {
        let cluster = Cluster::plan(size, timeouts);
        cluster.nodes.iter().for_each(Node::start);
        cluster.await_voters();
        cluster
    }

    pub fn standalone() -> Cluster {
        let mut cluster = Cluster::plan(1, Timeouts::default());
        cluster.nodes[0].settings.store.mode = Mode::Standalone;
        cluster.nodes[0].start();
        cluster
    }

    /// A master and a standby around one store.
    pub fn shared(place: Place) -> Cluster {
        let mut cluster = Cluster::plan(2, Timeouts::default());
        for node in &mut cluster.nodes {
            node.settings.store.dir.set_file_name("share");
            node.settings.store.mode = Mode::Standalone;
            node.place = Some(place.clone());
            node.start();
        }
        cluster
    }

    fn awake(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.running.lock().as_ref().is_some_and(|run| run.thaw.is_none()))
    }

    fn find_master(&self) -> Option<(&Node, Arc<Toy>, Arc<Mastership>)> {
        let masters = self.awake().filter_map(|node| {
            let toy = node.running.lock().as_ref()?.toy.clone();
            Some((node, toy.clone(), toy.mastership()?))
        });
        masters.max_by_key(|(_, _, mastership)| mastership.epoch)
    }

    #[track_caller]
    pub fn master(&self) -> &Node {
        wait_for("a master", || self.find_master()).0
    }

    #[track_caller]
    pub fn mastership(&self) -> Arc<Mastership> {
        wait_for("a master", || self.find_master()).2
    }

    /// The master and the two others.
    #[track_caller]
    pub fn roles(&self) -> [&Node; 3] {
        let master = self.master();
        let mut others = self.nodes.iter().filter(|node| node.name != master.name);
        [master, others.next().unwrap(), others.next().unwrap()]
    }

    #[track_caller]
    pub fn await_voters(&self) {
        wait_until("every node to be a caught-up voter", || {
            self.awake().all(|node| node.status().caught_up_voter)
        });
    }

    /// Returns when `count` more messages are confirmed, by however many masters.
    #[track_caller]
    pub fn send(&self, count: u64) {
        let mut left = count;
        while left > 0 {
            let confirmed = wait_for("a master", || self.find_master()).1.send(left.min(4));
            left -= confirmed.len() as u64;
            self.confirmed.lock().extend(confirmed);
        }
    }

    /// Sends more than any node keeps in its log for another.
    pub fn outrun_the_log(&self) {
        self.send(10 * CHECKPOINT_BYTES / toy::BODY_BYTES as u64);
    }

    pub fn under_load(&self, action: impl FnOnce()) {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let stopped = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !stopped.load(Ordering::Relaxed) {
                    self.send(4);
                }
            });
            let _stop = Stop(&stopped);
            action();
        });
    }

    /// Every node that is awake comes to hold the same messages, the confirmed ones among them, and the master can
    /// read every live body.
    #[track_caller]
    pub fn assert_nothing_lost(&self) {
        self.send(1);
        let stored = wait_for("the nodes to agree", || {
            let stored = self.find_master()?.1.stored();
            // A standby of a shared store applies nothing.
            self.awake().all(|node| node.place.is_some() || node.toy().stored() == stored).then_some(stored)
        });
        let lost: Vec<_> =
            self.confirmed.lock().iter().copied().filter(|id| stored.binary_search(id).is_err()).collect();
        assert_eq!(lost, [0; 0], "confirmed messages are missing");
        for id in toy::live(&stored) {
            assert!(self.read_body(id) == Some(toy::body_of(id)), "body {id:x} is not as it was sent");
        }
    }

    pub fn read_body(&self, id: u64) -> Option<bytes::Bytes> {
        let (master, _, mastership) = wait_for("a master", || self.find_master());
        master.run(async move { mastership.bodies.read(vec![BodyId(id)]).await }).unwrap().remove(0)
    }

    /// Passes mastership on until `node` has it, so that its own copy of the bodies is read.
    pub fn make_master(&self, node: &Node) {
        while self.master().name != node.name {
            let [master, second, third] = self.roles();
            let rival = if second.name == node.name { third } else { second };
            // Only `node` has the newest entries, so only it can win once the master has gone.
            rival.kill();
            self.send(1);
            master.kill();
            rival.start();
            self.master();
            master.start();
            self.await_voters();
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for node in &self.nodes {
            if thread::panicking() {
                eprintln!("--- node {} ---\n{}", node.name, node.log());
                std::mem::forget(node.running.lock().take());
            } else {
                node.kill();
            }
        }
    }
}

/// A socket that is bound but does not listen refuses connections, and keeps its port from other tests.
fn bind(address: Option<SocketAddr>) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address.unwrap_or(([127, 0, 0, 1], 0).into())).unwrap();
    socket
}

pub struct Node {
    pub name: String,
    pub settings: Settings,
    /// Where its shared store is, if it has one.
    place: Option<Place>,
    port: TcpSocket,
    log: Log,
    running: Mutex<Option<Running>>,
}

struct Running {
    runtime: Runtime,
    toy: Arc<Toy>,
    kind: Kind,
    thaw: Option<mpsc::Sender<()>>,
}

enum Kind {
    Standalone(LocalLog),
    Shared(ferrymq_shared::Node),
    Raft(Arc<raft::Node>, Arc<FrontDoor>),
}

impl Node {
    pub fn start(&self) {
        self.try_start().unwrap();
    }

    pub fn try_start(&self) -> Result<(), StartError> {
        let log = self.log.clone();
        let format = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(move || log.clone());
        let ours = Targets::new().with_target("ferrymq", LevelFilter::INFO).with_default(LevelFilter::ERROR);
        let dispatch = tracing::Dispatch::new(tracing_subscriber::registry().with(format).with(ours));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .on_thread_start(move || std::mem::forget(tracing::dispatcher::set_default(&dispatch)))
            .enable_all()
            .build()
            .unwrap();

        let ((toy, events), settings, address) = (Toy::start(), self.settings.clone(), self.address());
        let serving = toy.serving.subscribe();
        let (place, node) = (self.place.clone(), self.name.clone());
        let starting = runtime.spawn(async move {
            if let Some(place) = place {
                let settings =
                    ferrymq_shared::Settings { place, node, lease: PATIENCE, store: settings.store };
                return Ok(Kind::Shared(ferrymq_shared::Node::start(settings, events).unwrap()));
            }
            if matches!(settings.store.mode, Mode::Standalone) {
                return Ok(Kind::Standalone(LocalLog::open(settings.store, events).await?));
            }
            let (node, offers) =
                raft::Node::start(settings, bind(Some(address)).listen(128).unwrap().into(), events).await?;
            let clients = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let door = FrontDoor::open(clients, node.relay(), offers, serving);
            Ok::<_, StartError>(Kind::Raft(Arc::new(node), door))
        });
        let kind = runtime.block_on(starting).unwrap()?;
        assert!(self.running.lock().replace(Running { runtime, toy, kind, thaw: None }).is_none());
        Ok(())
    }

    /// Stops without a word to the others: to them its process has died.
    pub fn kill(&self) {
        let Some(Running { runtime, kind, thaw, .. }) = self.running.lock().take() else { return };
        drop(thaw);
        let stopping = runtime.spawn(async move {
            match kind {
                // It reports a stray batch as a fault; a restart shows whether anything was lost.
                Kind::Standalone(log) => drop(log.shutdown().await),
                Kind::Shared(node) => node.shutdown().await.unwrap(),
                Kind::Raft(node, _) => node.shutdown().await,
            }
        });
        runtime.block_on(stopping).unwrap();
    }

    pub fn hand_over(&self) {
        let node = self.raft();
        self.run(async move { node.hand_over().await });
    }

    /// Blocks the node's only thread. Its sockets stay open.
    pub fn freeze(&self) {
        let ((thaw, thawed), (frozen, is_frozen)) = (mpsc::channel(), mpsc::channel());
        let mut running = self.running.lock();
        let running = running.as_mut().unwrap();
        running.runtime.spawn(async move { frozen.send(()).map(|()| thawed.recv()) });
        is_frozen.recv().unwrap();
        running.thaw = Some(thaw);
    }

    pub fn thaw(&self) {
        self.running.lock().as_mut().unwrap().thaw = None;
    }

    /// Blocks the store's writer until the result is dropped.
    pub fn stall_disk(&self) -> mpsc::Sender<()> {
        let ((resume, resumed), (stalled, is_stalled)) = (mpsc::channel(), mpsc::channel());
        self.raft()
            .store()
            .append(Vec::new(), move |_| _ = stalled.send(()).map(|()| resumed.recv()))
            .unwrap();
        is_stalled.recv().unwrap();
        resume
    }

    pub fn wipe(&self) {
        self.kill();
        fs::remove_dir_all(self.dir()).unwrap();
    }

    pub fn run<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> T {
        let runtime = self.running.lock().as_ref().unwrap().runtime.handle().clone();
        runtime.block_on(runtime.spawn(task)).unwrap()
    }

    pub fn raft(&self) -> Arc<raft::Node> {
        self.parts().0
    }

    pub fn door(&self) -> Arc<FrontDoor> {
        self.parts().1
    }

    fn parts(&self) -> (Arc<raft::Node>, Arc<FrontDoor>) {
        match &self.running.lock().as_ref().unwrap().kind {
            Kind::Raft(node, door) => (node.clone(), door.clone()),
            Kind::Standalone(_) | Kind::Shared(_) => panic!("the node has no peers"),
        }
    }

    pub fn toy(&self) -> Arc<Toy> {
        self.running.lock().as_ref().unwrap().toy.clone()
    }

    pub fn status(&self) -> Status {
        self.raft().status().borrow().clone()
    }

    /// The ids that this node knows a name by, and whether each votes.
    pub fn ids_of(&self, name: &str) -> Vec<(u64, bool)> {
        self.status().members.iter().filter(|member| member.name == name).map(|m| (m.id, m.voter)).collect()
    }

    pub fn address(&self) -> SocketAddr {
        self.port.local_addr().unwrap()
    }

    pub fn dir(&self) -> &PathBuf {
        &self.settings.store.dir
    }

    /// Every file of the data directory, with its size. A file may go while it is being listed.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        let (mut files, mut folders) = (Vec::new(), vec![self.dir().clone()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                match entry.metadata() {
                    Ok(found) if found.is_dir() => folders.push(entry.path()),
                    Ok(found) => files.push((entry.path(), found.len())),
                    Err(_) => {}
                }
            }
        }
        files
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.log.0.lock()).into_owned()
    }

    pub fn forget_log(&self) {
        self.log.0.lock().clear();
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        wait_until(&format!("node {} to log {text:?}", self.name), || self.log().contains(text));
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
