//! `[[user]]`, at the master and through a standby, for the project's own clients and for bridges.

use std::fs::{self, File};

use ferrymq_tests::{Cluster, Node, Process, ferrymq, wait_until};

use crate::assert_mentions;

/// Sends one message to the queue `orders`.
fn produce(url: &str, login: &[&str]) -> (Option<i32>, Process) {
    let flags = ["--user", "--password"].into_iter().zip(login).flat_map(|(flag, value)| [flag, value]);
    let arguments = ["producer", "--destination", "orders", "--messageCount", "1", "--brokerUrl", url];
    Process::run(ferrymq().args(arguments).args(flags))
}

fn assert_logs_no_secret(cluster: &Cluster) {
    assert!(cluster.nodes().iter().all(|node| !node.log().contains("s3cret")));
}

#[test]
fn each_kind_of_password_is_checked_on_every_way_in() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "s3cret two\r\n").unwrap();
    let hash = ferrymq().arg("hash-password").stdin(File::open(&file).unwrap()).output().unwrap().stdout;
    let users = format!(
        "[[user]]\nname = 'plain'\npassword = 's3cret one'\n\
         [[user]]\nname = 'filed'\npassword_file = {:?}\n\
         [[user]]\nname = 'hashed'\npassword_hash = '{}'",
        file.path(),
        String::from_utf8(hash).unwrap().trim()
    );
    let cluster = Cluster::builder().raft(3).config(&users).start();
    for node in [cluster.master(), cluster.standbys()[0]] {
        for url in [node.url(), node.grpc_url()] {
            // A refusal is final, even for a client that fails over.
            let url = format!("failover:({url})");
            for login in [&[][..], &["plain"], &["hashed", "s3cret one"], &["s3cret one", "plain"]] {
                let (code, process) = produce(&url, login);
                assert_eq!(code, Some(1), "{url} {login:?}");
                assert_mentions(&process.stderr(), &["the user name or the password is wrong"]);
            }
            for login in [["plain", "s3cret one"], ["filed", "s3cret two"], ["hashed", "s3cret two"]] {
                assert_eq!(produce(&url, &login).0, Some(0), "{url} {login:?}");
            }
        }
    }
    assert_eq!(cluster.queue("orders")["ready"], 12);
    let log: String = cluster.nodes().iter().map(Node::log).collect();
    assert_mentions(&log, &["the password is wrong", "user=\"hashed\"", "no [[user]] has", "names no user"]);
    assert_logs_no_secret(&cluster);
}

#[test]
fn a_bridge_logs_in_like_any_client() {
    let hub = Cluster::builder().name("hub").config("[[user]]\nname = 'spoke'\npassword = 's3cret'").start();
    let spoke = |name: &str, login: &str| {
        let uri = hub.master().grpc_url();
        let bridge = format!("name = 'up'\nuri = '{uri}'\nstatic_include = ['queue://orders']\n{login}");
        let spoke = Cluster::builder().name(name).config(&format!("[[bridge]]\n{bridge}")).start();
        assert_eq!(produce(&spoke.master().url(), &[]).0, Some(0));
        spoke
    };
    for login in ["", "user = 'spoke'\npassword = 's3cret, mistyped'"] {
        let stranger = spoke("stranger", login);
        stranger.master().await_log("the user name or the password is wrong");
        assert_eq!(stranger.queue("orders")["ready"], 1);
        assert_logs_no_secret(&stranger);
    }
    let _known = spoke("known", "user = 'spoke'\npassword = 's3cret'");
    wait_until("the message to cross", || hub.queue("orders")["ready"] == 1);
    assert_logs_no_secret(&hub);
}
