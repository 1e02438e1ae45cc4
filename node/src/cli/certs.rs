//! `ferrymq certs`: a directory with a CA, and the certificates that it has issued.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Failure, output};
use crate::config::parse_host;
use crate::tls::issue::{Authority, Issued};

pub(super) const DAY: Duration = Duration::from_secs(24 * 3600);
pub(super) const CA_DAYS: u32 = 3650;
pub(super) const DAYS: u32 = 730;

#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    action: Action,
    /// Where the CA is kept, and the certificates go.
    #[arg(long, global = true, default_value = "certs")]
    dir: PathBuf,
    /// How long the certificates of nodes and clients are valid.
    #[arg(long, global = true, default_value_t = DAYS, value_parser = clap::value_parser!(u32).range(1..=CA_DAYS.into()))]
    days: u32,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a CA, and a certificate for each node of a first broker.
    Init(Nodes),
    /// Add certificates for nodes, of this broker or of another.
    Node {
        #[command(flatten)]
        nodes: Nodes,
        /// Renew: overwrite the files of these nodes.
        #[arg(long)]
        replace: bool,
    },
    /// Add certificates with which clients log in.
    Client {
        /// The name of a user.
        #[arg(required = true, value_name = "USER", value_parser = file_name)]
        users: Vec<String>,
        /// Renew: overwrite the files of these clients.
        #[arg(long)]
        replace: bool,
    },
}

#[derive(clap::Args)]
struct Nodes {
    /// The broker's name, as at the top of its configuration.
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    broker: String,
    /// A node, and each host name or address by which clients reach it: a=mq-a.example.com,10.0.0.1
    #[arg(required = true, value_name = "NODE=HOST[,HOST]", value_parser = node)]
    nodes: Vec<(String, Vec<String>)>,
}

fn file_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-._@".contains(c));
    let fits = is_plain && (1..=64).contains(&text.len());
    fits.then(|| text.to_owned()).ok_or("a name is 1 to 64 letters, digits, '-', '.', '_' or '@'")
}

fn node(text: &str) -> Result<(String, Vec<String>), String> {
    let (name, hosts) =
        text.split_once('=').ok_or("write the node's name and its hosts: a=mq-a.example.com")?;
    let host = |host: &str| {
        let (wildcard, rest) = host.trim().strip_prefix("*.").map_or(("", host.trim()), |rest| ("*.", rest));
        match parse_host(rest) {
            Some(parsed) => Ok(format!("{wildcard}{}", parsed.trim_end_matches('.'))),
            None if host.contains('=') => {
                Err("put a space between nodes, and commas between one node's hosts".into())
            }
            None => Err(format!("{host:?} is not a host name or an IP address; leave out any port")),
        }
    };
    Ok((file_name(name.trim())?, hosts.split(',').map(host).collect::<Result<_, _>>()?))
}

impl Nodes {
    fn issue(&self, authority: &Authority, lifetime: Duration) -> Result<Vec<(String, Issued)>, Failure> {
        let broker = self.broker.trim();
        let one = |(name, hosts): &(String, Vec<_>)| {
            Ok((node_stem(broker, name), authority.node(broker, name, hosts, lifetime)?))
        };
        self.nodes.iter().map(one).collect()
    }
}

/// The name of a node's two files, without the extension.
pub(super) fn node_stem(broker: &str, node: &str) -> String {
    format!("{}-{node}", broker.replace(|c: char| !c.is_alphanumeric() && c != '_', "-"))
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        let Self { action, dir, days } = self;
        let (lifetime, [ca, ca_key]) = (DAY * days, files(&dir, "ca"));
        let existing = || match ca_key.try_exists() {
            Ok(false) => Err(Failure::mistake(format!(
                "there is no {ca_key:?}; give --dir the directory with the CA, or make one with `ferrymq certs init`"
            ))),
            _ => Ok(Authority::read(&ca, &ca_key)?),
        };
        let renewal = "add --replace to renew it";
        let (made, refusal) = match &action {
            Action::Init(nodes) => {
                let (authority, issued) = Authority::create(DAY * CA_DAYS)?;
                let mut made = vec![("ca".to_owned(), issued)];
                made.extend(nodes.issue(&authority, lifetime)?);
                (made, Some("add to this CA with `ferrymq certs node`, or give another --dir"))
            }
            Action::Node { nodes, replace } => {
                (nodes.issue(&existing()?, lifetime)?, (!replace).then_some(renewal))
            }
            Action::Client { users, replace } => {
                let authority = existing()?;
                let one = |user: &String| Ok((format!("client-{user}"), authority.client(user, lifetime)?));
                (users.iter().map(one).collect::<Result<_, Failure>>()?, (!replace).then_some(renewal))
            }
        };
        save(&dir, &made, refusal)?;
        for (name, Issued { expiry, .. }) in &made {
            let ([cert, key], until) =
                (files(&dir, name), humantime::format_rfc3339_seconds(*expiry).to_string());
            output::say(format!(
                "wrote {} and {}, valid until {}",
                cert.display(),
                key.display(),
                &until[..10]
            ))?;
        }
        let (name, _) = &made[usize::from(matches!(action, Action::Init(_)))];
        output::say(advice(&action, &dir, name))
    }
}

