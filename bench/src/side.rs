//! The sides of a comparison: a broker that the tool can start, and a protocol to drive it by.

use crate::client::Protocol;
use crate::workload::Method;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broker {
    Standalone,
    Raft,
    Classic,
    Artemis,
    RabbitMq,
    /// Running already, at `--url`.
    Given,
}

#[derive(Clone, Copy)]
pub struct Side {
    pub name: &'static str,
    pub summary: &'static str,
    pub broker: Broker,
    pub protocol: Protocol,
}

const fn side(name: &'static str, broker: Broker, protocol: Protocol, summary: &'static str) -> Side {
    Side { name, summary, broker, protocol }
}

pub const SIDES: [Side; 9] = [
    side("standalone-openwire", Broker::Standalone, Protocol::OpenWire, "FerryMQ, one node, OpenWire"),
    side("standalone-amqp", Broker::Standalone, Protocol::Amqp, "FerryMQ, one node, AMQP 0-9-1"),
    side("standalone-grpc", Broker::Standalone, Protocol::Grpc, "FerryMQ, one node, gRPC"),
    side("raft-openwire", Broker::Raft, Protocol::OpenWire, "FerryMQ, three nodes, OpenWire"),
    side("raft-amqp", Broker::Raft, Protocol::Amqp, "FerryMQ, three nodes, AMQP 0-9-1"),
    side("raft-grpc", Broker::Raft, Protocol::Grpc, "FerryMQ, three nodes, gRPC"),
    side("classic", Broker::Classic, Protocol::OpenWire, "ActiveMQ Classic 6.2.7, one node, OpenWire"),
    side("artemis", Broker::Artemis, Protocol::OpenWire, "ActiveMQ Artemis 2.44.0, one node, OpenWire"),
    side("rabbitmq", Broker::RabbitMq, Protocol::Amqp, "RabbitMQ 4.2.5, three nodes, quorum queues"),
];

pub const FERRYMQ: &str = "ferrymq";
pub const ALL: &str = "all";

pub fn names() -> impl Iterator<Item = &'static str> {
    SIDES.map(|side| side.name).into_iter().chain([FERRYMQ, ALL])
}

pub fn select(names: &[String]) -> Vec<Side> {
    let is_named = |name: &str| names.iter().any(|named| named == name);
    let is_chosen =
        |side: &Side| is_named(ALL) || is_named(side.name) || is_named(FERRYMQ) && side.is_ferrymq();
    SIDES.into_iter().filter(is_chosen).collect()
}

impl Side {
    pub fn given(protocol: Protocol) -> Self {
        side("given", Broker::Given, protocol, "The broker at --url")
    }

    pub fn is_ferrymq(&self) -> bool {
        matches!(self.broker, Broker::Standalone | Broker::Raft)
    }

    /// Why it cannot run such a workload.
    pub fn obstacle(&self, method: Method, has_consumer_url: bool) -> Option<&'static str> {
        match (method, self.broker) {
            (Method::Java, _) if self.protocol != Protocol::OpenWire => {
                Some("the Java client speaks OpenWire")
            }
            (Method::Java | Method::Idle, Broker::Given) => Some("it needs a broker that this tool starts"),
            (Method::Failover, Broker::Standalone | Broker::Classic | Broker::Artemis) => {
                Some("it has one node")
            }
            (Method::Bridge, Broker::Artemis | Broker::RabbitMq) => {
                Some("this tool sets up no bridge for it")
            }
            (Method::Bridge, Broker::Given) if !has_consumer_url => Some("it needs --consumer-url"),
            _ => None,
        }
    }
}
