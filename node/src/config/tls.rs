//! `[tls]`: files for every use, and a table for each use that needs others.

use std::path::{Path, PathBuf};

use ferrymq_network::Bridge;
use ferrymq_shared::Place;

use super::Ha;
use super::listen::{Listen, parse_host};
use super::reader::{Result, Table, Value};
use crate::tls::{Files, ListenerSettings, Settings, Tls, peer_name};

/// The rest of the file, as far as TLS depends on it.
pub(super) struct Context<'a> {
    pub base: &'a Path,
    pub broker: &'a str,
    pub listen: &'a Listen,
    pub ha: &'a mut Ha,
    pub bridges: &'a [Bridge],
}

/// Whether the files that `[tls]` names are read and checked too.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Certificates {
    Read,
    Unread,
}

/// What one table says. `None` leaves it to `[tls]`, and `Some(None)` is `false`.
#[derive(Default)]
struct Given {
    pair: Option<Option<(PathBuf, PathBuf)>>,
    ca: Option<Option<PathBuf>>,
}

impl Given {
    fn read(table: &mut Table, base: &Path) -> Result<Self> {
        let file = |value: &Value| match value.boolean() {
            Ok(false) => Ok(None),
            _ => Ok(Some(base.join(super::path(value)?))),
        };
        let (cert, key, ca) = (table.read("cert", file)?, table.read("key", file)?, table.read("ca", file)?);
        table.refuse_unknown()?;
        let pair = match (cert, key) {
            (None, None) => None,
            (Some(None), None | Some(None)) => Some(None),
            (Some(Some(cert)), Some(Some(key))) => Some(Some((cert, key))),
            _ => {
                return Err(
                    table.blame(&["cert", "key"], "give both cert and key, even if they are one file")
                );
            }
        };
        Ok(Self { pair, ca })
    }
}

/// The files of `[tls]` itself, and which of them some use has taken.
struct Shared {
    files: Files,
    is_pair_used: bool,
    is_ca_used: bool,
}

impl Shared {
    fn fill(&mut self, given: Given) -> Files {
        self.is_pair_used |= given.pair.is_none();
        self.is_ca_used |= given.ca.is_none();
        Files {
            pair: given.pair.unwrap_or(self.files.pair.clone()),
            ca: given.ca.unwrap_or(self.files.ca.clone()),
        }
    }
}

/// Whether the file asks for a use or turns it off, and the use's table, which is empty if the file has none.
fn section<'a>(table: &mut Table<'a>, key: &'static str) -> Result<(Option<bool>, Table<'a>)> {
    match table.get(key) {
        Some(value) if value.is_table() => Ok((Some(true), value.table()?)),
        value => Ok((value.map(|value| value.boolean()).transpose()?, table.absent(key))),
    }
}

pub(super) fn read(mut table: Table, context: Context, certificates: Certificates) -> Result<Tls> {
    let Context { base, broker, listen, ha, bridges } = context;
    let (wants_listeners, mut listeners) = section(&mut table, "listeners")?;
    let (wants_peers, mut peers) = section(&mut table, "peers")?;
    let (mut dialed, mut database) = (table.table("bridges")?, table.table("database")?);
    let top = Given::read(&mut table, base)?;
    let files = Files { pair: top.pair.flatten(), ca: top.ca.flatten() };
    let has_pair = files.pair.is_some();
    let mut shared = Shared { files, is_pair_used: false, is_ca_used: false };
    let mut settings = Settings::default();

    if wants_listeners.unwrap_or(has_pair) {
        settings.listeners = Some(read_listeners(&mut listeners, &mut shared, base, listen)?);
    }
    if ha.raft.is_none() && wants_peers == Some(true) {
        return Err(table.blame(&["peers"], "has an effect only with ha.mode = \"raft\"; remove it"));
    } else if ha.raft.is_some() && wants_peers.unwrap_or(has_pair) {
        let names = peers.read("names", names)?.unwrap_or_else(|| vec![peer_name(broker)]);
        let files = shared.fill(Given::read(&mut peers, base)?);
        if files.pair.is_none() || files.ca.is_none() {
            let reason =
                "peers check each other, so they need cert, key and ca; or write peers = false in [tls]";
            return Err(table.blame(&["peers"], reason));
        }
        settings.peers = Some((files, names));
    }
    if bridges.iter().flat_map(|bridge| &bridge.remotes).any(|remote| remote.tls) {
        settings.bridges = Some(shared.fill(Given::read(&mut dialed, base)?));
    } else {
        table.refuse(&["bridges"], "has no effect, since no bridge has a grpcs:// uri; remove it")?;
    }
    let url = match ha.shared.as_mut().map(|shared| &mut shared.place) {
        Some(Place::Postgres(url)) if url.wants_tls() => Some(url),
        _ => None,
    };
    if url.is_some() {
        // A database has its own CA, and turns away a certificate from any other.
        let Given { pair, ca } = Given::read(&mut database, base)?;
        settings.database = Some(Files { pair: pair.flatten(), ca: ca.flatten() });
    } else {
        table.refuse(&["database"], "has no effect unless ha.url has sslmode=require; remove it")?;
    }
    for (key, is_used) in [("cert", shared.is_pair_used), ("ca", shared.is_ca_used)] {
        if !is_used {
            table.refuse(&[key], "has no effect, since no listener, peer or bridge uses it; remove it")?;
        }
    }

    if certificates == Certificates::Unread {
        return Ok(Tls::unloaded(settings));
    }
    let tls = Tls::load(settings).map_err(|(purpose, error)| table.blame(&[purpose], error))?;
    if let Some((url, current)) = url.zip(tls.database.clone()) {
        url.set_tls(current);
    }
    Ok(tls)
}

