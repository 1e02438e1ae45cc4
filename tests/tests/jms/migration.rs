//! `ferrymq migrate messages` from a real Classic broker, whose story is in `tests/java/migration`, and the way back.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use ferrymq_core::Destination;
use ferrymq_core::command::Subscription;
use ferrymq_core::message::{Head, Message};
use ferrymq_openwire::client::{Client, Login};
use ferrymq_tests::{Cluster, PATIENCE, Port, Process, WATCHER, ferrymq, java, wait_until};
use tokio::net::TcpStream;
use tokio::time::timeout;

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

/// Beside its client, what Debian's Classic needs to start from XML.
const BROKER_JARS: &str = "activemq-broker activemq-spring activemq-jaas xbean-spring spring3-core spring3-beans spring3-context \
    spring3-expression spring3-aop commons-logging jackson-core jackson-databind jackson-annotations \
    geronimo-annotation-1.3-spec";

/// A broker that asks for a login, with the bridge of the guide.
fn way_back_xml(classic: SocketAddr, ferrymq: SocketAddr) -> String {
    let guide = fs::read_to_string(java::tests_dir().join("../docs/migration.md")).unwrap();
    let xml = guide.split("```").find_map(|block| block.strip_prefix("xml")).unwrap();
    let xml =
        xml.replace("ferrymq:61616", &ferrymq.to_string()).replace("localhost:61616", &classic.to_string());
    let (inside, beside) = xml.split_once("<!-- Beside it: -->").unwrap();
    format!(
        "<beans xmlns='http://www.springframework.org/schema/beans'>
           <broker xmlns='http://activemq.apache.org/schema/core' persistent='false' useJmx='false'>{inside}
             <plugins><simpleAuthenticationPlugin><users>
               <authenticationUser username='system' password='...' groups='all'/>
             </users></simpleAuthenticationPlugin></plugins>
             <transportConnectors><transportConnector uri='tcp://{classic}'/></transportConnectors>
           </broker>{beside}
         </beans>"
    )
}

#[test]
#[ignore = "needs Java and Classic; run tests/run"]
fn the_way_back_of_the_guide_returns_a_queue_to_classic() {
    let (cluster, port) = (Cluster::standalone(), Port::reserve());
    let (here, runtime) = (cluster.master().openwire, tokio::runtime::Runtime::new().unwrap());
    let connect = async |address: SocketAddr| {
        let login = Login { user: Some("system".into()), password: Some("...".into()), ..Login::default() };
        Client::connect(TcpStream::connect(address).await.unwrap(), login).await.unwrap()
    };
    let (destination, bodies) = (Destination::queue("orders"), ["first", "second", "third"]);
    runtime.block_on(async {
        let client = connect(here).await;
        // A bridge that handles replies cannot forward a message that wants them on a topic.
        let reply_to = Some(Destination::topic("replies"));
        let head = Head { destination: destination.clone(), persistent: true, reply_to, ..Head::default() };
        for body in bodies {
            let message = Message { head: head.clone(), body: body.into() };
            client.send(message, None).await.unwrap().await.unwrap();
        }
    });

    let file = cluster.dir().join("activemq.xml");
    fs::write(&file, way_back_xml(port.address(), here)).unwrap();
    let jars = String::from_iter(BROKER_JARS.split(' ').map(|jar| format!(":/usr/share/java/{jar}.jar")));
    let mut java = Command::new("java");
    java.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", &(java::classpath("debian") + &jars)]);
    java.arg(java::tests_dir().join("java/way-back/Classic.java")).arg(file).current_dir(cluster.dir());
    let _classic = Process::spawn(&mut java);
    wait_until("the queue to be emptied", || cluster.queue("orders")["dequeued"] == bodies.len());

    runtime.block_on(async {
        let client = connect(port.address()).await;
        let subscription = Subscription { destination, prefetch: 10, ..Subscription::default() };
        let mut consumer = client.consume(subscription).await.unwrap();
        for body in bodies {
            let received = timeout(PATIENCE, consumer.next()).await.unwrap().unwrap().unwrap();
            assert_eq!(received.message.body, body);
        }
    });
}
