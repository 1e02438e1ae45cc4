//! What Kubernetes does to a node: names that are late, wrong or stale, all nodes at once, a new volume, a cgroup.
//!
//! Each node sees a hosts file and a cgroup tree of its own, and asks no name server.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ferrymq_tests::{Builder, Cluster, Node, Signal, ferrymq, wait_until};

use crate::assert_mentions;
use crate::client::{Connection, KIB, MIB, assert_holds, send};
use crate::members::{raft, transfer};
use crate::traffic::Traffic;

/// Calls between loopback addresses come from this one, so only a node that listens here is found by its calls.
const CALLERS: u8 = 1;

struct Pods(Cluster);

impl Pods {
    /// The nodes go by their names, which do not resolve yet. `port` gives each one's peer port.
    fn prepare(builder: Builder, port: fn(&Cluster, &Node) -> u16) -> Self {
        let pods = Self(builder.prepare());
        let Self(cluster) = &pods;
        for node in cluster.nodes() {
            let mut text = fs::read_to_string(&node.config).unwrap();
            for peer in cluster.nodes() {
                let named = format!("\"pod-{}:{}\"", peer.name, port(cluster, peer));
                text = text.replace(&format!("\"{}\"", peer.peer), &named);
            }
            let bind = format!(
                "[ha]\nbind = '${{POD_IP}}:{}'\nsecret = 'sixteen bytes or more'\n",
                port(cluster, node)
            );
            fs::write(&node.config, text.replace("[ha]\n", &bind)).unwrap();
            fs::create_dir_all(pods.files(node).join("cgroup")).unwrap();
            fs::write(pods.files(node).join("nsswitch.conf"), "hosts: files\n").unwrap();
            pods.resolve(node, &[]);
        }
        pods
    }

    /// As in a StatefulSet, all have the same port.
    fn three() -> Self {
        Self::prepare(raft(3), |cluster, _| cluster.nodes()[0].peer.port())
    }

    fn nodes(&self) -> [&Node; 3] {
        [0, 1, 2].map(|index| &self.0.nodes()[index])
    }

    fn files(&self, node: &Node) -> PathBuf {
        self.0.dir().join(format!("pod-{}", node.name))
    }

    /// For `node`, the names of a, b and c lead to these hosts of 127.0.0.0/24.
    fn resolve(&self, node: &Node, hosts: &[u8]) {
        let lines = ('a'..).zip(hosts).map(|(name, host)| format!("127.0.0.{host} pod-{name}\n"));
        fs::write(self.files(node).join("hosts"), String::from_iter(lines)).unwrap();
    }

    fn resolve_everywhere(&self, hosts: &[u8]) {
        self.0.nodes().iter().for_each(|node| self.resolve(node, hosts));
    }

    fn start(&self, node: &Node, host: u8) {
        node.spawn_with(confined(&self.files(node), host));
        node.status();
    }

    fn start_all(&self, hosts: &[u8]) {
        self.0.nodes().iter().zip(hosts).for_each(|(node, &host)| self.start(node, host));
    }

    fn run(self, hosts: &[u8]) -> Self {
        self.resolve_everywhere(hosts);
        self.start_all(hosts);
        self.0.await_ready();
        self
    }
}

fn confined(files: &Path, host: u8) -> Command {
    const MOUNTS: &str = r#"for file in hosts nsswitch.conf; do mount --bind "$0/$file" /etc/$file; done
        mount --bind "$0/cgroup" /sys/fs/cgroup
        exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", MOUNTS]).arg(files).arg(ferrymq().get_program());
    command.env("POD_IP", format!("127.0.0.{host}"));
    command
}

