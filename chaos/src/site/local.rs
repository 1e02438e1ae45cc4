//! Brokers of real processes on this machine. Dropping the site ends them and deletes all that they had.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::{fs, mem};

use ferrymq_tests::postgres::{self, Postgres};
use ferrymq_tests::{Cluster, Signal};

use super::disk::Disk;
use super::network::{Namespaces, Network, Proxies, Trouble};
use super::{Node, Site, Verb};
use crate::error::{Doing, Error, Result};
use crate::load::Plan;
use crate::wait::wait_for;

const GROUP: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Three nodes.
    Raft,
    /// Two nodes.
    SharedFile,
    /// Two nodes. To the network, the database is a third.
    Postgres,
    /// Two Raft brokers, with the producers on the first and the consumers on the second.
    Bridge,
}

/// What a site needs for its faults.
#[derive(Clone, Copy)]
pub struct Equipment {
    pub shape: Shape,
    /// Links that can be broken.
    pub network: bool,
    /// Disks that can fill up and lose power.
    pub disks: bool,
    /// Added to each node's configuration.
    pub tables: &'static [&'static str],
}

/// The fields are dropped in order: a disk is unmounted before its directory goes.
pub struct Local {
    pub disks: Vec<Disk>,
    pub network: Box<dyn Network>,
    pub database: Option<Postgres>,
    clusters: Vec<Cluster>,
    shape: Shape,
    program: PathBuf,
    nodes: Vec<Node>,
    running: Vec<bool>,
    /// Of the processes that have ended.
    logs: Vec<String>,
}

impl Local {
    /// Does not wait for the nodes.
    pub fn start(program: &Path, equipment: Equipment, netns: bool) -> Result<Self> {
        let Equipment { shape, network, disks, tables } = equipment;
        if shape == Shape::Postgres && !postgres::is_installed() {
            return Err(Error::Unfit("cannot find initdb; install the PostgreSQL server".to_owned()));
        }
        let database = (shape == Shape::Postgres).then(Postgres::start_apart);
        let builder = |name| Cluster::builder().name(name).config(&tables.concat());
        let builders = match (shape, &database) {
            (_, Some(server)) => {
                vec![builder("drill").nodes(2).ha(&format!("mode = 'postgres'\nurl = '{}'", server.url()))]
            }
            (Shape::SharedFile, _) => {
                vec![builder("drill").nodes(2).data_dir("share").ha("mode = 'shared-file'")]
            }
            (Shape::Bridge, _) => vec![builder("near").raft(GROUP), builder("far").raft(GROUP)],
            _ => vec![builder("drill").raft(GROUP)],
        };
        let clusters = Vec::from_iter(builders.into_iter().map(|builder| builder.prepare()));
        let count = clusters.iter().map(|cluster| cluster.nodes().len()).sum();
        let network: Box<dyn Network> = match netns && network && database.is_none() {
            true => Box::new(Namespaces::make(count)?),
            false => Box::new(Proxies::default()),
        };
        let (program, running, logs) = (program.to_owned(), vec![false; count], vec![String::new(); count]);
        let mut site = Self {
            disks: Vec::new(),
            network,
            database,
            clusters,
            shape,
            program,
            nodes: Vec::new(),
            running,
            logs,
        };
        site.wire(equipment.network)?;
        for index in (0..count).filter(|_| disks) {
            site.disks.push(Disk::mount(site.data_dir(index))?);
        }
        (0..count).for_each(|index| site.spawn(index));
        Ok(site)
    }

    /// Rewrites the nodes' files, so that what a fault is to break runs through the network.
    fn wire(&mut self, breakable: bool) -> Result<()> {
        let members = Vec::from_iter(self.clusters.iter().flat_map(Cluster::nodes));
        let network = &mut self.network;
        let hosts = Vec::from_iter((0..members.len()).map(|index| network.host(index)));
        let at = |index: usize, address: SocketAddr| SocketAddr::new(hosts[index], address.port());
        let secret = fastrand::u128(..);
        let mut moves = Vec::new();
        for (index, member) in members.iter().enumerate() {
            let peer = at(index, member.peer);
            let dialed =
                if breakable && self.shape == Shape::Raft { network.route(index, peer) } else { peer };
            moves.push((format!("\"{}\"", member.peer), format!("\"{dialed}\"")));
        }
        if let Some(server) = self.database.as_ref().map(Postgres::address) {
            moves.push((format!("@{server}/"), format!("@{}/", network.route(members.len(), server))));
        }
        let far = members.iter().enumerate().skip(GROUP);
        let far = Vec::from_iter(
            far.map(|(index, member)| format!("grpc://{}", network.route(index, at(index, member.grpc)))),
        );

        for (index, member) in members.iter().enumerate() {
            let mut text = fs::read_to_string(&member.config).doing("read a node's configuration")?;
            text = moves.iter().fold(text, |text, (from, to)| text.replace(from, to));
            if !hosts[index].is_loopback() {
                text = format!(
                    "allow_anonymous = true\n{}",
                    text.replace("127.0.0.1:", &format!("{}:", hosts[index]))
                );
            }
            if matches!(self.shape, Shape::Raft | Shape::Bridge) {
                let bind = at(index, member.peer);
                text = text.replace("[ha]\n", &format!("[ha]\nbind = '{bind}'\nsecret = '{secret:032x}'\n"));
            }
            if !far.is_empty() && index < GROUP {
                text += &format!(
                    "[[bridge]]\nname = 'link'\nuri = 'failover:({})'\nduplex = true\n",
                    far.join(",")
                );
            }
            fs::write(&member.config, text).doing("write a node's configuration")?;
            let address = |address| at(index, address).to_string();
            self.nodes.push(Node {
                name: if index < GROUP { member.name.clone() } else { format!("far-{}", member.name) },
                http: address(member.http),
                openwire: Some(address(member.openwire)),
                grpc: Some(address(member.grpc)),
                amqp: Some(address(member.amqp)),
                login: None,
            });
        }
        Ok(())
    }

