//! `ferrymq init`: a folder of files for each node of a new Raft broker, and what its operator keeps.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use clap::builder::NonEmptyStringValueParser;
use ferrymq_broker::Password;

use super::Failure;
use super::certs::{CA_DAYS, DAY, DAYS, node_stem, trust_store_advice};
use super::output::{self, shell_word};
use crate::config::parse_host;
use crate::tls::issue::Authority;

const OPENWIRE_PORT: u16 = 61616;
const PEER_PORT: u16 = 61621;
const HTTP_PORT: u16 = 8161;
const ADMIN: &str = "admin";

#[derive(clap::Args)]
pub struct Command {
    /// Each node's name, and the host name or address by which its peers and clients reach it.
    #[arg(long, required = true, value_delimiter = ',', value_name = "a=HOST,b=HOST,c=HOST", value_parser = node)]
    nodes: Vec<Node>,
    /// A new or empty directory.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The broker's name.
    #[arg(long, default_value = "ferrymq", value_parser = name)]
    name: String,
    /// Further names or addresses for every node's certificate, such as a load balancer's.
    #[arg(long, value_delimiter = ',', value_name = "HOST", value_parser = host)]
    alias: Vec<Host>,
    /// Where each node keeps its messages [default: /var/lib/ferrymq, or on loopback beside its file].
    #[arg(long, value_name = "DIR", value_parser = NonEmptyStringValueParser::new())]
    data_dir: Option<String>,
}

#[derive(Clone)]
struct Node {
    name: String,
    host: Host,
}

#[derive(Clone, PartialEq)]
struct Host(String);

impl Host {
    fn ip(&self) -> Option<IpAddr> {
        self.0.parse().ok()
    }

    fn is_ipv6(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_ipv6())
    }

    fn is_loopback(&self) -> bool {
        self.0 == "localhost" || self.ip().is_some_and(|ip| ip.is_loopback())
    }

    fn at(&self, port: u16) -> String {
        if self.is_ipv6() { format!("[{}]:{port}", self.0) } else { format!("{}:{port}", self.0) }
    }
}

/// It names a file or a folder too, and having no dot keeps it apart from the others.
fn name(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let fits = is_plain && (1..=64).contains(&text.len()) && !text.starts_with('-');
    fits.then(|| text.to_owned()).ok_or("a name is 1 to 64 letters, digits, '_' or, after the first, '-'")
}

fn host(text: &str) -> Result<Host, String> {
    let host = parse_host(text.trim().trim_end_matches('.')).map(Host).ok_or_else(|| {
        format!("{text:?} is not a host name or an IP address; leave out any scheme or port")
    })?;
    if host.ip().is_some_and(|ip| ip.is_unspecified()) {
        return Err(format!("nobody can dial {text:?}; give the machine's own name or address"));
    }
    // Java takes no host with an underscore in a URL.
    let is_label = |label: &str| {
        (1..=63).contains(&label.len()) && !label.contains('_') && label.trim_matches('-') == label
    };
    if host.ip().is_none() && !host.0.split('.').all(is_label) {
        return Err(format!(
            "clients cannot dial {text:?}; between its dots a host name has 1 to 63 letters, digits or inner '-'"
        ));
    }
    Ok(host)
}

