//! What supervisors learn of a node: systemd's notifications, and `ferrymq ready`.

use std::os::unix::net::UnixDatagram;

use ferrymq_tests::{Cluster, PATIENCE, Process, Signal, ferrymq};

use crate::{assert_mentions, succeeds};

#[test]
fn a_node_is_ready_for_systemd_before_its_peers_exist_and_reports_reloads_and_its_stop() {
    let cluster = Cluster::builder().raft(3).prepare();
    let (node, path) = (&cluster.nodes()[0], cluster.dir().join("notify"));
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let next = || {
        let mut message = [0; 256];
        let length = socket.recv(&mut message).expect("a notification");
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    let mut command = ferrymq();
    command.env("NOTIFY_SOCKET", &path);
    node.spawn_with(command);
    assert_eq!([next(), next()], ["READY=1\n", "STATUS=waiting for a master\n"]);

    node.signal(Signal::HUP);
    assert_mentions(&next(), &["RELOADING=1\nMONOTONIC_USEC="]);
    assert_eq!(next(), "READY=1\n");
    assert_mentions(&node.log(), &["reloaded users"]);

    cluster.nodes()[1..].iter().for_each(|peer| peer.spawn());
    let role = next();
    assert!(role == "STATUS=master\n" || role.starts_with("STATUS=standby of \""), "{role}");

    node.signal(Signal::TERM);
    while !next().starts_with("STOPPING=1\n") {}
    assert!(node.wait().success());
}

#[test]
fn ready_says_why_not_and_waits_when_asked_to() {
    let cluster = Cluster::builder().raft(3).prepare();
    let node = &cluster.nodes()[0];
    let (code, process) = node.command(&["ready", "--wait", "200ms"]);
    assert_eq!(code, Some(3));
    assert_mentions(&process.stderr(), &["no answer from"]);

    let mut waiting = Process::spawn(
        ferrymq().args(["ready", "--voter", "--wait", "10m"]).env("FERRYMQ_URL", node.http_url()),
    );
    node.start();
    let (code, process) = node.command(&["ready"]);
    assert_eq!((code, process.stderr().as_str()), (Some(3), "ferrymq: no master is known\n"));
    assert_eq!(waiting.exit_status(), None);

    cluster.nodes()[1..].iter().for_each(|peer| peer.spawn());
    assert!(waiting.wait(PATIENCE).success());
    assert_eq!(succeeds(node, &["ready", "--wait", "1m"]), "ready\n");
}
