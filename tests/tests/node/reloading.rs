//! A running node takes new users, passwords, permissions and policies, for clients and for bridges.

use std::fs;

use ferrymq_client::{Client, Error, Message, Options, RefusalCode, Subscription};
use ferrymq_tests::{Cluster, Node, PATIENCE, Signal, wait_until};
use tokio::runtime::Runtime;

use crate::assert_mentions;

const RELOADED: &str = "reloaded users, permissions and policies on SIGHUP";

/// Changes the file in one step, and waits for one more such line in the log.
#[track_caller]
fn edit(node: &Node, [old, new]: [&str; 2], line: &str) {
    let (text, before) = (fs::read_to_string(&node.config).unwrap(), node.log().matches(line).count());
    assert!(text.contains(old), "{old} is not in {text}");
    let draft = node.config.with_extension("new");
    fs::write(&draft, text.replace(old, new)).unwrap();
    fs::rename(draft, &node.config).unwrap();
    node.signal(Signal::HUP);
    wait_until(line, || node.log().matches(line).count() > before);
}

async fn log_in(node: &Node, user: &str, password: &str) -> Result<Client, Error> {
    let (user, password) = (Some(user.into()), Some(password.into()));
    let options = Options { user, password, silence_max: Some(PATIENCE), ..Options::default() };
    Client::connect_with(node.grpc_url().parse()?, options).await
}

fn code<T>(result: Result<T, Error>) -> Option<RefusalCode> {
    match result {
        Ok(_) => None,
        Err(Error::Refused { code, .. }) => Some(code),
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn a_reload_applies_to_open_connections_and_a_bad_file_changes_nothing() {
    const PERMISSION: &str = "[[permission]]\nqueue = '>'\nread = ['apps']\nwrite = ['apps']\nadmin = ['*']";
    let user = "[[user]]\nname = 'app'\ngroups = ['apps']\npassword_file = 'password'";
    let cluster = Cluster::builder().config(&format!("{user}\n{PERMISSION}")).prepare();
    fs::write(cluster.dir().join("password"), "s3cret 1").unwrap();
    cluster.start_all();
    let (node, runtime) = (cluster.master(), Runtime::new().unwrap());
    let login = |password| code(runtime.block_on(log_in(node, "app", password)));
    let [writer, reader] = [(); 2].map(|()| runtime.block_on(log_in(node, "app", "s3cret 1")).unwrap());
    let send = |to| code(runtime.block_on(writer.send(Message::new(to, "text"))));
    let mut consumer = runtime.block_on(reader.subscribe(Subscription::new("watched"))).unwrap();
    assert_eq!(send("q"), None);

    // A rotation. The file that the configuration names is watched too, with no signal.
    fs::write(cluster.dir().join("password"), "s3cret 2").unwrap();
    node.await_log("reloaded users, permissions and policies on a changed file");
    assert_eq!([login("s3cret 1"), login("s3cret 2")], [Some(RefusalCode::LoginRefused), None]);
    edit(node, ["groups =", "old_password = 's3cret 1'\ngroups ="], RELOADED);
    assert_eq!([login("s3cret 1"), login("s3cret 2")], [None, None]);

    edit(
        node,
        ["[[user]]", "[[policy]]\nqueue = 'q'\nmax_messages = 1\nwhen_full = 'refuse'\n[[user]]"],
        RELOADED,
    );
    assert_eq!(send("q"), Some(RefusalCode::Full));

    edit(node, ["write = ['apps']", "wrote = []"], "refused the configuration on SIGHUP");
    assert_mentions(&node.await_log("kept the old one"), &["a.toml, line", "did you mean write?"]);
    edit(node, [&PERMISSION.replace("write = ['apps']", "wrote = []"), "# none"], "no [[permission]] left");
    assert_eq!(send("watched"), None);
    runtime.block_on(consumer.recv()).unwrap().ack();

    let revoked =
        "[[permission]]\nqueue = 'other'\nwrite = ['apps']\nadmin = ['apps']\n[limits]\nconnections = 99";
    edit(node, ["# none", revoked], RELOADED);
    node.await_log("restart the node to apply the changes to limits.connections");
    assert_eq!([send("watched"), send("other")], [Some(RefusalCode::PermissionDenied), None]);
    let ending = runtime.block_on(consumer.recv()).unwrap_err().to_string();
    assert_mentions(&ending, &["no read permission on queue \"watched\""]);
    assert!(!node.log().contains("s3cret"));
}

#[test]
fn a_bridge_is_held_to_permissions_at_both_ends_and_follows_a_reload() {
    let access = |user: &str, read: &str, write: &str| {
        format!(
            "[[user]]\nname = 'app'\npassword = 'p'\ngroups = ['apps']\n\
             [[user]]\nname = '{user}'\npassword = 'p'\ngroups = ['bridges']\nbridge = true\n\
             [[permission]]\nqueue = '>'\nread = ['apps']\nwrite = ['apps']\nadmin = ['*']\n\
             [[permission]]\nqueue = '{read}'\nread = ['bridges']\n\
             [[permission]]\nqueue = '{write}'\nwrite = ['bridges']\n"
        )
    };
    let hub = Cluster::builder().name("hub").config(&access("spoke", "down.open", "up.open")).start();
    let bridge = format!(
        "[[bridge]]\nname = 'b'\nuri = '{}'\nduplex = true\nstatic_include = ['queue://up.>', 'queue://home']\n\
         user = 'spoke'\npassword = 'p'\nlocal_user = 'hub'",
        hub.master().grpc_url()
    );
    let spoke = Cluster::builder().name("spoke").config(&(access("hub", "up.>", "down.>") + &bridge)).start();
    let runtime = Runtime::new().unwrap();
    let [at_hub, at_spoke] =
        [&hub, &spoke].map(|it| runtime.block_on(log_in(it.master(), "app", "p")).unwrap());
    runtime.block_on(at_spoke.send(Message::new("home,up.closed,up.open", "up"))).unwrap();
    runtime.block_on(at_hub.send(Message::new("down.closed,down.open", "down"))).unwrap();
    let mut consumer = runtime.block_on(at_spoke.subscribe(Subscription::new("down.>"))).unwrap();
    let mut next = || runtime.block_on(consumer.recv()).unwrap().message.destination.clone();

    assert_eq!(next(), "queue://down.open");
    let refusal = spoke.master().await_log("a message was refused and stays here");
    assert_mentions(&refusal, &["has no write permission on queue", "up.closed"]);
    wait_until("what is allowed to cross", || hub.queue("up.open")["ready"] == 1);
    assert!(hub.queue("up.closed").is_null() && hub.queue("home").is_null());
    assert_eq!([&hub.queue("down.closed")["ready"], &spoke.queue("home")["ready"]], [1, 1]);
    assert_eq!(spoke.queue("home")["consumers"], 0);

    edit(hub.master(), ["down.open", "down.>"], RELOADED);
    assert_eq!(next(), "queue://down.closed");
}