fn node(text: &str) -> Result<Node, String> {
    let (node, place) = text.split_once('=').ok_or("write each node as NAME=HOST: a=mq-a,b=mq-b,c=mq-c")?;
    Ok(Node { name: name(node)?, host: host(place)? })
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        self.check()?;
        let files = self.files()?;
        let out = &self.out;
        if fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Failure::new(format!(
                "{out:?} is not empty, so nothing was written; give --out a new directory"
            )));
        }
        save(out, &files).map_err(|error| Failure::new(format!("cannot write in {out:?}: {error}")))?;
        output::say(self.advice())
    }

    fn check(&self) -> Result<(), Failure> {
        for (count, Node { name, host }) in self.nodes.iter().enumerate() {
            for other in &self.nodes[..count] {
                let mistake = if other.name == *name {
                    format!("{name} is named twice; give each node once")
                } else if other.host == *host {
                    format!(
                        "{} and {name} are both at {}; give each its own host, or on one machine 127.0.0.2, \
                         127.0.0.3 and so on",
                        other.name, host.0
                    )
                } else if other.host.is_loopback() != host.is_loopback() {
                    format!(
                        "of {} and {name} only one is on loopback, where the other cannot reach it; give each \
                         machine's own name or address",
                        other.name
                    )
                } else {
                    continue;
                };
                return Err(Failure::mistake(mistake));
            }
        }
        let shared = self.data_dir.as_ref().filter(|dir| dir.starts_with('/') && self.is_local());
        match shared {
            Some(dir) if self.nodes.len() > 1 => Err(Failure::mistake(format!(
                "nodes on one machine cannot share {dir:?}; give --data-dir a path that starts at each node's folder"
            ))),
            _ => Ok(()),
        }
    }

    /// Whether the nodes share one machine.
    fn is_local(&self) -> bool {
        self.nodes[0].host.is_loopback()
    }

    /// By their paths in `out`. The CA is where `ferrymq certs --dir` looks, and a node's files have the names that
    /// it gives them.
    fn files(&self) -> Result<Vec<(String, String)>, Failure> {
        let (authority, ca) = Authority::create(DAY * CA_DAYS)?;
        let password = new_password()?;
        let hash = password.hash();
        let mut files = Vec::new();
        for node in &self.nodes {
            let mut hosts = vec![node.host.0.clone()];
            hosts.extend(self.alias.iter().filter(|alias| **alias != node.host).map(|alias| alias.0.clone()));
            let issued = authority.node(&self.name, &node.name, &hosts, DAY * DAYS)?;
            let (folder, stem) = (&node.name, node_stem(&self.name, &node.name));
            files.extend([
                (format!("{folder}/ferrymq.toml"), self.configuration(node, &stem, &hash)),
                (format!("{folder}/{stem}.pem"), issued.cert),
                (format!("{folder}/{stem}.key"), issued.key),
                (format!("{folder}/ca.pem"), ca.cert.clone()),
            ]);
        }
        files.extend([
            ("ca.pem".to_owned(), ca.cert),
            ("ca.key".to_owned(), ca.key),
            (format!("{ADMIN}.password"), password.0 + "\n"),
            (format!("{ADMIN}.env"), self.environment()?),
        ]);
        Ok(files)
    }

    fn configuration(&self, node: &Node, stem: &str, hash: &str) -> String {
        // Every interface, since a cloud machine often does not own the address by which it is reached.
        let (listen, usual_dir) = match &node.host {
            host if host.is_loopback() => (host.clone(), "data"),
            host if host.is_ipv6() => (Host("::".to_owned()), "/var/lib/ferrymq"),
            _ => (Host("0.0.0.0".to_owned()), "/var/lib/ferrymq"),
        };
        let data_dir = toml::Value::from(self.data_dir.as_deref().unwrap_or(usual_dir).replace("${", "$${"));
        let peer = |Node { name, host }: &Node| format!("{name} = \"{}\"", host.at(PEER_PORT));
        format!(
            include_str!("init.toml.in"),
            broker = self.name,
            data_dir = data_dir,
            address = listen.0,
            node = node.name,
            peers = Vec::from_iter(self.nodes.iter().map(peer)).join(", "),
            bind = listen.at(PEER_PORT),
            stem = stem,
            admin = ADMIN,
            hash = hash,
        )
    }

    fn console(&self) -> String {
        format!("https://{}", self.nodes[0].host.at(HTTP_PORT))
    }

    fn environment(&self) -> io::Result<String> {
        let out = path::absolute(&self.out)?;
        Ok(format!(
            "# Source this file, and ferrymq commands call the broker as its administrator.\n\
             export FERRYMQ_URL={}\n\
             export FERRYMQ_TLS_CA={}\n\
             export FERRYMQ_USER={ADMIN}\n\
             export FERRYMQ_PASSWORD_FILE={}\n",
            shell_word(self.console()),
            shell_word(out.join("ca.pem")),
            shell_word(out.join(format!("{ADMIN}.password"))),
        ))
    }

    fn advice(&self) -> String {
        let Self { nodes, out, name, .. } = self;
        let file = |name: &str| shell_word(out.join(name));
        let folder = |Node { name, host }: &Node| format!("  {}/  for {}\n", file(name), host.0);
        let url = |node: &Node| format!("ssl://{}", node.host.at(OPENWIRE_PORT));
        let start = if self.is_local() {
            format!("Start each node:\n\n  ferrymq serve --config {}/ferrymq.toml", file(&nodes[0].name))
        } else {
            "Copy each folder to its host, and there:\n\n  \
             sudo install -m 640 -g ferrymq -t /etc/ferrymq FOLDER/*\n  sudo systemctl enable --now ferrymq"
                .to_owned()
        };
        let caution = match nodes.len() {
            1 => "\nOne node survives no loss; three survive the loss of one.\n".to_owned(),
            count if count % 2 == 0 => {
                format!("\n{count} nodes survive no more losses than {} would.\n", count - 1)
            }
            _ => String::new(),
        };
        format!(
            "Wrote the files of the broker {name:?}:\n\n{folders}{caution}\n{start}\n\n\
             The broker forms once every node is up. Then:\n\n  . {environment}\n  ferrymq cluster members\n\n\
             Clients   failover:({urls})\n\
             Console   {console}\n\
             User      {ADMIN}, with the password in {password}\n\
             CA        {ca}; keep {ca_key} safe, and off the nodes\n\n\
             A Java client trusts the CA with:\n\n{trust}",
            folders = String::from_iter(nodes.iter().map(folder)),
            environment = file(&format!("{ADMIN}.env")),
            urls = Vec::from_iter(nodes.iter().map(url)).join(","),
            console = self.console(),
            password = file(&format!("{ADMIN}.password")),
            ca = file("ca.pem"),
            ca_key = file("ca.key"),
            trust = trust_store_advice(&file("ca.pem")),
        )
    }
}

/// In hexadecimal, which no URL or shell needs quoted.
fn new_password() -> Result<Password, Failure> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| Failure::new(format!("cannot draw a password: {error}")))?;
    Ok(Password(format!("{:032x}", u128::from_le_bytes(bytes))))
}

/// Only their owner can read the files. None is overwritten.
fn save(out: &Path, files: &[(String, String)]) -> io::Result<()> {
    let make = |dir: &Path| DirBuilder::new().recursive(true).mode(0o700).create(dir);
    fs::create_dir_all(out)?;
    fs::set_permissions(out, Permissions::from_mode(0o700))?;
    for (name, text) in files {
        let path = out.join(name);
        path.parent().map(make).transpose()?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
    }
    Ok(())
}
