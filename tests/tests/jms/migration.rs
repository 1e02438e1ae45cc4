//! `ferrymq migrate messages` from a real Classic broker. The story is in `tests/java/migration`.

use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use ferrymq_tests::{Cluster, Port, Process, WATCHER, ferrymq, java};

const RUN_LIMIT: Duration = Duration::from_secs(1200);
/// The subscriber is not the user who migrates, and may only read.
const CONFIG: &str = "
[limits]
message_bytes = '1MiB'
[[policy]]
queue = 'ranked'
prioritized = true
[[composite]]
queue = 'orders'
forward_to = ['never']
[[user]]
name = 'admin'
password = 'admin'
role = 'admin'
[[user]]
name = 'app'
password = 'app'
groups = ['apps']
[[permission]]
queue = '>'
read = ['apps']
[[permission]]
topic = '>'
read = ['apps']
";

#[test]
#[ignore = "needs Java and Classic; run tests/run"]
fn a_classic_broker_is_migrated_through_kills_with_nothing_lost_or_doubled() {
    let messages = env::var("MIGRATION_MESSAGES").unwrap_or("2400".to_owned());
    let cluster = Cluster::builder().raft(3).config(&format!("{CONFIG}{WATCHER}")).start();
    let (master, standby, port) = (cluster.master(), cluster.standbys()[0], Port::reserve());
    let (classes, classpath) = (cluster.dir().join("classes"), java::classpath("classic"));
    let sources =
        fs::read_dir(java::tests_dir().join("java/migration")).unwrap().map(|it| it.unwrap().path());
    let mut javac = Command::new("javac");
    javac.args(["-J-XX:TieredStopAtLevel=1", "-encoding", "UTF-8", "-cp", &classpath, "-d"]).arg(&classes);
    let (code, _javac) = Process::run(javac.args(sources));
    assert_eq!(code, Some(0));

    let mut java = Command::new("java");
    java.args(["-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp"]);
    java.args([format!("{}:{classpath}", classes.display()), "Migration".to_owned(), messages]);
    java.arg(ferrymq().get_program()).arg(port.address().to_string()).arg(cluster.dir().join("classic"));
    let mut story = Process::spawn(java.args([standby.http_url(), standby.url(), master.pid().to_string()]));
    assert!(story.wait(RUN_LIMIT).success());
    print!("{}", story.stdout());

    assert!(master.has_ended());
    let subscriptions = standby.get("/api/v1/subscriptions").1;
    let names = Vec::from_iter(subscriptions.as_array().unwrap().iter().map(|it| &it["name"]));
    assert_eq!(names, ["all", "eu", "events"], "the ledger has gone");
    assert_eq!(standby.get("/api/v1/queues/empty").0, 200);
    assert_eq!(standby.get("/api/v1/queues/never").0, 404);
}
