//! Finds a client its next connection.

use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::session::{Identity, Session};
use crate::history::Master;
use crate::site::Node;

/// How long a silent node may keep a new connection: longer than one without a master does.
const ATTEMPT: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(25);
const STATUS_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Dialer {
    nodes: Vec<Node>,
    turn: usize,
    name: String,
    resumed: bool,
}

impl Dialer {
    /// `first` spreads the clients over the nodes.
    pub fn new(name: String, nodes: Vec<Node>, first: usize) -> Self {
        Self { nodes, turn: first, name, resumed: false }
    }

    /// The same nodes, for another client.
    pub fn renamed(&self, suffix: &str) -> Self {
        Self::new(format!("{}-{suffix}", self.name), self.nodes.clone(), self.turn)
    }

    fn next_node(&mut self) -> Node {
        self.turn += 1;
        self.nodes[self.turn % self.nodes.len()].clone()
    }

    async fn attempt<S: Session>(&mut self, node: &Node, patient: bool) -> Option<S> {
        let identity =
            Identity { name: self.name.clone(), resumed: self.resumed, patient, login: node.login.clone() };
        // An attempt that is given up may have got further than it seemed.
        self.resumed = true;
        timeout(ATTEMPT, S::open(node.address(S::PROTOCOL)?, &identity)).await.ok()?.ok()
    }

    /// Tries each node once.
    pub async fn is_admitted<S: Session>(&mut self) -> bool {
        for node in self.nodes.clone() {
            if self.attempt::<S>(&node, false).await.is_some() {
                return true;
            }
        }
        false
    }

    /// Through any node, relayed or not.
    pub async fn any<S: Session>(&mut self) -> S {
        loop {
            let node = self.next_node();
            if let Some(session) = self.attempt(&node, false).await {
                return session;
            }
            sleep(PAUSE).await;
        }
    }

    /// To a node that is master in one epoch both before and after the login, so the connection is that epoch's.
    pub async fn master<S: Session>(&mut self) -> (S, Master) {
        loop {
            let node = self.next_node();
            if let Some(master) = as_master(&node).await
                && let Some(session) = self.attempt(&node, true).await
                && as_master(&node).await.as_ref() == Some(&master)
            {
                return (session, master);
            }
            sleep(STATUS_PAUSE).await;
        }
    }
}

async fn as_master(node: &Node) -> Option<Master> {
    let node = node.clone();
    spawn_blocking(move || node.as_master()).await.ok()?
}
