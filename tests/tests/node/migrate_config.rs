//! `ferrymq migrate config`, on the files in `tests/classic` and on small ones.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ferrymq_openwire::client::{Client, Login};
use ferrymq_tests::{Certs, Cluster, Process, ferrymq, java};
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::assert_mentions;

const OPEN: &str =
    "<transportConnectors><transportConnector uri='tcp://0.0.0.0:61616'/></transportConnectors>";
const USERS: &str = "<simpleAuthenticationPlugin><users>\
    <authenticationUser username='ann' password='${secret}' groups='a, b'/></users></simpleAuthenticationPlugin>";

fn samples() -> PathBuf {
    java::tests_dir().join("classic")
}

fn run(file: &Path, flags: &[&str]) -> (Option<i32>, Process) {
    Process::run(ferrymq().args(["migrate", "config"]).arg(file).args(flags))
}

/// The result, which has passed `ferrymq check` and repeats the findings.
#[track_caller]
fn converted(file: &Path, flags: &[&str]) -> String {
    let dir = TempDir::new().unwrap();
    let out = dir.path().join("ferrymq.toml");
    let (code, process) = run(file, &[flags, &["--out", out.to_str().unwrap()]].concat());
    assert_eq!(code, Some(0));
    let (code, _check) = Process::run(ferrymq().args(["check", "--config"]).arg(&out));
    assert_eq!((code, out.metadata().unwrap().permissions().mode() & 0o077), (Some(0), 0));
    let toml = fs::read_to_string(&out).unwrap();
    assert_mentions(
        &process.stderr(),
        &Vec::from_iter(toml.lines().filter_map(|it| it.strip_prefix("#   "))),
    );
    toml
}

#[track_caller]
fn broker_of(inside: &str, flags: &[&str]) -> String {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("activemq.xml");
    fs::write(&file, format!("<beans><broker>\n{inside}</broker></beans>")).unwrap();
    converted(&file, flags)
}

fn connectors(uris: &[&str]) -> String {
    let each = String::from_iter(uris.iter().map(|uri| format!("<transportConnector uri='{uri}'/>")));
    format!("<transportConnectors>{each}</transportConnectors>")
}

fn without_salts(toml: &str) -> Vec<&str> {
    let is_salted = |line: &str| line.starts_with("password_hash") && !line.contains("bG9ja2Vk");
    toml.lines().map(|line| if is_salted(line) { "password_hash = \"...\"" } else { line }).collect()
}

#[test]
fn every_setting_is_carried_over_or_listed_however_the_files_were_saved() {
    let windows = TempDir::new().unwrap();
    for file in fs::read_dir(samples()).unwrap().map(Result::unwrap) {
        let text = fs::read_to_string(file.path()).unwrap().replace('\n', "\r\n");
        fs::write(windows.path().join(file.file_name()), format!("\u{feff}{text}")).unwrap();
    }
    let expected = fs::read_to_string(samples().join("expected.toml")).unwrap();
    for folder in [&samples(), windows.path()] {
        assert_eq!(without_salts(&converted(&folder.join("activemq.xml"), &[])), without_salts(&expected));
    }
}

#[test]
fn users_log_in_with_the_passwords_that_they_had() {
    let toml = converted(&samples().join("activemq.xml"), &[]);
    let users = &toml[toml.find("\n[[user]]").unwrap()..toml.find("\n[[bridge]]").unwrap()];
    let cluster = Cluster::builder().config(users).start();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let accepts = |user: &str, password: &str| {
        let login = Login { user: Some(user.into()), password: Some(password.into()), ..Login::default() };
        let stream = runtime.block_on(TcpStream::connect(cluster.nodes()[0].openwire)).unwrap();
        runtime.block_on(Client::connect(stream, login)).is_ok()
    };
    assert!(accepts("ann", "correct horse") && accepts("shop-app", r"p=${not}a\placeholder"));
    assert!(!accepts("legacy", "ENC(bm90IHJlYWw=)"));
}

