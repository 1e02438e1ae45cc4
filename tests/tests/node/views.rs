//! What the API and the commands show of queues, subscriptions, topics and connections.

use std::collections::BTreeSet;
use std::process::Command;

use ferrymq_core::Destination;
use ferrymq_core::command::Subscription;
use ferrymq_tests::{Cluster, Node, Process, ferrymq, wait_for, wait_until};
use serde_json::{Value, json};

use crate::client::{Connection, KIB, message, send};
use crate::http::{column, fields};
use crate::{assert_mentions, succeeds};

fn exit_code(node: &Node, arguments: &[&str]) -> Option<i32> {
    node.command(arguments).0
}

#[test]
fn a_standby_shows_who_holds_a_message_and_why_the_rest_wait() {
    let cluster = Cluster::builder().raft(3).ha("election_timeout = '5s'").start();
    let node = cluster.standbys()[0];
    let client = Connection::open(node.openwire);
    client.send("work", 0..5, KIB);
    client.send("unwanted", 0..1, KIB);
    let work = Subscription { destination: Destination::queue("work"), prefetch: 2, ..Default::default() };
    let _consumer = client.wait(client.client.consume(work)).unwrap();
    let news = Destination::topic("news");
    let durable =
        Subscription { destination: news.clone(), durable: Some("a/b".into()), ..Default::default() };
    client.wait(client.wait(client.client.consume(durable)).unwrap().close()).unwrap();
    let mut published = message("", 0, KIB);
    published.head.destination = news;
    client.wait(client.wait(client.client.send(published, None)).unwrap()).unwrap();

    let work =
        wait_for("deliveries", || Some(node.get("/api/v1/queues/work").1).filter(|it| it["in_flight"] == 2));
    assert_eq!(fields(&work, ["ready", "consumers", "enqueued", "paused"]), json!([3, 1, 5, false]));
    let consumer = &work["consumer_list"][0];
    assert_eq!(
        fields(consumer, ["protocol", "prefetch", "unacked", "full"]),
        json!(["openwire", 2, 2, true])
    );
    let id = consumer["connection"].as_str().unwrap();
    let connection = node.get(&format!("/api/v1/connections/{id}")).1;
    assert_eq!(fields(&connection, ["consumers", "unacked"]), json!([1, 2]));
    assert_eq!(connection["consumer_list"][0]["destination"], "queue://work");
    assert_eq!(column(&node.get("/api/v1/connections?protocol=openwire").1, "id"), json!([id]));

    let subscription = &node.get("/api/v1/subscriptions").1[0];
    assert_eq!(fields(subscription, ["name", "topic", "active", "ready"]), json!(["a/b", "news", false, 1]));
    assert_eq!(subscription["obstacle"]["reason"], "no_consumers");
    assert_eq!(
        fields(&node.get("/api/v1/topics").1[0], ["name", "published", "subscriptions"]),
        json!(["news", 1, 1])
    );
    let overview = node.get("/api/v1/overview").1;
    let totals =
        fields(&overview, ["queues", "subscriptions", "connections", "ready", "in_flight", "enqueued"]);
    assert_eq!(totals, json!([2, 1, 1, 5, 2, 7]));

    let client_id = subscription["client_id"].as_str().unwrap();
    for (command, words) in [
        (&["queue", "show", "unwanted"][..], &["Not moving: No consumer is connected."][..]),
        (&["queue", "show", "work"], &["in flight", "PREFETCH", id]),
        (&["subscription", "list"], &["a/b", "no_consumers"]),
        (&["subscription", "show", client_id, "a/b"], &["news", "Not moving"]),
        (&["connection", "list"], &[id, "openwire"]),
        (&["connection", "show", id], &["queue://work"]),
        (&["topic", "list"], &["news"]),
        (&["exchange", "list", "--where", "type=fanout"], &["amq.fanout"]),
        (&["overview"], &["prepared transactions"]),
    ] {
        assert_mentions(&succeeds(node, command), words);
    }
    assert_eq!(exit_code(node, &["queue", "list", "--stuck"]), Some(1));
    assert_eq!(exit_code(node, &["queue", "list", "nothing like it", "--stuck"]), Some(0));
    assert_eq!(exit_code(node, &["queue", "list", "--sort", "colour"]), Some(2));
    assert_eq!(exit_code(node, &["connection", "show", "twelve"]), Some(2));
    assert_eq!(exit_code(node, &["queue", "show", "absent"]), Some(4));
    wait_until("a sample", || {
        node.get("/api/v1/history").1.as_array().unwrap().iter().any(|it| it["messages"] == 7)
    });

    succeeds(node, &["queue", "pause", "unwanted"]);
    assert_eq!(column(&node.get("/api/v1/queues?obstacle=paused").1, "name"), json!(["unwanted"]));

    // The next master gives the same number to somebody else.
    succeeds(node, &["cluster", "transfer", &node.name]);
    cluster.await_ready();
    let _other = Connection::open(node.openwire);
    assert_eq!(exit_code(node, &["connection", "show", id]), Some(4));
}

