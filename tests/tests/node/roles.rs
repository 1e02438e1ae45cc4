//! Logins and roles on the HTTP port: Basic, sessions and the command line, on every node.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrymq_tests::{Cluster, Node, Process, WATCHER, ferrymq, wait_until};

use crate::assert_mentions;

const USERS: &str = "[[user]]\nname = 'änn'\npassword = 's3cret: a'\nrole = 'admin'\n\
                     [[user]]\nname = 'app'\npassword = 's3cret'";
const SCRIPT: &str = "x-requested-with: ferrymq";
const CHANGE: &str = "PUT /api/v1/cluster/master";

/// The status code and the whole answer.
fn ask(node: &Node, request: &str, headers: &[&str], body: &str) -> (u16, String) {
    let headers = String::from_iter(headers.iter().map(|line| format!("{line}\r\n")));
    let framing =
        format!("host: mq.example\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
    let (mut stream, mut answer) = (TcpStream::connect(node.http).unwrap(), Vec::new());
    stream.write_all(format!("{request} HTTP/1.1\r\n{headers}{framing}\r\n\r\n{body}").as_bytes()).unwrap();
    stream.read_to_end(&mut answer).unwrap();
    let answer = String::from_utf8_lossy(&answer).into_owned();
    (answer[9..12].parse().unwrap(), answer)
}

fn basic(login: &str) -> String {
    format!("authorization: Basic {}", BASE64_STANDARD.encode(login))
}

/// The header that carries the new session.
fn log_in(node: &Node) -> String {
    let (code, answer) =
        ask(node, "POST /api/v1/session", &[], r#"{"user": "änn", "password": "s3cret: a"}"#);
    assert_eq!(code, 200, "{answer}");
    assert_mentions(&answer, &["HttpOnly; SameSite=Strict", r#""role":"admin""#]);
    answer.split_once("set-").unwrap().1.split_once(';').unwrap().0.to_owned()
}

#[test]
fn each_role_gets_its_routes_by_each_kind_of_login_on_any_node() {
    let builder = Cluster::builder().raft(3).ha("election_timeout = '3s'");
    let cluster = builder.config(&format!("{WATCHER}\n{USERS}")).prepare();
    for node in cluster.nodes() {
        let mut command = ferrymq();
        command.env("FERRYMQ_LOG", "debug,ferrymq=trace,hyper=trace,axum=trace");
        node.spawn_with(command);
    }
    cluster.await_ready();
    let (master, standbys) = (cluster.master(), cluster.standbys());
    let stay = format!(r#"{{"node": {:?}}}"#, master.name);
    let (admin, viewer, session) = (basic("änn:s3cret: a"), basic("watcher:watching"), log_in(standbys[1]));
    let forged = format!("ferrymq-user: {}", BASE64_STANDARD.encode("änn"));
    for node in [master, standbys[0]] {
        for (headers, expected) in [
            (&[][..], [200, 401, 401, 401]),
            (&[forged.as_str()], [200, 401, 401, 401]),
            (&[&basic("app:s3cret")], [200, 403, 403, 403]),
            (&[&viewer, &forged], [200, 200, 403, 403]),
            (&[&admin], [200, 200, 200, 200]),
            (&[&admin, "origin: http://page.example"], [200, 200, 403, 403]),
            (&[&session, SCRIPT, "origin: http://mq.example"], [200, 200, 200, 200]),
            (&[&session], [200, 200, 200, 403]),
        ] {
            let requests = ["GET /readyz", "GET /api/v1/queues", "GET /api/v1/backup", CHANGE];
            let codes = requests.map(|it| ask(node, it, headers, if it == CHANGE { &stay } else { "" }).0);
            assert_eq!(codes, expected, "{headers:?} at {}", node.name);
        }
        assert_eq!(ask(node, "GET /api/v1/status", &[&basic("änn:s3cret")], "").0, 401);
        assert_eq!(ask(node, "POST /peer/sessions", &[&admin], r#"{"keys": [], "ended": []}"#).0, 404);
    }
    assert_mentions(&ask(master, "GET /api/v1/session", &[], "").1, &["www-authenticate: Basic"]);
    assert!(!ask(master, "GET /api/v1/session", &[SCRIPT], "").1.contains("www-authenticate"));
    assert_eq!(ask(master, "POST /api/v1/session", &[], r#"{"user": "änn", "password": "s3cret"}"#).0, 401);

    let file = cluster.dir().join("password");
    std::fs::write(&file, "s3cret: a\r\n").unwrap();
    let list = |flags: &[&str], environment: &[(&str, &str)]| {
        let mut command = ferrymq();
        command
            .args(["queue", "list", "--url", &standbys[0].http_url()])
            .args(flags)
            .envs(environment.to_vec());
        Process::run(&mut command)
    };
    assert_eq!(list(&["--user", "änn", "--password-file", file.to_str().unwrap()], &[]).0, Some(0));
    assert_eq!(list(&[], &[("FERRYMQ_USER", "änn"), ("FERRYMQ_PASSWORD", "s3cret: a")]).0, Some(0));
    assert!(!list(&["--help"], &[("FERRYMQ_PASSWORD", "s3cret")]).1.stdout().contains("s3cret"));
    let (code, process) = list(&[], &[]);
    assert_eq!(code, Some(1));
    assert_mentions(&process.stderr(), &["--user and --password-file"]);

    // A session outlasts the master, and ends everywhere.
    master.kill();
    let reads = |node| ask(node, "GET /api/v1/queues", &[&session], "").0;
    assert!(standbys.iter().all(|node| ask(node, "GET /api/v1/session", &[&session], "").0 == 200));
    wait_until("a new master", || standbys.iter().all(|node| reads(node) == 200));
    assert_eq!(ask(standbys[0], "DELETE /api/v1/session", &[&session, SCRIPT], "").0, 204);
    wait_until("the session to end", || standbys.iter().all(|node| reads(node) == 401));

    let log = String::from_iter(cluster.nodes().iter().map(Node::log));
    for secret in ["s3cret", admin.rsplit(' ').next().unwrap(), session.rsplit('.').next().unwrap()] {
        assert!(!log.contains(secret), "{secret}");
    }
}