#[test]
fn security_that_cannot_be_carried_over_leaves_the_broker_closed() {
    for guard in [
        "<plugins><jaasAuthenticationPlugin configuration='absent'/></plugins>",
        "<plugins><jaasCertificateAuthenticationPlugin/></plugins>",
        "<plugins><bean class='com.example.Gate'/></plugins>",
        "<property name='plugins' ref='elsewhere'/>",
        "<include href='plugins.xml'/>",
    ] {
        let toml = broker_of(&format!("{guard}{OPEN}"), &[]);
        assert_mentions(&toml, &["line 2: SECURITY", "name = \"nobody\""]);
        assert!(!toml.contains("allow_anonymous"), "{toml}");
    }
    let ldap = "<authorizationPlugin><map><cachedLDAPAuthorizationMap/></map></authorizationPlugin>";
    let toml = broker_of(&format!("<plugins>{USERS}\n{ldap}</plugins>"), &[]);
    assert_mentions(&toml, &["line 2: SECURITY: password", "-D secret=", "line 3: SECURITY", "read = []"]);
    let toml = broker_of(&format!("<plugins>{USERS}</plugins>"), &["-D", "secret=s3cret"]);
    assert!(!toml.contains("SECURITY") && !toml.contains("s3cret"), "{toml}");
    assert_mentions(&broker_of(OPEN, &[]), &["line 2: SECURITY", "\nallow_anonymous = true"]);
}

#[test]
fn a_connector_keeps_its_tls_or_is_turned_off() {
    let shared = connectors(&["stomp://localhost:61613", "wss://localhost:61614"]);
    let connectors = connectors(&[
        "ssl://localhost:61617?needClientAuth=true",
        "amqp://localhost:5672",
        "wss://localhost:61614",
    ]);
    let certs = Certs::make();
    let [cert, key, ca] = [("cert", "test-a.pem"), ("key", "test-a.key"), ("ca", "ca.pem")]
        .map(|(flag, file)| format!("--{flag}={}", certs.file(file).display()));
    assert_mentions(&broker_of(&connectors, &[]), &["openwire = false", "stomp = false"]);
    assert_mentions(
        &broker_of(&connectors, &[&cert, &key]),
        &["openwire = false", "stomp = \"localhost:61614\""],
    );
    assert_mentions(
        &broker_of(&connectors, &[&cert, &key, &ca]),
        &[
            "openwire = \"localhost:61617\"",
            "allow_plain = [\"amqp\"]",
            "require_certificate = [\"openwire\"]",
        ],
    );
    assert_mentions(
        &broker_of(&shared, &[&cert, &key]),
        &[
            "SECURITY: the connector's stomp clients must go to port 61613, which does not ask for TLS",
            "mqtt = \"localhost:61614\"",
            "allow_plain = [\"stomp\"]",
        ],
    );
}

#[test]
fn every_protocol_of_a_connector_gets_a_listener() {
    for (uris, ports, finding) in [
        (
            &["nio://h:1", "amqp+nio://h:2", "stomp+nio://h:3", "mqtt+nio://h:4", "ws://h:5"][..],
            [1, 2, 3, 4],
            "mqtt clients must go to port 4",
        ),
        (&["auto+nio://h:1?maximumConnections=70"], [1, 5672, 61613, 1883], "\nconnections = 70\n"),
        (&["auto://h:5672"], [61616, 5672, 61613, 1883], "SECURITY: the connector's openwire clients"),
        (&["auto://h:1?auto.protocols=default,mqtt"], [1, 0, 0, 1883], "set listen.grpc = \"h:61620\""),
        (&["ws://h:1"], [0, 0, 1, 1883], "AMQP does not"),
        (&["tcp://h:1883", "ws://h:1"], [1883, 0, 1, 0], "mqtt clients have no port"),
    ] {
        let line = |(key, port)| match port {
            0 => format!("{key} = false\n"),
            port => format!("{key} = \"h:{port}\"\n"),
        };
        let listen =
            String::from_iter(["openwire", "amqp", "stomp", "mqtt"].into_iter().zip(ports).map(line));
        assert_mentions(&broker_of(&connectors(uris), &[]), &[&listen, finding]);
    }
}