/// Fails if a user is to log in by a certificate that no listener would ask for.
pub(super) fn check_users(root: &mut Table, tls: &Tls) -> Result<()> {
    for mut user in root.each("user", Ok)? {
        if user.read("certificate", Value::boolean)? == Some(true) && !tls.knows_clients() {
            let reason = "has no effect while no listener asks for one; give [tls] a cert, a key and a ca";
            return Err(user.blame(&["certificate"], reason));
        }
    }
    Ok(())
}

fn read_listeners(
    table: &mut Table,
    shared: &mut Shared,
    base: &Path,
    listen: &Listen,
) -> Result<ListenerSettings> {
    let open = Vec::from_iter(listen.named().map(|(key, _)| (key, key)));
    let some = |value: &Value| match value.boolean() {
        Ok(all) => Ok(open.iter().map(|(key, _)| *key).filter(|_| all).collect()),
        Err(_) => value.list()?.iter().map(|item| item.choice(&open)).collect::<Result<Vec<_>>>(),
    };
    let allow_plain = table.read("allow_plain", some)?.unwrap_or_default();
    let require_certificate = table.read("require_certificate", some)?.unwrap_or_default();
    let files = shared.fill(Given::read(table, base)?);
    if files.pair.is_none() {
        return Err(table.problem("give it a cert and a key, here or in [tls]"));
    }
    if files.ca.is_none() && !require_certificate.is_empty() {
        return Err(
            table.blame(&["require_certificate"], "name the CA of the clients in ca, here or in [tls]")
        );
    }
    if let Some(both) = require_certificate.iter().find(|key| allow_plain.contains(key)) {
        let reason = format!("{both} is in allow_plain too, where a client shows none; list it in only one");
        return Err(table.blame(&["require_certificate"], reason));
    }
    Ok(ListenerSettings { files, allow_plain, require_certificate })
}

