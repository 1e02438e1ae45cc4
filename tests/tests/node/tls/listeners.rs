//! The client ports and HTTP, at the master and through a standby.

use std::io::{Read, Write};
use std::net::TcpStream;

use ferrymq_tests::{Certs, Cluster, Node, PATIENCE, Process, ferrymq, wait_until};

use super::{PATIENT, PLAIN_HTTP, assert_fails, assert_sends, urls};
use crate::assert_mentions;

fn over_https(node: &Node, arguments: &[&str], flags: &[String]) -> (Option<i32>, Process) {
    Process::run(ferrymq().args(arguments).args(["--url", &format!("https://{}", node.http)]).args(flags))
}

#[test]
fn a_certificate_is_a_login_at_any_node() {
    let (certs, foreign) = (Certs::make(), Certs::make());
    certs.run("client app stranger");
    foreign.run("client app");
    let users = "[[user]]\nname = 'app'\ncertificate = true\n[[user]]\nname = 'typed'\npassword = 'p'";
    let cluster = certs.secure(Cluster::builder().raft(3).ha(PATIENT).config(users), "test", PLAIN_HTTP);
    cluster.start_all();
    let with = |user, more: &[&str]| {
        Vec::from_iter(certs.flags(user).into_iter().chain(more.iter().map(|it| it.to_string())))
    };
    let forged = [&foreign.flags(Some("app"))[..2], &certs.flags(None)].concat();
    for node in [cluster.master(), cluster.standbys()[0]] {
        for url in urls(node) {
            assert_sends(&url, &with(Some("app"), &[]));
            assert_sends(&url, &with(None, &["--user=typed", "--password=p"]));
            assert_fails(&url, &with(Some("stranger"), &[]), "is wrong");
            assert_fails(&url, &with(None, &["--user=app"]), "is wrong");
            assert_fails(&url, &forged, "");
            assert_fails(&url, &foreign.flags(None), "not from a trusted CA");
        }
        node.await_log("its TLS handshake failed: the certificate is not from a trusted CA");
    }
    assert_eq!(cluster.queue("orders")["ready"], 8);

    // Far more than the sockets hold, so that its end waits in the relay's TLS.
    let url = format!("--brokerUrl={}", urls(cluster.standbys()[0])[0]);
    for command in [&["producer", "--messageSize=12000000"][..], &["consumer"]] {
        let common = with(Some("app"), &[&url, "--destination=large", "--messageCount=1"]);
        assert_eq!(Process::run(ferrymq().args(command).args(common)).0, Some(0));
    }
}

#[test]
fn https_reaches_the_master_through_a_standby_and_knows_the_caller() {
    let certs = Certs::make();
    certs.run("client ann");
    let users = "[[user]]\nname = 'ann'\ncertificate = true\nrole = 'admin'";
    let builder = Cluster::builder().raft(3).ha(PATIENT).config(users);
    let cluster = certs.secure(builder, "test", "require_certificate = ['openwire', 'grpc']");
    cluster.nodes().iter().for_each(Node::spawn);
    for node in cluster.nodes() {
        let members = |flags: &[String]| over_https(node, &["cluster", "members"], flags);
        wait_until("an answer over HTTPS", || members(&certs.flags(Some("ann"))).0 == Some(0));
        assert_eq!(members(&certs.flags(None)).0, Some(1));
    }
    let node = &cluster.nodes()[0];
    assert_mentions(&node.command(&["status"]).1.stderr(), &["write https://"]);
    let (code, process) = over_https(node, &["status"], &Certs::make().flags(None));
    assert_eq!(code, Some(1));
    assert_mentions(&process.stderr(), &["not from a trusted CA"]);
    for url in urls(node) {
        assert_fails(&url, &certs.flags(None), "");
    }
    for key in ["openwire", "grpc"] {
        node.await_log(&format!(
            "listen.{key}: its TLS handshake failed: the other side showed no certificate"
        ));
    }
}

#[test]
fn a_client_that_mistakes_the_port_is_named_in_the_log() {
    let certs = Certs::make();
    let hasty = Cluster::builder().config("[limits]\nlogin_timeout = '3s'");
    let (secured, plain) = (certs.secure(hasty, "test", PLAIN_HTTP), Cluster::standalone());
    secured.start_all();
    let (secured, plain) = (secured.master(), plain.master());

    let mut stalled = TcpStream::connect(secured.amqp).unwrap();
    stalled.write_all(&[0x16, 3, 1, 2, 0, 1]).unwrap();
    drop(TcpStream::connect(secured.http).unwrap());
    for (key, port) in [
        ("openwire", secured.openwire),
        ("amqp", secured.amqp),
        ("grpc", secured.grpc),
        ("stomp", secured.stomp),
    ] {
        assert_fails(&format!("tcp://{port}"), &[], "");
        secured.await_log(&format!("listen.{key}: it began without TLS"));
    }
    for (key, port) in [
        ("openwire", plain.openwire),
        ("amqp", plain.amqp),
        ("grpc", plain.grpc),
        ("stomp", plain.stomp),
        ("http", plain.http),
    ] {
        assert_fails(&format!("ssl://{port}"), &certs.flags(None), "TLS");
        plain.await_log(&format!("it began a TLS handshake, but listen.{key} has no TLS"));
    }
    stalled.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(stalled.read(&mut [0]).unwrap(), 0);
    secured.await_log("listen.amqp: it made no TLS handshake within 3s");
    assert!(!secured.log().contains("listen.http"), "a port check is no news");
}

#[test]
fn a_handshake_on_a_plain_port_is_not_waited_for() {
    let cluster = Cluster::builder().config("[limits]\nlogin_timeout = '1h'").start();
    let node = cluster.master();
    for port in [node.openwire, node.amqp, node.grpc, node.stomp, node.mqtt] {
        let mut caller = TcpStream::connect(port).unwrap();
        caller.write_all(&[0x16, 3, 1]).unwrap();
        caller.set_read_timeout(Some(PATIENCE)).unwrap();
        caller.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn a_bridge_shows_its_certificate_and_checks_the_hubs() {
    let (certs, foreign) = (Certs::make(), Certs::make());
    certs.run("node --broker hub a=127.0.0.1");
    let builder = Cluster::builder().config("[[user]]\nname = 'test'\ncertificate = true");
    let hub = certs.secure(builder, "hub", &format!("{PLAIN_HTTP}\nrequire_certificate = ['grpc']"));
    hub.start_all();

    let uri = &urls(hub.master())[1];
    let bridge = format!("[[bridge]]\nname = 'up'\nuri = '{uri}'\nstatic_include = ['queue://orders']");
    let spoke = foreign.secure(Cluster::builder().config(&bridge), "test", "allow_plain = true");
    spoke.start_all();
    let node = spoke.master();
    assert_sends(&node.url(), &[]);
    node.await_log("not from a trusted CA");

    foreign.mount("test-a", &certs.read("ca.pem"), node);
    hub.master().await_log("listen.grpc: its TLS handshake failed: the certificate is not from a trusted CA");
    assert_eq!(spoke.queue("orders")["ready"], 1);

    certs.mount("test-a", &certs.read("ca.pem"), node);
    wait_until("the message to cross", || hub.queue("orders")["ready"] == 1);
}
