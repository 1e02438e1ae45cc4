//! Java and Python clients over TLS, logged in by their certificates, on three nodes.

use std::io::Write;
use std::process::Command;

use ferrymq_tests::{Certs, Cluster, Node, PATIENCE, Process, java, python, wait_until};

fn broker(certs: &Certs) -> Cluster {
    certs.run("client app");
    let builder =
        Cluster::builder().raft(3).ha("election_timeout = '5s'\nkeep_alive = '30s'\nhold_timeout = '30s'");
    let cluster = certs.secure(
        builder.config("[[user]]\nname = 'app'\ncertificate = true"),
        "test",
        "allow_plain = ['http']",
    );
    cluster.start_all();
    cluster
}

#[test]
#[ignore = "needs Java; run tests/run"]
fn a_java_client_fails_over_between_ssl_urls() {
    let certs = Certs::make();
    let cluster = broker(&certs);
    // As docs/tls.md has it.
    for line in [
        "keytool -importcert -noprompt -alias ferrymq -file ca.pem -keystore trust.p12 -storepass changeit",
        "openssl pkcs12 -export -in client-app.pem -inkey client-app.key -out app.p12 -passout pass:changeit",
    ] {
        let (program, arguments) = line.split_once(' ').unwrap();
        let (code, _output) =
            Process::run(Command::new(program).args(arguments.split(' ')).current_dir(certs.dir()));
        assert_eq!(code, Some(0), "{line}");
    }
    let (master, url) = (cluster.master(), |node: &Node| format!("ssl://{}", node.openwire));
    let nodes = Vec::from_iter([master].into_iter().chain(cluster.standbys()).map(url));
    let mut command = Command::new("java");
    command.args(["-Xmx256m", "-XX:TieredStopAtLevel=1", "-cp", &java::classpath("6.2.7")]);
    for (store, file) in [("trust", "trust.p12"), ("key", "app.p12")] {
        command.arg(format!("-Djavax.net.ssl.{store}Store={}", certs.file(file).display()));
        command.arg(format!("-Djavax.net.ssl.{store}StorePassword=changeit"));
    }
    command.arg(java::tests_dir().join("java/tls/Secure.java"));
    command.arg(format!("{}?socket.enabledProtocols=TLSv1.2", nodes[1]));
    let mut client = Process::spawn(command.arg(format!("failover:({})?randomize=false", nodes.join(","))));
    wait_until("the first half", || client.stdout().contains("half") || client.exit_status().is_some());
    master.kill();
    writeln!(client.stdin()).unwrap();
    assert_eq!(client.wait(PATIENCE).code(), Some(0));
    assert_eq!(client.stdout().lines().last(), Some("received 100 in order"));
}

#[test]
#[ignore = "needs Python; run tests/run"]
fn python_clients_of_every_protocol_log_in_by_certificate_at_a_standby() {
    let certs = Certs::make();
    let cluster = broker(&certs);
    let Node { amqp, stomp, mqtt, grpc, http, .. } = cluster.standbys()[0];
    let mut pytest = python();
    pytest
        .args(["-m", "pytest", "--quiet", "--tb=short", "--timeout=50"])
        .arg(java::tests_dir().join("python/tls"));
    for (name, address) in [("AMQP", amqp), ("STOMP", stomp), ("MQTT", mqtt), ("GRPC", grpc), ("HTTP", http)]
    {
        pytest.env(format!("TLS_{name}_PORT"), address.port().to_string());
    }
    let (code, _output) = Process::run(pytest.current_dir(certs.dir()));
    assert_eq!(code, Some(0));
}
