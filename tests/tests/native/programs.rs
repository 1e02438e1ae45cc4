//! The client's examples, and a Python client generated from `client.proto`.

use std::env;
use std::process::Command;

use ferrymq_tests::{Cluster, Process, java, python, wait_until};

use crate::rig::*;

fn example(name: &str, broker: &Cluster) -> Command {
    let test = env::current_exe().unwrap();
    let mut command = Command::new(test.ancestors().nth(2).unwrap().join("examples").join(name));
    command.arg(broker.grpc_failover_url());
    command
}

#[test]
#[ignore = "needs the examples built; run tests/run"]
fn the_examples_run() {
    story(async {
        let broker = group();
        let (status, hello) = Process::run(&mut example("hello", &broker));
        assert!(status == Some(0) && hello.stdout().contains("Hello, ferry"));

        let invoices = Process::spawn(&mut example("invoices", &broker));
        send(&connect(&broker).await, "orders", 0..30).await;
        wait_until("the first invoice", || !invoices.stdout().is_empty());
        broker.master().kill();
        await_counts(&broker, "orders", [0, 0]);
        assert_eq!(counts(&broker, "invoices"), [30, 0]);
    });
}

#[test]
#[ignore = "needs Python; run tests/run"]
fn a_generated_python_client_works_at_a_standby() {
    let broker = group();
    let mut pytest = python();
    pytest.args(["-m", "pytest", "--quiet"]).arg(java::tests_dir().join("python/native"));
    let (status, _output) = Process::run(pytest.env("FERRYMQ_GRPC", broker.standbys()[0].grpc.to_string()));
    assert_eq!(status, Some(0));
}
