//! Who may use the peer port.

use std::fs;

use ferrymq_client::tls::{Authorities, Identity, Tls};
use ferrymq_client::url::{Address, Scheme};
use ferrymq_tests::{Certs, Cluster, Node};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{PLAIN_HTTP, assert_sends, urls};
use crate::client::{assert_holds, send};

const SECRET: &str = "secret = 'the s3cret of this broker'";

/// Whether the node answers a call from the holder of these files as it would a peer's.
fn passes_as_peer(certs: &Certs, name: &str, node: &Node) -> bool {
    let [cert, key] = ["pem", "key"].map(|extension| certs.file(&format!("{name}.{extension}")));
    let ca = Authorities::read(certs.file("ca.pem")).unwrap();
    let tls = Tls::new(&ca, Some(&Identity::read(cert, key).unwrap()));
    let address = Address { host: node.peer.ip().to_string(), port: node.peer.port() };
    let call = async {
        let mut stream = tls.secure(TcpStream::connect(node.peer).await?, &address, Scheme::Tcp).await?;
        stream.write_all(b"FERRYMQGPRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await?;
        stream.read_u8().await
    };
    tokio::runtime::Runtime::new().unwrap().block_on(call).is_ok()
}

#[test]
fn only_a_node_of_this_broker_passes_as_a_peer() {
    let certs = Certs::make();
    certs.run("client test").run("node --broker billing a=127.0.0.1");
    let cluster = certs.secure(Cluster::builder().raft(3).ha(SECRET), "test", PLAIN_HTTP);
    cluster.start_all();
    assert_sends(&format!("failover:({})", urls(cluster.standbys()[0])[0]), &certs.flags(None));
    // This one has the certificate, but not the secret.
    assert!(!passes_as_peer(&certs, "test-b", &cluster.nodes()[0]));
    cluster.nodes()[0].await_log("it has no secret");
    drop(cluster);

    let cluster = certs.secure(Cluster::builder().raft(1), "test", PLAIN_HTTP);
    cluster.start_all();
    let node = cluster.master();
    assert!(passes_as_peer(&certs, "test-b", node));
    assert!(!passes_as_peer(&certs, "client-test", node));
    node.await_log("needs one of the names [\"test.peers.ferrymq.internal\"] and has []");
    assert!(!passes_as_peer(&certs, "billing-a", node));
    node.await_log("billing.peers.ferrymq.internal");
}

#[test]
fn a_node_that_differs_in_its_secret_or_its_tls_is_kept_out_and_both_say_why() {
    let certs = Certs::make();
    let cluster = Cluster::builder().raft(3).ha(&format!("{SECRET}\nelection_timeout = '2s'")).start();
    let [outsider, insider] = cluster.standbys()[..] else { unreachable!() };
    let original = fs::read_to_string(&outsider.config).unwrap();
    let [cert, key, ca] = ["test-a.pem", "test-a.key", "ca.pem"].map(|name| certs.file(name));
    for (text, inside, outside) in [
        (original.replace("this broker", "another one"), "the secrets differ", "the secrets differ"),
        (original.replace(SECRET, ""), "it has no secret", "it has a secret and this node none"),
        (
            format!("{original}[tls.peers]\ncert = {cert:?}\nkey = {key:?}\nca = {ca:?}"),
            "it speaks TLS",
            "does not speak TLS",
        ),
    ] {
        outsider.kill();
        fs::write(&outsider.config, text).unwrap();
        outsider.start();
        insider.await_log(inside);
        outsider.await_log(outside);
        assert!(outsider.status()["master"].is_null());
    }
    outsider.kill();
    fs::write(&outsider.config, original).unwrap();
    outsider.start();
    cluster.await_ready();
    send(outsider, "orders", 0..10);
    assert_holds(&cluster, "orders", 0..10);
    assert!(cluster.nodes().iter().all(|node| !node.log().contains("s3cret")));
}