fn names(value: &Value) -> Result<Vec<String>> {
    let name = |text: &str| match text.strip_prefix("*.") {
        Some(rest) => Some(format!("*.{}", parse_host(rest)?)),
        None => parse_host(text),
    };
    let what = "a host name or an IP address as it stands in the nodes' certificates";
    let names = value.list()?.iter().map(|item| item.parse(what, name)).collect::<Result<Vec<_>>>()?;
    if names.is_empty() { Err(value.problem("list at least one name")) } else { Ok(names) }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::Duration;

    use super::super::tests::{assert_refused, parse, valid};
    use crate::tls::issue::{Authority, Issued};

    const RAFT: &str = "[ha]\nmode = 'raft'\nnode = 'a'\npeers = { a = 'one:61621', b = 'two:61621' }\n";
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

    /// With the files ca, node, client, expired, neighbour (of another broker) and foreign (of another CA).
    fn certificates() -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        let [(ours, ca), (theirs, _)] = [(); 2].map(|()| Authority::create(YEAR).unwrap());
        let node =
            |authority: &Authority, broker, time| authority.node(broker, "a", &["one".into()], time).unwrap();
        for (name, Issued { cert, key, .. }) in [
            ("ca", ca),
            ("node", node(&ours, "ferrymq", YEAR)),
            ("expired", node(&ours, "ferrymq", Duration::ZERO)),
            ("neighbour", node(&ours, "billing", YEAR)),
            ("foreign", node(&theirs, "ferrymq", YEAR)),
            ("client", ours.client("ferrymq", YEAR).unwrap()),
        ] {
            fs::write(dir.path().join(name), cert + &key).unwrap();
        }
        dir
    }

    fn files(dir: &tempfile::TempDir, name: &str) -> String {
        let (own, ca) = (dir.path().join(name), dir.path().join("ca"));
        format!("cert = {own:?}, key = {own:?}, ca = {ca:?}")
    }

    #[test]
    fn three_keys_secure_every_use_that_the_node_has() {
        let dir = certificates();
        let bridge = "[[bridge]]\nname = 'b'\nuri = 'grpcs://hub'";
        let tls = valid(&format!("tls = {{ {} }}\n{RAFT}{bridge}", files(&dir, "node"))).tls;
        let purposes = Vec::from_iter(tls.expiries().into_iter().map(|(purpose, _)| purpose));
        assert_eq!(purposes, ["listeners", "listeners_ca", "peers", "peers_ca", "bridges", "bridges_ca"]);
        assert!(tls.is_required_on("http"));

        let only_peers =
            valid(&format!("tls.peers = {{ {}, names = ['ONE'] }}\n{RAFT}", files(&dir, "neighbour")));
        assert!(only_peers.tls.peers.is_some() && !only_peers.tls.is_required_on("openwire"));
    }

    #[test]
    fn where_a_certificate_is_a_login_web_pages_must_be_listed() {
        let dir = certificates();
        let text = format!("tls = {{ {} }}\n[[user]]\nname = 'app'\npassword = 'p'", files(&dir, "node"));
        assert_eq!(valid(&text).socket().origins, ferrymq_socket::Origins::Listed(Vec::new()));
    }

    #[test]
    fn a_certificate_that_the_other_side_would_refuse_is_refused_first() {
        let dir = certificates();
        for (name, remedy) in [
            ("client", "lacks the extended key usage serverAuth"),
            ("expired", "expired at"),
            ("neighbour", "ferrymq.peers.ferrymq.internal"),
            ("foreign", "not from a trusted CA"),
            ("ca", "a CA's own"),
            ("absent", "No such file"),
        ] {
            assert_refused(&format!("{RAFT}[tls]\npeers = {{ {} }}", files(&dir, name)), "tls.peers", remedy);
        }
        let (cert, key) = (dir.path().join("node"), dir.path().join("client"));
        assert_refused(
            &format!("tls = {{ cert = {cert:?}, key = {key:?} }}"),
            "tls",
            "belongs to no certificate",
        );
    }

    #[test]
    fn mistakes_name_the_key_and_the_remedy() {
        const PAIR: &str = "cert = 'a'\nkey = 'a'\n";
        for (lines, key, remedy) in [
            ("cert = 'a'".to_owned(), "cert", "both cert and key"),
            ("certs = 'a'".to_owned(), "certs", "did you mean cert?"),
            ("ca = 'a'".to_owned(), "ca", "no effect"),
            ("peers = true".to_owned(), "peers", "only with ha.mode"),
            ("bridges.ca = 'a'".to_owned(), "bridges", "grpcs://"),
            ("database.ca = 'a'".to_owned(), "database", "sslmode=require"),
            ("listeners.allow_plain = true".to_owned(), "listeners", "a cert and a key"),
            (format!("{PAIR}listeners.allow_plain = ['web']"), "listeners.allow_plain", "\"http\""),
            (format!("{PAIR}listeners.require_certificate = true"), "listeners.require_certificate", "in ca"),
            (
                format!(
                    "{PAIR}ca = 'a'\nlisteners = {{ allow_plain = ['http'], require_certificate = true }}"
                ),
                "listeners.require_certificate",
                "only one",
            ),
        ] {
            assert_refused(&format!("[tls]\n{lines}"), &format!("tls.{key}"), remedy);
        }
        assert_refused(&format!("{RAFT}[tls]\n{PAIR}peers = true"), "tls.peers", "cert, key and ca");
        assert_refused("[[user]]\nname = 'app'\ncertificate = true", "user.certificate", "no listener asks");
    }

    #[test]
    fn off_loopback_the_peer_port_needs_tls_or_a_secret() {
        assert_refused(
            &format!("allow_anonymous = true\n{}", RAFT.trim()),
            "ha.peers",
            "could act as a node",
        );
        assert_refused(&format!("{RAFT}secret = 's3cret'"), "ha.secret", "at least 16 bytes");
        assert_refused(&format!("{RAFT}secret_file = 'absent'"), "ha.secret_file", "/etc/mq/absent");
        assert!(!parse(&format!("{RAFT}secret = s3cret")).unwrap_err().to_string().contains("s3cret"));
        assert!(!format!("{:?}", valid(&format!("{RAFT}secret = '${{PEER_SECRET}}'"))).contains("s3cret"));
        valid(&format!("{RAFT}bind = '127.0.0.1:61621'"));
    }
}
