//! Starts FerryMQ with its default settings.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use ferrymq_tests::{Cluster, Node};

use super::{Running, Site, first_login};
use crate::client::{Endpoint, Protocol};
use crate::error::Result;
use crate::side::{Broker, Side};

pub async fn start(side: Side, bridged: bool, program: &Path) -> Result<Site> {
    let prepare = |name, tables: &str| {
        let builder = Cluster::builder().name(name).config(tables);
        if side.broker == Broker::Raft { builder.raft(3) } else { builder }.prepare()
    };
    let mut brokers = vec![prepare("far", "")];
    if bridged {
        let bridge = format!("[[bridge]]\nname = 'bench'\nuri = '{}'", brokers[0].grpc_failover_url());
        brokers.insert(0, prepare("near", &bridge));
    }

    let mut start_time = None;
    for broker in brokers.iter().rev() {
        let began = Instant::now();
        broker.nodes().iter().for_each(|node| node.spawn_with(Command::new(program)));
        let ended = || broker.nodes().iter().find(|node| node.has_ended()).map(Node::log);
        start_time = Some(first_login(&endpoint(side.protocol, broker.nodes()), ended).await? - began);
        broker.await_ready();
    }

    let nodes = Vec::from_iter(brokers.iter().map(|it| [vec![it.master()], it.standbys()].concat()));
    Ok(Site {
        producers: endpoint(side.protocol, nodes[0].iter().copied()),
        consumers: endpoint(side.protocol, nodes[nodes.len() - 1].iter().copied()),
        pids: nodes.concat().into_iter().map(Node::pid).collect(),
        start_time,
        running: Running::FerryMq(brokers),
    })
}

fn endpoint<'a>(protocol: Protocol, nodes: impl IntoIterator<Item = &'a Node>) -> Endpoint {
    let address = |node: &Node| match protocol {
        Protocol::OpenWire => node.openwire,
        Protocol::Amqp => node.amqp,
        Protocol::Grpc => node.grpc,
    };
    Endpoint::new(protocol, nodes.into_iter().map(address))
}
