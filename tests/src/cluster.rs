//! A broker for one test: a standalone node or a Raft group, in a temporary directory.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Node, Port, wait_for, wait_until};

#[derive(Default)]
pub struct Builder {
    raft_nodes: Option<usize>,
    ha: String,
    config: String,
}

impl Builder {
    pub fn raft(self, nodes: usize) -> Self {
        Self { raft_nodes: Some(nodes), ..self }
    }

    /// Further keys for every node's `[ha]`.
    pub fn ha(self, keys: &str) -> Self {
        Self { ha: keys.to_owned(), ..self }
    }

    /// Further tables for every node's file.
    pub fn config(self, tables: &str) -> Self {
        Self { config: tables.to_owned(), ..self }
    }

    /// Writes the files and starts nothing. The nodes are called a, b, c and so on.
    pub fn prepare(self) -> Cluster {
        let dir = tempfile::Builder::new().prefix("ferrymq-").tempdir().expect("a temporary directory");
        let ports: Vec<_> =
            (0..self.raft_nodes.unwrap_or(1)).map(|_| [(); 3].map(|()| Port::reserve())).collect();
        let named = || ('a'..).zip(&ports).map(|(name, ports)| (name, ports.each_ref().map(Port::address)));
        let peers: Vec<_> = named().map(|(name, [.., peer])| format!("{name} = \"{peer}\"")).collect();
        let mode = match self.raft_nodes {
            Some(_) => format!("mode = \"raft\"\npeers = {{ {} }}", peers.join(", ")),
            None => String::new(),
        };
        let Self { ha, config, .. } = self;
        let node = |(name, [openwire, http, _]): (char, [_; 3])| {
            let node = Node::new(dir.path(), &name.to_string(), openwire, http);
            let text = format!(
                "name = \"test\"\ndata_dir = \"{name}\"\n\
                 [listen]\nopenwire = \"{openwire}\"\nhttp = \"{http}\"\n\
                 [ha]\nnode = \"{name}\"\n{mode}\n{ha}\n{config}\n"
            );
            fs::write(&node.config, text).expect("the configuration can be written");
            node
        };
        Cluster { nodes: named().map(node).collect(), _ports: ports, dir }
    }

    /// Returns once every node is ready.
    #[track_caller]
    pub fn start(self) -> Cluster {
        let cluster = self.prepare();
        cluster.start_all();
        cluster
    }
}

/// The fields are dropped in order: the processes end before their ports and files go.
pub struct Cluster {
    nodes: Vec<Node>,
    _ports: Vec<[Port; 3]>,
    dir: TempDir,
}

impl Cluster {
    /// Of a standalone node, unless told otherwise.
    pub fn builder() -> Builder {
        Builder::default()
    }

    #[track_caller]
    pub fn standalone() -> Self {
        Self::builder().start()
    }

    #[track_caller]
    pub fn raft(nodes: usize) -> Self {
        Self::builder().raft(nodes).start()
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    fn up(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_up())
    }

    /// Starts every node, none of which may be running, and waits until all are ready.
    #[track_caller]
    pub fn start_all(&self) {
        self.nodes.iter().for_each(Node::spawn);
        self.await_ready();
    }

    /// Kills every node, all before any can react.
    #[track_caller]
    pub fn kill_all(&self) {
        self.nodes.iter().for_each(Node::freeze);
        self.nodes.iter().for_each(Node::kill);
    }

    /// Waits until the master takes clients and every node that is up is a caught-up voter.
    #[track_caller]
    pub fn await_ready(&self) {
        wait_until("every node to be ready", || {
            self.master().get("/readyz").0 == 200
                && self.up().all(|node| node.status()["raft"]["caught_up_voter"] != false)
        });
    }

    /// Waits until the nodes that are up agree that one of them is master.
    #[track_caller]
    pub fn master(&self) -> &Node {
        wait_for("a master", || {
            let named: Vec<_> = self.up().map(|node| node.status()["master"].clone()).collect();
            self.up().find(|node| named.iter().all(|master| *master == node.name))
        })
    }

    /// The nodes that are up, apart from the master.
    #[track_caller]
    pub fn standbys(&self) -> Vec<&Node> {
        let master = self.master();
        self.up().filter(|node| node.name != master.name).collect()
    }

    pub fn failover_url(&self) -> String {
        failover_url(&self.nodes)
    }

    /// What the master says about a queue; null if there is none.
    #[track_caller]
    pub fn queue(&self, name: &str) -> Value {
        let queues =
            wait_for("the master to list its queues", || match self.master().get("/api/v1/queues") {
                (200, Value::Array(queues)) => Some(queues),
                _ => None,
            });
        queues.into_iter().find(|queue| queue["name"] == name).unwrap_or_default()
    }
}

pub fn failover_url<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    format!("failover:({})", nodes.into_iter().map(Node::url).collect::<Vec<_>>().join(","))
}
