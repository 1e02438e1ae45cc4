//! Runs the cases in `tests/python/wire`, and turns their verdict into the test's.

use std::process::Command;
use std::time::Duration;

use ferrymq_tests::{Node, Process, java, python};

use crate::{broker, raft};

const RUN_LIMIT: Duration = Duration::from_secs(300);

/// Runs the files whose names hold `protocol`.
fn passes(protocol: &str, node: &Node) {
    pytest(node, &["-o", &format!("python_files=test_{protocol}*.py")]);
}

/// A Python whose drivers connect to this node.
pub fn python_for(node: &Node) -> Command {
    let mut command = python();
    command.current_dir(java::tests_dir().join("python/wire"));
    command.env("WIRE_HOST", "127.0.0.1").env("WIRE_PATIENCE", "30");
    command.env("WIRE_MQTT_PORT", node.mqtt.port().to_string());
    command.env("WIRE_STOMP_PORT", node.stomp.port().to_string());
    command.env("WIRE_AMQP_PORT", node.amqp.port().to_string());
    command
}

pub fn pytest(node: &Node, selection: &[&str]) {
    let mut command = python_for(node);
    command.args(["-m", "pytest", "--quiet", "--tb=short", "--show-capture=no", "--timeout=120"]);
    command.args(selection);
    let mut kit = Process::spawn(&mut command);
    assert!(kit.wait(RUN_LIMIT).success(), "{}", kit.stdout());
    assert!(!node.log().contains("guest-wrong"), "a password has reached the log");
}

#[test]
#[ignore = "needs Python; run tests/run"]
fn stomp_standalone() {
    passes("stomp", broker().start().master());
}

#[test]
#[ignore = "needs Python; run tests/run"]
fn stomp_through_a_raft_standby() {
    passes("stomp", raft().standbys()[0]);
}

#[test]
#[ignore = "needs Python; run tests/run"]
fn mqtt_standalone() {
    passes("mqtt", broker().start().master());
}

#[test]
#[ignore = "needs Python; run tests/run"]
fn mqtt_through_a_raft_standby() {
    passes("mqtt", raft().standbys()[0]);
}

#[test]
#[ignore = "needs Python; run tests/run"]
fn amqp091_standalone() {
    passes("amqp091", broker().start().master());
}

#[test]
#[ignore = "needs Python; run tests/run"]
fn amqp091_through_a_raft_standby() {
    passes("amqp091", raft().standbys()[0]);
}

#[test]
#[ignore = "needs Python; run tests/run"]
fn amqp10_standalone() {
    passes("amqp10", broker().start().master());
}

#[test]
#[ignore = "needs Python; run tests/run"]
fn amqp10_through_a_raft_standby() {
    passes("amqp10", raft().standbys()[0]);
}
