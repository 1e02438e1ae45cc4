//! The console in headless Chromium: runs the cases in `tests/python/console` on real nodes.

use std::time::Duration;

use ferrymq_core::Destination;
use ferrymq_openwire::client::{Client, Login};
use ferrymq_openwire::codec::TransactionOperation::{Begin, Prepare};
use ferrymq_openwire::codec::{Message, TransactionId, TransactionInfo, XaTransactionId};
use ferrymq_tests::{Cluster, Node, Process, WATCHER, java, python};
use tokio::net::TcpStream;

const RUN_LIMIT: Duration = Duration::from_secs(600);

const USERS: &str = "[[user]]\nname = 'ann'\npassword = 'ann-secret'\nrole = 'admin'\n\
                     [[user]]\nname = 'vic'\npassword = 'vic-secret'\nrole = 'viewer'\n";

/// The console is that of the first of `nodes`.
fn pytest(nodes: &[&Node], selection: &[&str]) {
    let mut command = python();
    command.current_dir(java::tests_dir().join("python/console"));
    command.args(["-m", "pytest", "--quiet", "--tb=short", "--timeout=240"]).args(selection);
    command.env("CONSOLE_URL", nodes[0].http_url());
    command.env("CONSOLE_STOMP_PORT", nodes[0].stomp.port().to_string());
    command.env("CONSOLE_AMQP_PORT", nodes[0].amqp.port().to_string());
    command.env("CONSOLE_PIDS", Vec::from_iter(nodes.iter().map(|node| node.pid().to_string())).join(" "));
    let mut cases = Process::spawn(&mut command);
    assert!(cases.wait(RUN_LIMIT).success(), "{}", cases.stdout());
}

/// Leaves a prepared transaction with one send for each queue, which no Python client can do.
#[tokio::main(flavor = "current_thread")]
async fn prepare(node: &Node, queues: &[&'static str]) {
    let login = Login { user: Some("ann".into()), password: Some("ann-secret".into()), ..Login::default() };
    let client = Client::connect(TcpStream::connect(node.openwire).await.unwrap(), login).await.unwrap();
    for &queue in queues {
        let id = XaTransactionId { format: 1, global: queue.into(), branch: "b".into() };
        let transaction = Some(TransactionId::from(id));
        let step =
            |operation| TransactionInfo { transaction: transaction.clone(), operation, ..Default::default() };
        let destination = Some(Destination::queue(queue));
        let (id, transaction) = (Some(Default::default()), transaction.clone());
        let message =
            Box::new(Message { destination, id, transaction, persistent: true, ..Default::default() });
        for command in [step(Begin).into(), message.into(), step(Prepare).into()] {
            client.request(command).await.unwrap();
        }
    }
}

#[test]
#[ignore = "needs Python and Chromium; run tests/run"]
fn every_page_and_action_works_through_a_standby() {
    let hub = Cluster::builder().name("hub").start();
    let bridge = format!("[[bridge]]\nname = 'to-hub'\nuri = '{}'\n", hub.grpc_failover_url());
    let broker = Cluster::builder().name("orders").raft(3).ha("election_timeout = '10s'");
    let broker = broker.config(&format!("{WATCHER}\n{USERS}{bridge}")).start();
    prepare(broker.master(), &["xa.yes", "xa.no"]);
    pytest(&broker.standbys(), &[]);
}

#[test]
#[ignore = "needs Python and Chromium; run tests/run"]
fn an_empty_broker_and_an_outage_are_shown_plainly() {
    pytest(&Vec::from_iter(Cluster::raft(3).nodes()), &["outage.py"]);
}
