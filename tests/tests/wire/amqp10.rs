//! AMQP 1.0 through what needs a broker of its own: limits with Qpid Proton, and Qpid JMS through a failover.

use std::io::Write;
use std::process::Command;

use ferrymq_tests::{Certs, Cluster, PATIENCE, Process, java, python, wait_until};

use crate::broker;
use crate::kit::pytest;

const LIMITS: &str = "
[limits]
message_bytes = '1MiB'
[[policy]]
queue = 'small'
max_messages = 1
[[policy]]
queue = 'stuck'
max_messages = 1
[[policy]]
queue = 'refusing'
max_messages = 1
when_full = 'refuse'
";

const TWO_DELIVERIES: &str = "
[[user]]
name = 'guest'
password = 'guest'
[[policy]]
queue = 'glanced'
max_deliveries = 2
";

#[test]
#[ignore = "needs Python; run tests/run"]
fn limits_hold_or_refuse_and_a_broker_without_users_takes_anybody() {
    pytest(Cluster::builder().config(LIMITS).start().master(), &["steps_amqp10.py"]);
}

#[test]
#[ignore = "needs Python; run tests/run"]
fn a_client_whose_certificate_names_no_user_logs_in_by_its_password() {
    let certs = Certs::make();
    certs.run("client app");
    let cluster = certs.secure(broker(), "test", "allow_plain = ['http']");
    cluster.start_all();
    let mut command = python();
    command.arg(java::tests_dir().join("python/wire/amqp10_certified.py")).current_dir(certs.dir());
    let mut client = Process::spawn(command.arg(cluster.master().amqp.port().to_string()));
    assert!(client.wait(PATIENCE).success(), "{}", client.stderr());
    assert_eq!(client.stdout().trim(), "PLAIN");
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn qpid_jms_works_and_loses_nothing_when_the_master_is_killed() {
    let cluster = Cluster::builder()
        .config(TWO_DELIVERIES)
        .raft(3)
        .ha("election_timeout = '5s'\nhold_timeout = '30s'")
        .start();
    let master = cluster.master();
    let nodes = [master].into_iter().chain(cluster.standbys()).map(|node| format!("amqp://{}", node.amqp));
    let mut command = Command::new("java");
    command.args(["-Xmx256m", "-XX:TieredStopAtLevel=1", "-cp", &java::classpath("qpid")]);
    let mut client = Process::spawn(command.arg(java::tests_dir().join("java/qpid/Qpid.java")).args(nodes));
    for stage in ["cases passed", "half"] {
        wait_until(stage, || client.stdout().contains(stage) || client.exit_status().is_some());
    }
    assert!(client.exit_status().is_none(), "{}", client.stderr());
    assert_eq!(master.get("/api/v1/connections").1[0]["protocol"], "amqp10");
    master.kill();
    writeln!(client.stdin()).unwrap();
    assert!(client.wait(2 * PATIENCE).success(), "{}", client.stderr());
    assert_eq!(client.stdout().lines().last(), Some("all arrived once and in order"));
}
