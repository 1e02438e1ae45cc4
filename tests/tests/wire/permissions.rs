//! Protocol by permission, at the master and through a standby, and what the log says about it at its fullest.
//!
//! Each party, with its protocol's usual client, makes the same attempts and prints a line for each: `ok`, or the
//! refusal as the client shows it. An attempt is `PORT USER PASSWORD read|write|create QUEUE`. MQTT makes them on
//! the topics of the same names.

use std::cell::Cell;
use std::process::Command;

use ferrymq_client::{Client, Error, Message, Options, Subscription};
use ferrymq_tests::{Cluster, Node, PATIENCE, Process, ferrymq, java, python};

const ACCESS: &str = r#"
[[user]]
name = "reader"
password = "s3cret"
groups = ["readers"]
[[user]]
name = "writer"
password = "s3cret"
groups = ["writers"]
[[user]]
name = "maker"
password = "s3cret"
groups = ["writers", "admins"]
[[permission]]
queue = "box.>"
read = ["readers"]
write = ["writers"]
admin = ["admins"]
[[permission]]
topic = "box.>"
read = ["readers"]
write = ["writers"]
"#;

/// Each with what its refusal says. `NEW` is a name that no other attempt uses.
const MATRIX: [(&str, Option<&str>); 11] = [
    ("writer s3cret write box.in", None),
    ("reader s3cret write box.in", Some("\"reader\" has no write permission on queue \"box.in\"")),
    ("writer s3cret write vault", Some("no write permission on queue \"vault\"")),
    ("writer s3cret write vault,box.in", Some("no write permission on queue \"vault")),
    ("reader s3cret read box.out", None),
    ("maker s3cret read box.out", Some("\"maker\" has no read permission on queue \"box.out\"")),
    ("reader s3cret read >", Some("no read permission on queue \">\"")),
    ("writer s3cret create box.NEW", Some("\"writer\" has no admin permission")),
    ("maker s3cret create box.NEW", None),
    ("maker s3cret create vault", Some("permission on queue \"vault\"")),
    ("maker s3cret-mistyped write box.in", Some("")),
];

/// The further ways in which MQTT reads and writes.
const MQTT_ONLY: [(&str, Option<&str>); 6] = [
    ("reader s3cret read $share/g/box.>", None),
    ("reader s3cret read $share/box/vault", Some("no read permission on topic \"vault\"")),
    ("writer s3cret retain box.in", None),
    ("reader s3cret retain box.in", Some("\"reader\" has no write permission on topic \"box.in\"")),
    ("writer s3cret will box.in", None),
    ("reader s3cret will box.in", Some("\"reader\" has no write permission on topic \"box.in\"")),
];

fn assert_verdicts(idiom: &str, output: &str, matrix: &[(&str, Option<String>)]) {
    assert_eq!(output.lines().count(), 2 * matrix.len(), "{output}");
    for (line, (attempt, refusal)) in output.lines().zip(matrix.iter().cycle()) {
        let is_right =
            refusal.as_ref().map_or(line == "ok", |why| line.contains(idiom) && line.contains(why));
        assert!(is_right, "{idiom}: {attempt} gave {line}");
    }
}

/// A topic needs no creating.
fn on_topics<'a>((attempt, refusal): (&'a str, Option<&str>)) -> (&'a str, Option<String>) {
    (attempt, refusal.filter(|why| !why.contains("no admin")).map(|why| why.replace("queue", "topic")))
}

async fn natively(attempt: &str) -> Result<(), Error> {
    let [port, user, password, action, queue] = Vec::from_iter(attempt.split(' '))[..] else {
        panic!("{attempt}")
    };
    let (user, password) = (Some(user.into()), Some(password.into()));
    let options = Options { user, password, silence_max: Some(PATIENCE), ..Options::default() };
    let client = Client::connect_with(format!("grpc://127.0.0.1:{port}").parse()?, options).await?;
    match action {
        "read" => client.subscribe(Subscription::new(queue)).await.map(drop),
        _ => client.send(Message::new(queue, "s3cret body")).await,
    }
}

