//! `[[user]]`, at the master and through a standby, for the project's own clients and for bridges.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use ferrymq_tests::{Cluster, Node, PATIENCE, Process, ferrymq, wait_until};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::assert_mentions;

const ONE_USER: &str = "[[user]]\nname = 'spoke'\npassword = 's3cret'\n[limits]\nlogin_timeout = '2s'";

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
    let hub = Cluster::builder().name("hub").config(ONE_USER).start();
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
    let known = spoke("known", "user = 'spoke'\npassword = 's3cret'");
    wait_until("the message to cross", || hub.queue("orders")["ready"] == 1);
    assert_logs_no_secret(&hub);

    // A connection that is refused ends at the login timeout, though its client stays. Those that logged in go on.
    let url = hub.master().grpc_url();
    let login = ["--user", "spoke", "--password", "s3cret", "--brokerUrl", &url];
    let arguments = ["consumer", "--destination", "orders", "--messageCount", "2"];
    let mut consumer = Process::spawn(ferrymq().args(arguments).args(login));
    wait_until("the consumer", || hub.queue("orders")["consumers"] == 1);
    let mut answer = Vec::new();
    open_without_login(hub.master()).read_to_end(&mut answer).expect("the broker hangs up");
    assert_mentions(&String::from_utf8_lossy(&answer), &["the user name or the password is wrong"]);
    let log = known.master().log();
    assert_eq!(produce(&known.master().url(), &[]).0, Some(0));
    assert_eq!(consumer.wait(PATIENCE).code(), Some(0));
    assert_eq!(log.matches("bridge is up").count(), 1, "{log}");
}

/// Calls `Session` with an empty `Open`, in HTTP/2 written by hand: a library would hang up by itself.
fn open_without_login(node: &Node) -> TcpStream {
    let frame = |kind, flags, stream, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let headers = b"\x83\x86\x04\x1e/ferrymq.client.Broker/Session\x0f\x10\x10application/grpc";
    let frames = [frame(4, 0, 0, &[]), frame(1, 4, 1, headers), frame(0, 0, 1, &[0, 0, 0, 0, 2, 0x12, 0])];
    let mut socket = TcpStream::connect(node.grpc).unwrap();
    // Shorter than the time after which unanswered pings would end it.
    socket.set_read_timeout(Some(Duration::from_secs(15))).unwrap();
    socket.write_all(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &frames.concat()[..]].concat()).unwrap();
    socket
}

#[test]
fn thousands_of_logins_after_a_failover_are_answered_and_cause_no_election() {
    const CLIENTS: usize = 2000;
    let file = tempfile::NamedTempFile::new().unwrap();
    let hash = |password: &str| {
        fs::write(&file, password).unwrap();
        let made = ferrymq().arg("hash-password").stdin(File::open(&file).unwrap()).output().unwrap();
        String::from_utf8(made.stdout).unwrap().trim().to_owned()
    };
    let (unused, used) = (hash("s3cret new"), hash("s3cret"));
    let user =
        |n| format!("[[user]]\nname = 'app{n}'\npassword_hash = '{unused}'\nold_password_hash = '{used}'\n");
    let config = String::from_iter((0..4).map(user)) + "[limits]\nlogin_timeout = '60s'";
    let cluster =
        Cluster::builder().raft(3).ha("election_timeout = '5s'\nkeep_alive = '30s'").config(&config).start();
    cluster.master().kill();
    cluster.await_ready();
    let (master, standby) = (cluster.master(), cluster.standbys()[0]);
    let epoch = master.status()["epoch"].clone();

    // Every tenth client has a stale password, and goes through the standby.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let connect = |number: usize| {
        let (node, password) =
            if number.is_multiple_of(10) { (standby, "stale") } else { (master, "s3cret") };
        let mut socket = TcpStream::connect(node.stomp).unwrap();
        socket
            .write_all(format!("CONNECT\nlogin:app{}\npasscode:{password}\n\n\0", number % 4).as_bytes())
            .unwrap();
        socket
    };
    let started = Instant::now();
    let sockets = Vec::from_iter((0..CLIENTS).map(connect));
    assert_eq!(produce(&master.url(), &["app0", "s3cret new"]).0, Some(0));
    for (number, mut socket) in sockets.iter().enumerate() {
        let mut answer = [0; 5];
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.read_exact(&mut answer).unwrap();
        assert_eq!(&answer, if number.is_multiple_of(10) { b"ERROR" } else { b"CONNE" });
    }
    println!("{CLIENTS} logins took {:?}", started.elapsed());
    assert_eq!(master.status()["epoch"], epoch);
}

#[test]
fn no_listener_takes_much_from_a_client_that_has_not_logged_in() {
    let hub = Cluster::builder().config(ONE_USER).start();
    let node = hub.master();
    // Each start is valid, and asks for all that follows. For gRPC that is frames of a kind to be skipped.
    let skipped = [&[0, 0x40, 0, 0xf0, 0, 0, 0, 0, 0][..], &[0; 0x4000]].concat();
    let floods: [(_, &[u8], &[u8]); 6] = [
        (node.openwire, &[4, 0, 0, 0, 1], &[0; 0x4000]),
        (node.amqp, b"AMQP\0\0\x09\x01\x01\0\0\x04\0\0\0", &[0; 0x4000]),
        (node.amqp, b"AMQP\x03\x01\0\0\x04\0\0\0\x02\x01\0\0", &[0; 0x4000]),
        (node.stomp, b"CONNECT\ncontent-length:67108864\n\n", &[b'a'; 0x4000]),
        (
            node.http,
            b"POST /api/v1/session HTTP/1.1\r\nhost: localhost\r\ncontent-length: 67108864\r\n\r\n",
            &[b'a'; 0x4000],
        ),
        (node.grpc, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0", &skipped),
    ];
    let peak_kib = || {
        let status = fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    for (address, start, piece) in floods {
        let before = peak_kib();
        let mut socket = TcpStream::connect(address).unwrap();
        socket.write_all(start).unwrap();
        // 64 MiB, which no socket buffers hold. AMQP and STOMP discard for a moment, so that their refusal is read.
        let is_cut_off = (0..4096).any(|_| socket.write_all(piece).is_err());
        assert!(is_cut_off || [node.amqp, node.stomp].contains(&address), "{address}");
        assert!(peak_kib() < before + (24 << 10), "{address}");
    }
    assert_eq!(produce(&node.grpc_url(), &["spoke", "s3cret"]).0, Some(0));
}