#[test]
fn a_bridge_whose_user_is_unknown_gets_no_rights_of_its_own() {
    let network = "<networkConnectors><networkConnector userName='stranger' password='p' \
        uri='static:failover:(tcp://a:1,tcp://b:1)?maxReconnectAttempts=0'/></networkConnectors>";
    let rights = "<authorizationPlugin><map><authorizationMap><authorizationEntries>\
        <authorizationEntry queue='>' read='a'/></authorizationEntries></authorizationMap></map></authorizationPlugin>";
    let toml = broker_of(&format!("{network}<plugins>{USERS}{rights}</plugins>"), &[]);
    assert_mentions(&toml, &["\"failover:(grpc://a:61620,grpc://b:61620)\"", "local_user = \"nobody\""]);
    assert!(!toml.contains("\nbridge = true"), "{toml}");
    assert!(!broker_of(&format!("{network}<plugins>{USERS}</plugins>"), &[]).contains("local_user"));
}

#[test]
fn plugins_in_an_attribute_of_another_namespace_are_not_overlooked() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("activemq.xml");
    let spring = "xmlns:p='http://www.springframework.org/schema/p'";
    fs::write(&file, format!("<broker {spring} p:plugins-ref='gate'>{OPEN}</broker>")).unwrap();
    assert_mentions(&converted(&file, &[]), &["line 1: SECURITY: plugins-ref", "name = \"nobody\""]);
}

#[test]
fn a_value_that_the_node_would_refuse_is_listed_and_text_stays_text() {
    let toml = broker_of(
        "<destinationPolicy><policyMap><policyEntries><policyEntry queue='a*' prioritizedMessages='true'/>\n\
         <policyEntry queue='b&quot;&#10;${c' prioritizedMessages='yes'/></policyEntries></policyMap></destinationPolicy>\n\
         <systemUsage><systemUsage><storeUsage><storeUsage limit='1.5 gb'/></storeUsage></systemUsage></systemUsage>\n\
         <networkConnectors><networkConnector uri='static:(failover:(tcp://a:1,tcp://b:1)?randomize=false,tcp://c:1)'/>\n\
         <networkConnector uri='static:(tcp://d:1)'><excludedDestinations><queue physicalName='${unset}'/>\
         </excludedDestinations></networkConnector></networkConnectors><odd name='x&#10;allow_anonymous = true'/>",
        &[],
    );
    let uri = "static:(failover:(grpc://a:61620,grpc://b:61620),grpc://c:61620)";
    assert_mentions(
        &toml,
        &["line 2: <policyEntry>", "$${c", "line 4: limit", uri, "line 6: <networkConnector>"],
    );
    assert!(!toml.contains("grpc://d") && !toml.contains("\nallow_anonymous"), "{toml}");
}

#[test]
fn a_file_that_cannot_be_used_is_refused_with_the_cause() {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("activemq.xml");
    for (bytes, cause) in [
        (&b"<beans>\n<broker uri='a&b'/></beans>"[..], "line 2: not valid XML"),
        (b"<beans/>", "no <broker>"),
        (b"\xff\xfe<\0", "saved as UTF-8"),
        (b"<broker/>", "must be new"),
    ] {
        fs::write(&file, bytes).unwrap();
        let (code, process) = run(&file, &["--out", file.to_str().unwrap()]);
        assert_eq!((code, fs::read(&file).unwrap()), (Some(2), bytes.to_vec()));
        assert_mentions(&process.stderr(), &[cause]);
    }
}
