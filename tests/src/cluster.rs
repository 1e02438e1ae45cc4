//! A broker for one test: a standalone node or a Raft group, in a temporary directory.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::node::peers_line;
use crate::{Node, Port, wait_for, wait_until};

pub struct Builder {
    name: String,
    nodes: usize,
    raft: bool,
    data_dir: Option<String>,
    top_level: String,
    ha: String,
    config: String,
}

impl Builder {
    /// The broker's name, in place of "test".
    pub fn name(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    pub fn raft(self, nodes: usize) -> Self {
        Self { nodes, raft: true, ..self }
    }

    /// Several nodes, whose mode is left to [`Builder::ha`].
    pub fn nodes(self, nodes: usize) -> Self {
        Self { nodes, ..self }
    }

    /// One data directory for all nodes, within the cluster's directory.
    pub fn data_dir(self, dir: &str) -> Self {
        Self { data_dir: Some(dir.to_owned()), ..self }
    }

    /// Further keys for the top of every node's file.
    pub fn top_level(self, keys: &str) -> Self {
        Self { top_level: keys.to_owned(), ..self }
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
        let Self { name: broker, nodes, raft, data_dir, top_level, ha, config } = self;
        let ports: Vec<_> = (0..nodes).map(|_| [(); 7].map(|()| Port::reserve())).collect();
        let node = |(name, ports): (char, &[Port; 7])| {
            let name = name.to_string();
            Node::new(
                dir.path(),
                &name,
                data_dir.as_ref().unwrap_or(&name),
                ports.each_ref().map(Port::address),
            )
        };
        let nodes: Vec<_> = ('a'..).zip(&ports).map(node).collect();
        let mode = if raft { format!("mode = \"raft\"\n{}", peers_line(&nodes)) } else { String::new() };
        for Node { name, openwire, amqp, grpc, stomp, mqtt, http, config: file, .. } in &nodes {
            let data_dir = data_dir.as_ref().unwrap_or(name);
            let text = format!(
                "name = \"{broker}\"\ndata_dir = \"{data_dir}\"\n{top_level}\n\
                 [listen]\nopenwire = \"{openwire}\"\namqp = \"{amqp}\"\ngrpc = \"{grpc}\"\n\
                 stomp = \"{stomp}\"\nmqtt = \"{mqtt}\"\nhttp = \"{http}\"\n\
                 [ha]\nnode = \"{name}\"\n{mode}\n{ha}\n{config}\n"
            );
            fs::write(file, text).expect("the configuration can be written");
        }
        Cluster { nodes, _ports: ports, dir }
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
    _ports: Vec<[Port; 7]>,
    dir: TempDir,
}

impl Cluster {
    /// Of a standalone node, unless told otherwise.
    pub fn builder() -> Builder {
        Builder {
            name: "test".to_owned(),
            nodes: 1,
            raft: false,
            data_dir: None,
            top_level: String::new(),
            ha: String::new(),
            config: String::new(),
        }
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

    /// For a native client or a bridge.
    pub fn grpc_failover_url(&self) -> String {
        format!("failover:({})", Vec::from_iter(self.nodes.iter().map(Node::grpc_url)).join(","))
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
