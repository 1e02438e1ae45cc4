//! A PostgreSQL server for one test: the installed programs, a temporary directory and a free port on loopback.
//!
//! The seam suite includes this file, and so does the harness in `tests`.
#![allow(dead_code, reason = "each of them uses a part")]

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use tokio::net::TcpSocket;

pub const PASSWORD: &str = "swordfish";
/// PostgreSQL does not run as root.
const NOBODY: u32 = 65534;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Postgres {
    dir: TempDir,
    /// Bound but not listening, which keeps the port from other tests.
    port: TcpSocket,
    running: Mutex<Option<Child>>,
    /// Whether Ctrl-C passes its processes by.
    apart: bool,
}

/// Debian's newest, or else the one on the path.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = versions.map(|version| version.path().join("bin").join(name)).filter(|path| path.exists());
    found.max().unwrap_or_else(|| name.into())
}

pub fn is_installed() -> bool {
    Command::new(program("initdb")).arg("--version").output().is_ok()
}

fn run(command: &mut Command) -> Output {
    command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; install PostgreSQL"))
}

#[track_caller]
fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

impl Postgres {
    /// The role `mq` is no superuser, and owns the database `mq`.
    ///
    /// Its password is an MD5 hash. In a debug build, SCRAM takes so long that a node's logins hold up its heartbeat.
    pub fn start() -> Self {
        Self::found(false)
    }

    /// The same, for a caller that catches Ctrl-C and stops the server itself.
    pub fn start_apart() -> Self {
        Self::found(true)
    }

    fn found(apart: bool) -> Self {
        let dir = tempfile::Builder::new().prefix("ferrymq-postgres-").tempdir().unwrap();
        if geteuid().is_root() {
            chown(dir.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let port = TcpSocket::new_v4().unwrap();
        port.set_reuseaddr(true).unwrap();
        port.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let server = Self { dir, port, running: Mutex::default(), apart };
        let auth = ["--auth-local=trust", "--auth-host=md5", "--username=admin"];
        succeeded(run(server.command("initdb").args(auth).args(["--no-sync", "--encoding=UTF8", "data"])));
        server.resume();
        let role = format!("CREATE ROLE mq LOGIN PASSWORD '{PASSWORD}'");
        succeeded(server.psql("postgres", &[&role, "CREATE DATABASE mq OWNER mq STRATEGY file_copy"]));
        server
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(program(name));
        command.current_dir(&self.dir).env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        if self.apart {
            command.process_group(0);
        }
        command
    }

    /// Has the role log in as on a server with default settings.
    pub fn with_scram(self) -> Self {
        self.sql(&format!("SET password_encryption = 'scram-sha-256'; ALTER ROLE mq PASSWORD '{PASSWORD}'"));
        self
    }

    /// `pem` holds a certificate and its key.
    pub fn offer_tls(&self, pem: &str) {
        let file = self.dir.path().join("server.pem");
        fs::write(&file, pem).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
        if geteuid().is_root() {
            chown(&file, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        for setting in ["ssl_cert_file = '../server.pem'", "ssl_key_file = '../server.pem'", "ssl = on"] {
            self.sql(&format!("ALTER SYSTEM SET {setting}"));
        }
        self.sql("SELECT pg_reload_conf()");
    }

    pub fn address(&self) -> SocketAddr {
        self.port.local_addr().unwrap()
    }

    pub fn url(&self) -> String {
        format!("postgres://mq:{PASSWORD}@{}/mq", self.address())
    }

    fn psql(&self, database: &str, statements: &[&str]) -> Output {
        let mut psql = self.command("psql");
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-U", "admin", "-d", database, "-h"])
            .arg(self.dir.path());
        psql.args(["-p", &self.address().port().to_string()]);
        run(psql.args(statements.iter().flat_map(|statement| ["-c", statement])))
    }

    /// Runs a statement as the superuser, and returns what it prints.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        succeeded(self.psql("mq", &[statement]))
    }

    /// The tables of the database `mq`, as a script.
    pub fn dump(&self) -> Vec<u8> {
        let mut dump = self.command("pg_dump");
        dump.args(["-U", "admin", "-d", "mq", "-p", &self.address().port().to_string(), "-h"])
            .arg(self.dir.path());
        // An older psql does not know these lines.
        let is_portable = |line: &&str| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict");
        Vec::from_iter(succeeded(run(&mut dump)).lines().filter(is_portable)).join("\n").into_bytes()
    }

    /// Replaces the tables with those of a dump.
    #[track_caller]
    pub fn load(&self, dump: &[u8]) {
        fs::write(self.dir.path().join("dump.sql"), dump).unwrap();
        let empty = "DROP SCHEMA public CASCADE; CREATE SCHEMA public AUTHORIZATION mq";
        succeeded(self.psql("mq", &[empty, "\\i dump.sql"]));
    }

    /// Starts it again, and returns once it takes connections.
    pub fn resume(&self) {
        let log = self.dir.path().join("log");
        let mut server = self.command("postgres");
        server.args(["-D", "data", "-h", "127.0.0.1", "-p", &self.address().port().to_string(), "-k"]);
        server.arg(self.dir.path()).args(["-c", "shared_buffers=32MB", "-c", "max_connections=40"]);
        let server = server.stdin(Stdio::null()).stderr(File::create(&log).unwrap()).spawn().unwrap();
        assert!(self.running.lock().unwrap().replace(server).is_none(), "PostgreSQL is running");
        let started = Instant::now();
        while !self.psql("postgres", &["SELECT"]).status.success() {
            assert!(started.elapsed() < PATIENCE, "{}", fs::read_to_string(&log).unwrap());
            thread::sleep(Duration::from_millis(50));
        }
    }

    /// Stops it as a crash does: what it has not written to its log is gone.
    pub fn crash(&self) {
        if let Some(mut server) = self.running.lock().unwrap_or_else(PoisonError::into_inner).take() {
            kill_process(Pid::from_child(&server), Signal::QUIT).unwrap();
            server.wait().unwrap();
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
        if thread::panicking() {
            let log = fs::read_to_string(self.dir.path().join("log")).unwrap_or_default();
            let last: Vec<_> = log.lines().rev().take(30).collect();
            eprintln!("===== PostgreSQL");
            last.iter().rev().for_each(|line| eprintln!("{line:.200}"));
        }
    }
}