#[test]
#[ignore = "needs Java and Python; run tests/run"]
fn every_protocol_is_refused_the_same_things_in_its_own_idiom_and_no_secret_is_logged() {
    let cluster = Cluster::builder().raft(2).ha("election_timeout = '5s'").config(ACCESS).prepare();
    for node in cluster.nodes() {
        let mut command = ferrymq();
        command.env("FERRYMQ_LOG", "trace,openraft=trace");
        node.spawn_with(command);
    }
    cluster.await_ready();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let setup = format!("{} maker s3cret create box.in,box.out", cluster.master().grpc.port());
    runtime.block_on(natively(&setup)).unwrap();

    let parties_so_far = Cell::new(0);
    let attempts = |port: fn(&Node) -> u16| {
        // Both kinds of AMQP have one port.
        let party = parties_so_far.replace(parties_so_far.get() + 1);
        let at = |port: u16| {
            MATRIX.map(|(words, _)| format!("{port} {}", words.replace("NEW", &format!("{party}-{port}"))))
        };
        Vec::from_iter(cluster.nodes().iter().map(port).flat_map(at))
    };
    let mut jms = Command::new("java");
    jms.args(["-Xmx256m", "-XX:TieredStopAtLevel=1", "-cp", &java::classpath("6.2.7")]);
    jms.arg(java::tests_dir().join("java/permissions/Attempts.java"));
    let script = java::tests_dir().join("python/permissions/attempts.py");
    let parties = [
        ("JMSSecurityException", Process::spawn(jms.args(attempts(|node| node.openwire.port())))),
        (
            "ERROR",
            Process::spawn(python().arg(&script).arg("stomp").args(attempts(|node| node.stomp.port()))),
        ),
        ("403", Process::spawn(python().arg(&script).arg("amqp").args(attempts(|node| node.amqp.port())))),
        (
            "amqp:unauthorized-access",
            Process::spawn(python().arg(&script).arg("amqp10").args(attempts(|node| node.amqp.port()))),
        ),
    ];
    let mqtt_matrix = Vec::from_iter(MATRIX.into_iter().chain(MQTT_ONLY).map(on_topics));
    let at =
        |node: &Node| Vec::from_iter(mqtt_matrix.iter().map(|it| format!("{} {}", node.mqtt.port(), it.0)));
    let mut mqtt =
        Process::spawn(python().arg(&script).arg("mqtt").args(cluster.nodes().iter().flat_map(at)));
    let native =
        attempts(|node| node.grpc.port()).into_iter().map(|it| match runtime.block_on(natively(&it)) {
            Ok(()) => "ok\n".to_owned(),
            Err(Error::Refused { code, reason }) => format!("{code:?} {reason}\n"),
            Err(error) => panic!("{it}: {error}"),
        });
    let native = String::from_iter(native).replace("LoginRefused", "PermissionDenied");
    let outputs = parties.map(|(idiom, mut party)| {
        assert!(party.wait(PATIENCE).success(), "{}", party.stderr());
        (idiom, party.stdout())
    });
    for (idiom, output) in outputs.into_iter().chain([("PermissionDenied", native)]) {
        assert_verdicts(idiom, &output, &MATRIX.map(|(attempt, why)| (attempt, why.map(str::to_owned))));
    }
    assert!(mqtt.wait(PATIENCE).success(), "{}", mqtt.stderr());
    let output = mqtt.stdout().replace("Bad user name or password", "Not authorized");
    assert_verdicts("Not authorized", &output, &mqtt_matrix);
    assert_eq!(cluster.queue("box.in")["ready"], 1 + 5 * 2);
    assert!(cluster.queue("vault").is_null());

    cluster.master().await_log("refused: user \"reader\" has no write permission");
    let log = String::from_iter(cluster.nodes().iter().map(Node::log));
    assert!(log.contains("TRACE"));
    for secret in ["s3cret", "115, 51, 99, 114, 101, 116", "733363726574"] {
        assert_eq!(log.lines().find(|line| line.contains(secret)), None);
    }
}