fn files(dir: &Path, name: &str) -> [PathBuf; 2] {
    ["pem", "key"].map(|extension| dir.join(format!("{name}.{extension}")))
}

/// With a `refusal`, it writes nothing if one of the files is there.
fn save(dir: &Path, made: &[(String, Issued)], refusal: Option<&str>) -> Result<(), Failure> {
    for (count, (name, _)) in made.iter().enumerate() {
        if made[..count].iter().any(|(earlier, _)| earlier == name) {
            return Err(Failure::mistake(format!("{name} is named twice; give each once")));
        }
        let taken = files(dir, name).into_iter().find(|file| fs::symlink_metadata(file).is_ok());
        if let Some((file, remedy)) = taken.zip(refusal) {
            return Err(Failure::new(format!("{file:?} exists, so nothing was written; {remedy}")));
        }
    }
    let write = |file: &Path, text: &str, mode| {
        // A node that watches the file never sees half of it.
        let mut draft = tempfile::NamedTempFile::new_in(dir)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        draft.as_file().sync_all()?;
        if refusal.is_some() { draft.persist_noclobber(file) } else { draft.persist(file) }?;
        io::Result::Ok(())
    };
    let saved = DirBuilder::new().recursive(true).mode(0o755).create(dir).and_then(|()| {
        made.iter().try_for_each(|(name, issued)| {
            let [cert, key] = files(dir, name);
            write(&key, &issued.key, 0o600).and_then(|()| write(&cert, &issued.cert, 0o644))
        })
    });
    saved.map_err(|error| Failure::new(format!("cannot write in {dir:?}: {error}")))
}

/// The commands with which a Java client trusts the CA in the file `ca`, a word for a shell.
pub(super) fn trust_store_advice(ca: &str) -> String {
    format!(
        "  keytool -importcert -noprompt -alias ferrymq -file {ca} -keystore trust.p12 -storepass changeit\n  \
         java -Djavax.net.ssl.trustStore=trust.p12 -Djavax.net.ssl.trustStorePassword=changeit ..."
    )
}

/// What to do with the files, by the example of `name`.
fn advice(action: &Action, dir: &Path, name: &str) -> String {
    let quoted = output::shell_word;
    let ([ca, _], [cert, key]) = (files(dir, "ca").map(quoted), files(dir, name).map(quoted));
    let table = format!(
        "\nGive each node its own two files and ca.pem, but not ca.key, and add to its configuration:\n\n  \
         [tls]\n  cert = \"{name}.pem\"\n  key = \"{name}.key\"\n  ca = \"ca.pem\""
    );
    match action {
        Action::Node { .. } => table,
        Action::Init(_) => format!(
            "{table}\n\nA Java client connects to ssl://HOST:61616, and trusts the CA with:\n\n{}",
            trust_store_advice(&ca)
        ),
        Action::Client { users, .. } => format!(
            "\nLet it in, in the configuration of each node:\n\n  [[user]]\n  name = \"{}\"\n  certificate = true\n\n\
             A Java client shows it with:\n\n  openssl pkcs12 -export -in {cert} -inkey {key} -out {name}.p12\n  \
             java -Djavax.net.ssl.keyStore={name}.p12 -Djavax.net.ssl.keyStorePassword=PASSWORD ...",
            users[0]
        ),
    }
}