#[test]
#[ignore = "needs the right to make a mount namespace; run tests/run"]
fn nodes_found_a_broker_once_names_that_were_missing_or_their_own_lead_to_their_peers() {
    let pods = Pods::three();
    let [a, b, c] = pods.nodes();
    pods.start_all(&[2, 3, 4]);
    a.await_log(r#"waiting to hear from ["b", "c"]"#);
    for (node, own) in [(a, 2), (b, 3), (c, 4)] {
        pods.resolve(node, &[own; 3]);
    }
    a.await_log(r#"node "a" called node "c" but reached node "a""#);
    for node in pods.nodes() {
        assert_eq!(["/healthz", "/readyz"].map(|path| node.get(path).0), [200, 503]);
    }
    pods.resolve_everywhere(&[2, 3, 4]);
    pods.0.await_ready();
    send(b, "q", 0..10);
    assert_holds(&pods.0, "q", 0..10);
}

#[test]
#[ignore = "needs the right to make a mount namespace; run tests/run"]
fn a_standby_that_takes_its_own_address_for_the_masters_is_unready_and_disturbs_nobody() {
    let pods = Pods::three().run(&[2, 3, 4]);
    let [a, b, _] = pods.nodes();
    if pods.0.master().name != a.name {
        transfer(&pods.0, a, a);
    }
    let epoch = a.status()["epoch"].clone();
    b.terminate();
    b.retire();
    pods.resolve(b, &[3, 3, 4]);
    pods.start(b, 3);
    b.await_log("cannot relay clients to pod-a");
    assert_eq!(b.get("/readyz"), (503, "this node cannot reach the master\n".into()));

    pods.resolve(b, &[2, 3, 4]);
    wait_until("b to be ready", || b.get("/readyz?voter").0 == 200);
    send(b, "q", 0..10);
    assert_eq!(a.status()["epoch"], epoch);
    assert!(!b.log().contains("has gone"), "the master was taken for dead");
}

#[test]
#[ignore = "needs the right to make a mount namespace; run tests/run"]
fn nodes_that_move_in_turn_find_each_other_while_their_names_are_stale_or_gone() {
    let pods = Pods::prepare(raft(3), |_, node| node.peer.port()).run(&[2, 3, 4]);
    let [a, b, c] = pods.nodes();
    pods.resolve(b, &[2, 3]);
    let traffic = Traffic::during(&pods.0, |traffic| {
        for node in [c, b] {
            node.terminate();
            node.retire();
            pods.start(node, CALLERS);
            pods.0.await_ready();
        }
        b.await_log(&format!("node \"c\" answers at {}", c.peer));
        c.await_log(&format!("node \"b\" answers at {}", b.peer));
        a.terminate();
        traffic.await_confirms();
        transfer(&pods.0, b, pods.0.standbys()[0]);
    });
    traffic.assert_nothing_lost(&pods.0);
}

#[test]
#[ignore = "needs the right to make a mount namespace; run tests/run"]
fn nodes_that_all_stop_at_once_come_back_on_each_others_addresses() {
    let pods = Pods::three().run(&[2, 3, 4]);
    let traffic = Traffic::during(&pods.0, |_| {
        pods.nodes().iter().for_each(|node| node.signal(Signal::TERM));
        assert_eq!(pods.nodes().map(|node| node.wait().code()), [Some(0); 3]);
        pods.start_all(&[3, 4, 2]);
        pods.nodes()[0].await_log(r#"node "a" called node "b" but reached node "a""#);
        pods.resolve_everywhere(&[3, 4, 2]);
        pods.0.await_ready();
    });
    traffic.assert_nothing_lost(&pods.0);
}

#[test]
#[ignore = "needs the right to make a mount namespace; run tests/run"]
fn the_founder_comes_back_on_a_new_volume_at_a_new_address_and_is_refilled() {
    let pods = Pods::three().run(&[2, 3, 4]);
    let [a, b, _] = pods.nodes();
    send(b, "q", 0..100);
    a.kill();
    a.wipe();
    fs::create_dir_all(a.data_dir.join("lost+found")).unwrap();
    pods.start(a, 5);
    a.await_log("the broker exists on");
    pods.resolve_everywhere(&[5, 3, 4]);
    transfer(&pods.0, b, a);
    assert_holds(&pods.0, "q", 0..100);
}

#[test]
#[ignore = "needs the right to make a mount namespace; run tests/run"]
fn limits_that_the_file_leaves_out_fit_the_cgroup() {
    let pods = Pods::prepare(raft(1).config("[limits]\ncache_bytes = '200MiB'"), |_, node| node.peer.port());
    let node = &pods.0.nodes()[0];
    let cgroup = pods.files(node).join("cgroup");
    fs::create_dir(cgroup.join("memory")).unwrap();
    for file in ["memory.max", "memory/memory.limit_in_bytes"] {
        fs::write(cgroup.join(file), format!("{}\n", 256 * MIB)).unwrap();
    }
    let pods = pods.run(&[2]);
    let node = pods.0.master();
    assert_mentions(&node.await_log("which lowers"), &["index_bytes to 64.0 MiB", "connections to 1024"]);
    assert_mentions(&node.await_log("which lowers"), &["transit_bytes to 32.0 MiB", "destinations to 8192"]);
    assert_mentions(&node.await_log("the kernel may kill"), &["limits.cache_bytes is over 8.0 MiB"]);
    let metrics = node.get("/metrics").1;
    let limit = metrics.as_str().unwrap().lines().find(|line| line.starts_with("ferrymq_index_limit_bytes"));
    assert!(limit.is_some_and(|line| line.ends_with(&format!(" {}.0", 64 * MIB))), "{limit:?}");

    let connection = Connection::open(node.openwire);
    let refusal = connection.wait(connection.offer("q", 0, 8 * MIB + 1)).unwrap_err();
    assert_mentions(&refusal.to_string(), &["limit"]);
    connection.send("q", 0..1, 8 * MIB - KIB);
}
