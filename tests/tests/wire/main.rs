//! Third-party STOMP, AMQP and MQTT clients and a browser, on real nodes.

mod amqp;
mod amqp10;
mod blame;
mod console;
mod kit;
mod mapping;
mod mqtt;
mod permissions;
mod spring;
mod stomp;
mod tls;

use ferrymq_tests::{Builder, Cluster};

const GUEST: &str = "[[user]]\nname = 'guest'\npassword = 'guest'";

/// Three such nodes, whose master a busy machine does not depose.
fn raft() -> Cluster {
    broker().raft(3).ha("election_timeout = '5s'").start()
}

/// A broker that checks logins, and takes one web page.
fn broker() -> Builder {
    Cluster::builder().top_level("websocket_origins = ['https://app.example']").config(GUEST)
}
