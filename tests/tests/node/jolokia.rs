//! The Jolokia endpoint, asked as KEDA and monitoring agents ask ActiveMQ Classic's.

use ferrymq_core::Destination;
use ferrymq_core::command::Subscription;
use ferrymq_tests::{Cluster, Node, wait_until};
use serde_json::{Value, json};

use crate::client::{Connection, KIB};
use crate::http::{column, fields};

const BROKER: &str = "org.apache.activemq:type=Broker,brokerName=test";

fn queue(name: &str) -> String {
    format!("{BROKER},destinationType=Queue,destinationName={name}")
}

fn canonical(name: &str) -> String {
    format!("org.apache.activemq:brokerName=test,destinationName={name},destinationType=Queue,type=Broker")
}

/// With the headers of KEDA's scaler, which reaches the node under the name of a Kubernetes service.
fn get(node: &Node, request: &str) -> Value {
    let request = ureq::get(format!("{}/api/jolokia{request}", node.http_url()))
        .header("host", "mq.shop.svc:8161")
        .header("origin", "http://mq.shop.svc:8161")
        .header("content-type", "application/json");
    let mut answer = request.config().proxy(None).build().call().unwrap();
    serde_json::from_str(&answer.body_mut().read_to_string().unwrap()).unwrap()
}

fn post(node: &Node, path: &str, body: impl ToString) -> Value {
    let request = ureq::post(format!("{}/api/jolokia{path}", node.http_url())).config().proxy(None).build();
    serde_json::from_str(&request.send(body.to_string()).unwrap().body_mut().read_to_string().unwrap())
        .unwrap()
}

#[test]
fn classics_attributes_are_read_by_name_by_pattern_and_in_bulk() {
    let cluster = Cluster::builder().raft(2).ha("election_timeout = '5s'").start();
    let node = cluster.standbys()[0];
    let client = Connection::open(node.openwire);
    client.send("orders.eu", 0..5, KIB);
    client.send("a/b:c=d", 0..1, KIB);
    client.receive("orders.eu", 1);
    let holder =
        Subscription { destination: Destination::queue("orders.eu"), prefetch: 1, ..Default::default() };
    let _consumer = client.wait(client.client.consume(holder)).unwrap();
    wait_until("a delivery", || cluster.queue("orders.eu")["in_flight"] == 1);
    let orders = queue("orders.eu");

    let scaled = get(node, &format!("/read/{orders}/QueueSize"));
    assert_eq!(fields(&scaled, ["status", "value"]), json!([200, 4]));
    assert_eq!(
        scaled["request"],
        json!({ "type": "read", "mbean": canonical("orders.eu"), "attribute": "QueueSize" })
    );
    assert!(scaled["timestamp"].is_u64());
    for (request, value) in [
        (
            format!("/read/{orders}/EnqueueCount,DequeueCount,InFlightCount,ConsumerCount"),
            json!({ "EnqueueCount": 5, "DequeueCount": 1, "InFlightCount": 1, "ConsumerCount": 1 }),
        ),
        (format!("/read/{}/Name", queue("a!/b_c&amp;d")), json!("a/b:c=d")),
        (
            format!("/read/{}/QueueSize", queue("orders.*")),
            json!({ canonical("orders.eu"): { "QueueSize": 4 } }),
        ),
        (format!("/read/{BROKER}/TotalMessageCount"), json!(5)),
        (format!("/read/{BROKER}/Queues/1/objectName"), json!(canonical("orders.eu"))),
        (format!("/read/{BROKER},service=Health/CurrentStatus/"), json!("Good")),
        (format!("/search/{}?canonicalNaming=false", queue("o*")), json!([orders])),
        (format!("?p=/read/{BROKER}/BrokerName"), json!("test")),
        ("/search/*:destinationName=orders.e%3F,*".to_owned(), json!([canonical("orders.eu")])),
        (
            "/list/org.apache.activemq/type=Broker,brokerName=test/attr/Slave/type".to_owned(),
            json!("boolean"),
        ),
    ] {
        assert_eq!(get(node, &request)["value"], value, "{request}");
    }
    assert!(["", "/", "/version"].iter().all(|request| get(node, request)["value"]["protocol"].is_string()));

    let read =
        |mbean: &str, attribute: Value| json!({ "type": "read", "mbean": mbean, "attribute": attribute });
    let mut lenient = read(&orders, json!(["QueueSize", "Colour"]));
    lenient["config"] = json!({ "ignoreErrors": true });
    let bulk = json!([
        { "type": "READ", "mbean": orders },
        read("org.apache.activemq:*", json!(["BrokerName", "QueueSize"])),
        lenient,
        read(&orders, json!(["QueueSize", "Colour"])),
        read(&queue("absent"), json!("QueueSize")),
        read(&orders.replace("=test", "=another"), json!("QueueSize")),
        read("no colon", json!("QueueSize")),
        { "type": "exec", "mbean": orders, "operation": "purge" },
        { "type": "write", "mbean": orders, "attribute": "MemoryLimit", "value": 1 },
        7,
    ]);
    for path in ["", "/", "/read"] {
        let answers = post(node, path, &bulk);
        assert_eq!(column(&answers, "status"), json!([200, 200, 200, 404, 404, 404, 400, 403, 403, 400]));
        assert_eq!([0, 2].map(|index| answers[index]["value"]["QueueSize"].clone()), [4, 4]);
        assert_eq!(answers[1]["value"].as_object().unwrap().len(), 3);
        assert_eq!(answers[4]["error_type"], "javax.management.InstanceNotFoundException");
    }
    assert_eq!(post(node, "", "{")["status"], 400);
    assert_eq!(get(node, &format!("/exec/{orders}/purge"))["status"], 403);
    assert_eq!(cluster.queue("orders.eu")["ready"], 3);
}
