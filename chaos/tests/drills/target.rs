//! `--target`, against local processes that only shell commands control.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use ferrymq_tests::{Cluster, Node, Signal, WATCHER, ferrymq, http_get, wait_for, wait_until};
use serde_json::Value;

use crate::{Chaos, assert_mentions};

const START: &str =
    r#""$FERRYMQ" serve --supervised --config $NODE.toml <leash >>log 2>&1 & echo $! >$NODE.pid"#;
const COMMANDS: &str = r#"
start = 'START'
kill = 'kill -KILL $(cat $NODE.pid) && flock $NODE/lock true'
stop = 'kill -TERM $(cat $NODE.pid) && flock $NODE/lock true'
freeze = 'kill -STOP $(cat $NODE.pid) && touch frozen'
thaw = 'kill -CONT $(cat $NODE.pid)'
"#;

struct Broker {
    /// The nodes' standard input, so they end when this is dropped.
    leash: Option<File>,
    cluster: Cluster,
}

impl Broker {
    fn start() -> Self {
        let users = format!("[[user]]\nname = 'drill'\npassword = 'secret'\nrole = 'viewer'\n{WATCHER}");
        let cluster = Cluster::builder().raft(3).config(&users).prepare();
        let shell = |script: &str, node: &str| {
            let mut shell = Command::new("sh");
            shell.args(["-c", script]).env("NODE", node).env("FERRYMQ", ferrymq().get_program());
            assert!(shell.current_dir(cluster.dir()).status().unwrap().success());
        };
        shell("mkfifo leash", "");
        let leash = Some(File::options().read(true).write(true).open(cluster.dir().join("leash")).unwrap());
        cluster.nodes().iter().for_each(|node| shell(START, &node.name));
        let broker = Self { leash, cluster };
        broker.await_health();
        broker
    }

    #[track_caller]
    fn await_health(&self) {
        let is_ready = |node| get(node, "/readyz?voter").is_some();
        wait_until("every node to be ready", || self.cluster.nodes().iter().all(is_ready));
    }

    fn drill(&self, commands: &str, words: &str) -> Chaos {
        self.drill_with("secret", commands, words)
    }

    fn drill_with(&self, password: &str, commands: &str, words: &str) -> Chaos {
        let mut text = format!("user = 'drill'\n[commands]\n{}\n", commands.replace("START", START));
        for node @ Node { amqp, .. } in self.cluster.nodes() {
            let (name, http, openwire, grpc) = (&node.name, node.http_url(), node.url(), node.grpc_url());
            text += &format!(
                "[[node]]\nname = '{name}'\nhttp = '{http}'\nopenwire = '{openwire}'\ngrpc = '{grpc}'\namqp = '{amqp}'\n"
            );
        }
        let file = self.cluster.dir().join("target.toml");
        fs::write(&file, text).unwrap();
        let words = format!("run {words} --rate 100 --target");
        Chaos::start(&words, |it| {
            it.arg(file).env("FERRYMQ_PASSWORD", password).env("FERRYMQ", ferrymq().get_program())
        })
    }

    /// Every node is back, and nothing of the drill is stored.
    #[track_caller]
    fn assert_left_as_found(&self) {
        self.await_health();
        let mut nodes = self.cluster.nodes().iter().cycle();
        let storage = wait_for("the master's inventory", || {
            let node = nodes.next()?;
            get(node, "/api/v1/status").filter(|status| status["role"] == "master")?;
            get(node, "/api/v1/storage")
        });
        assert!(!storage.to_string().contains("ferrymq-chaos"), "{storage}");
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.leash = None;
        // Each holds the lock of its directory until it has ended.
        for node in self.cluster.nodes().iter().filter(|_| !std::thread::panicking()) {
            Command::new("flock")
                .args(["--timeout", "60"])
                .arg(node.data_dir.join("lock"))
                .arg("true")
                .status()
                .ok();
        }
    }
}

fn get(node: &Node, path: &str) -> Option<Value> {
    http_get(&(node.http_url() + path)).and_then(|(code, body)| (code == 200).then_some(body))
}

#[test]
fn it_shows_its_commands_and_runs_them_only_after_a_yes() {
    let broker = Broker::start();
    let pids = || {
        Vec::from_iter(
            broker.cluster.nodes().iter().map(|node| get(node, "/api/v1/status").unwrap()["pid"].take()),
        )
    };
    let before = pids();
    let mut refused = broker.drill(COMMANDS, "all");
    writeln!(refused.process.stdin(), "no").unwrap();
    let shown =
        ["Leaving out partition-master", "kill, with NODE as a or b or c:", "kill -KILL", "nothing was done"];
    assert_mentions(&refused.exits(2), &shown);
    assert_mentions(&broker.drill(COMMANDS, "partition-master").exits(2), &["needs the command `isolate`"]);
    assert_mentions(&broker.drill(COMMANDS, "power-loss").exits(2), &["only on nodes that this tool starts"]);
    assert_mentions(&broker.drill_with("wrong", COMMANDS, "all --yes").exits(2), &["refuses the login"]);
    assert_eq!(pids(), before);

    let mut chaos = broker.drill(COMMANDS, "kill-master rolling-restart --duration 0s");
    writeln!(chaos.process.stdin(), "yes").unwrap();
    assert_mentions(&chaos.exits(0), &["2 passed"]);
    broker.assert_left_as_found();
    assert!(pids().iter().all(|pid| !before.contains(pid)));
}

#[test]
fn what_it_has_broken_is_healed_after_ctrl_c_and_after_a_failed_command() {
    let broker = Broker::start();
    let slow =
        COMMANDS.replace("touch frozen", "touch frozen && until [ -e interrupted ]; do sleep 0.1; done");
    let mut chaos = broker.drill(&slow, "freeze-master --yes");
    wait_until("a node to be frozen", || broker.cluster.dir().join("frozen").exists());
    chaos.process.signal(Signal::INT);
    fs::write(broker.cluster.dir().join("interrupted"), "").unwrap();
    assert_mentions(&chaos.exits(130), &["ran the command to thaw"]);
    broker.assert_left_as_found();

    let failing = COMMANDS.replace("lock true", "lock true; echo connection lost >&2; false");
    let said = broker.drill(&failing, "kill-master --yes --runs 2").exits(2);
    assert_mentions(&said, &["connection lost", "ran the command to start", "1 not run"]);
    broker.assert_left_as_found();
}

#[test]
fn a_command_that_does_nothing_fails_the_drill() {
    let broker = Broker::start();
    let said = broker.drill("kill = 'true'\nstart = 'true'", "kill-standby --yes --duration 0s").exits(1);
    assert_mentions(&said, &["kill-standby had no effect that could be seen"]);
}