    pub fn member(&self, index: usize) -> &ferrymq_tests::Node {
        &self.clusters[index / GROUP].nodes()[index % GROUP]
    }

    pub fn data_dir(&self, index: usize) -> &Path {
        &self.member(index).data_dir
    }

    /// What all the node's processes have logged.
    pub fn log(&self, index: usize) -> String {
        self.logs[index].clone() + &self.member(index).log()
    }

    /// Fails if a node has ended unasked. It can then be started again.
    pub fn check(&mut self) -> Result<()> {
        for index in 0..self.nodes.len() {
            if self.running[index]
                && let Some(status) = self.member(index).exit_status()
            {
                return Err(self.ended(index, status));
            }
        }
        Ok(())
    }

    fn ended(&mut self, index: usize, status: impl ToString) -> Error {
        self.retire(index);
        let last_line = self.logs[index].lines().last().unwrap_or_default().to_owned();
        Error::Ended { node: self.nodes[index].name.clone(), status: status.to_string(), last_line }
    }

    pub fn signal(&mut self, signal: Signal, nodes: &[usize]) -> Result<()> {
        self.check()?;
        nodes.iter().for_each(|&index| self.member(index).signal(signal));
        Ok(())
    }

    /// Waits for a node that has been sent SIGKILL, or kills it.
    pub fn retire(&mut self, index: usize) {
        self.network.set_process(index, None);
        self.running[index] = false;
        let log = self.member(index).retire();
        self.logs[index] += &log;
    }

    fn stop(&mut self, index: usize) -> Result<()> {
        self.signal(Signal::TERM, &[index])?;
        let what = format!("node {} to end on SIGTERM", self.nodes[index].name);
        let status = wait_for(&what, || Ok(self.member(index).exit_status()))?;
        if !status.success() {
            return Err(self.ended(index, status));
        }
        self.retire(index);
        Ok(())
    }

    fn spawn(&mut self, index: usize) {
        let mut command = self.network.command(index, &self.program);
        // Ctrl-C is for this process, which then ends the nodes.
        command.process_group(0);
        self.member(index).spawn_with(command);
        self.running[index] = true;
        let pid = self.member(index).pid();
        self.network.set_process(index, Some(pid));
    }
}

impl Site for Local {
    fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    fn plan(&self) -> Plan {
        let mut brokers = self.nodes.chunks(GROUP).map(<[Node]>::to_vec);
        let producers_on = brokers.next().unwrap_or_default();
        let consumers_on = brokers.next().unwrap_or_else(|| producers_on.clone());
        Plan {
            producers_on,
            consumers_on,
            dead_letter_queues: vec!["ActiveMQ.DLQ".to_owned()],
            rejects: true,
        }
    }

    fn apply(&mut self, verb: Verb, nodes: &[usize]) -> Result<()> {
        match verb {
            Verb::Kill => {
                // None may react to the death of another.
                self.signal(Signal::STOP, nodes)?;
                nodes.iter().for_each(|&index| self.retire(index));
            }
            Verb::Stop => nodes.iter().try_for_each(|&index| self.stop(index))?,
            Verb::Start => nodes.iter().for_each(|&index| self.spawn(index)),
            Verb::Freeze => self.signal(Signal::STOP, nodes)?,
            Verb::Thaw => self.signal(Signal::CONT, nodes)?,
            Verb::Isolate => {
                let others = (0..self.nodes.len()).filter(|other| !nodes.contains(other));
                let links = others
                    .flat_map(|other| nodes.iter().flat_map(move |&node| [(node, other), (other, node)]));
                self.network.impair(&Vec::from_iter(links), Trouble::Cut)?;
            }
            Verb::Rejoin => drop(self.network.heal(false)?),
        }
        Ok(())
    }

    fn local(&mut self) -> Option<&mut Local> {
        Some(self)
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        // A process that waits for a sync cannot end, and a disk in use cannot be unmounted.
        self.disks.iter().for_each(Disk::fail_syncs);
        (0..self.nodes.len()).for_each(|index| self.retire(index));
        drop(mem::take(&mut self.disks));
    }
}