#[test]
fn lists_are_searched_filtered_sorted_and_paged() {
    const QUEUES: usize = 600;
    let cluster = Cluster::standalone();
    let node = cluster.master();
    let client = Connection::open(node.openwire);
    let confirms =
        Vec::from_iter((0..QUEUES).map(|number| client.offer(&format!("Shop.{number:03}"), 0, KIB)));
    confirms.into_iter().for_each(|confirm| client.wait(confirm).unwrap());
    send(node, "Shop.417", 0..2);
    send(node, "é & co", 0..2);

    for (query, names) in [
        ("offset=299&limit=2", json!(["Shop.299", "Shop.300"])),
        ("sort=-ready&limit=3", json!(["Shop.417", "é & co", "Shop.000"])),
        ("sort=-name&search=shop.59&limit=1", json!(["Shop.599"])),
        ("search=%C3%89+%26", json!(["é & co"])),
        ("ready=3&obstacle=no_consumers&stuck=true", json!(["Shop.417"])),
        ("offset=9999", json!([])),
    ] {
        assert_eq!(column(&node.get(&format!("/api/v1/queues?{query}")).1, "name"), names, "{query}");
    }
    let page = ureq::get(format!("{}/api/v1/queues?search=shop&limit=1", node.http_url()));
    assert_eq!(
        page.config().proxy(None).build().call().unwrap().headers()["x-total-count"],
        QUEUES.to_string()
    );
    for query in ["sort=colour", "serach=x", "limit=-1"] {
        let (code, answer) = node.get(&format!("/api/v1/queues?{query}"));
        assert!(code == 400 && answer["error"].is_string(), "{query}: {answer}");
    }
    let listed = succeeds(node, &["queue", "list", "& CO", "--sort", "-ready", "--limit", "5", "--json"]);
    assert_eq!(column(&serde_json::from_str(&listed).unwrap(), "name"), json!(["é & co"]));
}

/// The `$ref`s anywhere in the value.
fn references(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(parts) => parts.values().flat_map(references).chain(value["$ref"].as_str()).collect(),
        Value::Array(parts) => parts.iter().flat_map(references).collect(),
        _ => Vec::new(),
    }
}

/// The names of the properties that a schema gives an object, or each element of an array.
fn properties(api: &Value, schema: &Value) -> BTreeSet<String> {
    let target = schema["$ref"].as_str().and_then(|target| api.pointer(&target[1..]));
    let parts = schema["allOf"].as_array().into_iter().flatten().chain(target).chain(schema.get("items"));
    let own = schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys().cloned());
    own.chain(parts.flat_map(|part| properties(api, part))).collect()
}

#[test]
fn the_description_is_whole_and_agrees_with_the_answers() {
    let cluster = Cluster::standalone();
    let node = cluster.master();
    let client = Connection::open(node.openwire);
    client.send("q", 0..1, KIB);
    let api = node.get("/api/v1/openapi.json").1;
    for target in references(&api) {
        assert!(api.pointer(&target[1..]).is_some(), "{target} leads nowhere");
    }
    let mut ids = BTreeSet::new();
    for (path, item) in api["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            assert!(operation["summary"].is_string(), "{method} {path} has no summary");
            assert!(ids.insert(operation["operationId"].as_str().unwrap()), "{method} {path} shares its id");
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let in_path = Vec::from_iter(parameters.filter(|parameter| parameter["in"] == "path"));
            assert_eq!(in_path.len(), path.matches('{').count(), "{method} {path}");
        }
    }
    for list in
        ["status", "overview", "queues", "queues/{name}", "connections", "exchanges", "network", "storage"]
    {
        let path = format!("/api/v1/{list}");
        let schema = &api["paths"][&path]["get"]["responses"]["200"]["content"]["application/json"]["schema"];
        let answer = node.get(&path.replace("{name}", "q")).1;
        let found = answer.get(0).unwrap_or(&answer).as_object().unwrap().keys().cloned();
        assert_eq!(BTreeSet::from_iter(found), properties(&api, schema), "{path}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = Process::run(ferrymq().args(["completions", "bash"])).1.stdout();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let complete = r#"source "$0"; COMP_WORDS=(ferrymq queue list --stu); COMP_CWORD=3
        _ferrymq ferrymq --stu list; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        Process::run(Command::new("bash").args(["-c", complete]).arg(file.path())).1.stdout(),
        "--stuck\n"
    );
}

#[test]
fn a_json_log_is_json_to_its_last_line() {
    let cluster = Cluster::builder().prepare();
    let node = &cluster.nodes()[0];
    let serve =
        || Process::spawn(ferrymq().args(["serve", "--log-format", "json", "--config"]).arg(&node.config));
    let first = serve();
    wait_until("the node to start", || {
        first.stderr().contains("\"started\"") && first.stderr().ends_with('\n')
    });
    let mut second = serve();
    assert_eq!(second.wait(ferrymq_tests::PATIENCE).code(), Some(1));

    let lines = |log: String| -> Vec<Value> {
        let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).expect(line)).collect()
    };
    let start = lines(first.stderr()).into_iter().find(|line| line["broker"] == "test").unwrap();
    assert!(start["level"] == "INFO" && start["timestamp"].is_string() && start["message"].is_string());
    let end = lines(second.stderr()).pop().unwrap();
    assert_eq!(fields(&end, ["level", "exit_status"]), json!(["ERROR", 1]));
    assert_mentions(end["message"].as_str().unwrap(), &["listen.openwire"]);
}
