//! `ferrymq init`: its files make a broker as they are, and its mistakes write nothing.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use ferrymq_tests::{Process, ferrymq};

use crate::assert_mentions;

fn init(out: &Path, arguments: &[&str]) -> (Option<i32>, Process) {
    Process::run(ferrymq().arg("init").args(arguments).arg("--out").arg(out))
}

/// Runs `ferrymq` in a shell that has read `admin.env`.
fn as_admin(out: &Path, arguments: &str) -> (Option<i32>, Process) {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#". "$0" && exec "$@""#]).arg(out.join("admin.env")).arg(ferrymq().get_program());
    Process::run(shell.args(arguments.split(' ')))
}

#[test]
fn the_files_make_a_broker_with_tls_that_only_its_administrator_enters() {
    let dir = tempfile::tempdir().unwrap();
    let out = dir.path().join("ann's $HOME");
    // The ports are the usual ones, so the addresses are this test's own.
    let subnet = format!("127.{}.{}", fastrand::u8(1..), fastrand::u8(..));
    let nodes = format!("a={subnet}.1,b={subnet}.2,c={subnet}.3");
    let (code, process) = init(&out, &["--name", "orders", "--nodes", &nodes]);
    assert_eq!(code, Some(0));
    let url = format!("failover:(ssl://{subnet}.1:61616,ssl://{subnet}.2:61616,ssl://{subnet}.3:61616)");
    assert_mentions(&process.stdout(), &[&url]);

    let password = fs::read_to_string(out.join("admin.password")).unwrap();
    assert!(!process.stdout().contains(password.trim()));
    for secret in ["", "ca.key", "admin.password", "a", "a/orders-a.key", "a/ferrymq.toml"] {
        assert_eq!(fs::metadata(out.join(secret)).unwrap().permissions().mode() & 0o077, 0, "{secret}");
    }
    let mut given =
        Vec::from_iter(fs::read_dir(out.join("b")).unwrap().map(|file| file.unwrap().file_name()));
    given.sort();
    assert_eq!(given, ["ca.pem", "ferrymq.toml", "orders-b.key", "orders-b.pem"]);
    assert!(!fs::read_to_string(out.join("b/ferrymq.toml")).unwrap().contains(password.trim()));

    let _nodes = ["a", "b", "c"].map(|node| {
        Process::spawn(
            ferrymq().args(["serve", "--supervised", "-c"]).arg(out.join(node).join("ferrymq.toml")),
        )
    });
    for command in ["ready --voter --wait 50s", &format!("producer --brokerUrl {url} --messageCount 3")] {
        assert_eq!(as_admin(&out, command).0, Some(0), "{command}");
    }
    assert_mentions(&as_admin(&out, "queue list --json").1.stdout(), &["\"ready\": 3"]);
    let stranger = ["queue", "list", "--url", &format!("https://{subnet}.2")];
    let (code, process) = Process::run(ferrymq().args(stranger).arg("--tls-ca").arg(out.join("ca.pem")));
    assert_eq!(code, Some(1));
    assert_mentions(&process.stderr(), &["log in"]);

    let renew = ["certs", "node", "--broker", "orders", "b=mq-b", "--dir"];
    assert_eq!(Process::run(ferrymq().args(renew).arg(&out)).0, Some(0));
    assert!(out.join("orders-b.key").exists());
}

#[test]
fn hosts_of_every_kind_give_valid_files_that_are_never_overwritten() {
    let dir = tempfile::tempdir().unwrap();
    let arguments =
        ["--nodes", "a=MQ-A.example.com., b=192.0.2.2,c=[2001:db8::3]", "--data-dir", "/srv/\"${mq}\"\\"];
    let (code, process) = init(dir.path(), &arguments);
    assert_eq!(code, Some(0));
    let url = "failover:(ssl://mq-a.example.com:61616,ssl://192.0.2.2:61616,ssl://[2001:db8::3]:61616)";
    assert_mentions(&process.stdout(), &[url, "systemctl enable"]);
    for (node, bind) in [("a", "0.0.0.0:61621"), ("c", "[::]:61621")] {
        let file = dir.path().join(node).join("ferrymq.toml");
        assert_eq!(Process::run(ferrymq().args(["check", "--config"]).arg(&file)).0, Some(0));
        assert_mentions(&fs::read_to_string(file).unwrap(), &[bind]);
    }

    let key = fs::read(dir.path().join("ca.key")).unwrap();
    let (code, process) = init(dir.path(), &arguments);
    assert_eq!(code, Some(1));
    assert_mentions(&process.stderr(), &["is not empty"]);
    assert_eq!(fs::read(dir.path().join("ca.key")).unwrap(), key);
}

#[test]
fn a_mistake_in_the_nodes_is_named_and_writes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let out = dir.path().join("out");
    for (nodes, remedy) in [
        ("mq-a,mq-b", "NAME=HOST"),
        ("a=mq-a:61616", "leave out any scheme or port"),
        ("a=mq_a", "letters, digits or inner '-'"),
        ("a=0.0.0.0", "nobody can dial"),
        ("../a=mq-a", "a name is"),
        ("a=mq-a,a=mq-b", "named twice"),
        ("a=mq,b=MQ", "give each its own host"),
        ("a=localhost,b=mq-b", "only one is on loopback"),
        ("a=127.0.0.2,b=127.0.0.3", "cannot share"),
    ] {
        let (code, process) = init(&out, &["--nodes", nodes, "--data-dir", "/srv/mq"]);
        assert_eq!(code, Some(2), "{nodes}");
        assert_mentions(&process.stderr(), &[remedy]);
        assert!(!out.exists());
    }
}
