//! A node's certificates, for each use that it has for them: listeners, peers, bridges and the database.
//!
//! A handshake takes what is current when it begins, so a reload touches no open connection. Each use is replaced
//! whole or not at all.

mod certificate;
mod connection;
pub mod issue;
mod listeners;
mod peers;
mod threads;

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use ferrymq_client::tls::{Authorities, Identity, Tls as Dialing, TlsError};
use ferrymq_cluster::PeerTls;
use humantime::format_rfc3339_seconds as date;
use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::{info, warn};

use self::certificate::Role;
pub use self::connection::Connection;
pub use self::peers::peer_name;

/// Larger ones are refused.
const FILE_BYTES_MAX: u64 = 4 << 20;
const EXPIRY_NOTICE: Duration = Duration::from_secs(14 * 24 * 3600);

/// `None` for a use without TLS.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub listeners: Option<ListenerSettings>,
    /// With the names of which a peer's certificate must have one.
    pub peers: Option<(Files, Vec<String>)>,
    pub bridges: Option<Files>,
    pub database: Option<Files>,
}

impl Settings {
    fn look(&self) -> u64 {
        let (listeners, peers) =
            (self.listeners.iter().map(|it| &it.files), self.peers.iter().map(|it| &it.0));
        let files = listeners.chain(peers).chain(&self.bridges).chain(&self.database);
        let paths =
            files.flat_map(|Files { pair, ca }| pair.iter().flat_map(|(cert, key)| [cert, key]).chain(ca));
        let mut hasher = DefaultHasher::new();
        for path in BTreeSet::from_iter(paths) {
            let mut contents = Vec::new();
            File::open(path).and_then(|file| file.take(FILE_BYTES_MAX).read_to_end(&mut contents)).ok();
            contents.hash(&mut hasher);
        }
        hasher.finish()
    }
}

/// Listeners go by their keys in `[listen]`.
#[derive(Clone, Debug, PartialEq)]
pub struct ListenerSettings {
    pub files: Files,
    pub allow_plain: Vec<&'static str>,
    pub require_certificate: Vec<&'static str>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files {
    /// A certificate and its key.
    pub pair: Option<(PathBuf, PathBuf)>,
    pub ca: Option<PathBuf>,
}

/// Why the files of one use cannot be taken.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error(transparent)]
    File(#[from] TlsError),
    #[error("cannot use {file:?}: {reason}")]
    Certificate { file: PathBuf, reason: String },
    #[error("{0} is missing")]
    Missing(&'static str),
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
}

/// What [`Files`] held when they were read.
struct Material {
    identity: Option<Identity>,
    authorities: Option<Authorities>,
    /// To be named in a refusal.
    cert_file: PathBuf,
}

impl Material {
    fn read(files: &Files) -> Result<Self, TlsError> {
        Ok(Self {
            identity: files.pair.as_ref().map(|(cert, key)| Identity::read(cert, key)).transpose()?,
            authorities: files.ca.as_ref().map(Authorities::read).transpose()?,
            cert_file: files.pair.as_ref().map(|(cert, _)| cert.clone()).unwrap_or_default(),
        })
    }

    fn is_same(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|Self { identity, authorities, .. }| {
            (identity.as_ref().map(Identity::chain), authorities.as_ref().map(Authorities::certificates))
        });
        ours == theirs
    }

    fn unusable(&self, reason: String) -> Unusable {
        Unusable::Certificate { file: self.cert_file.clone(), reason }
    }

    /// Its identity, if that is in date and made for these roles.
    fn identity(&self, roles: &[Role]) -> Result<&Identity, Unusable> {
        let identity = self.identity.as_ref().ok_or(Unusable::Missing("cert"))?;
        certificate::check(&identity.chain()[0], roles).map_err(|reason| self.unusable(reason))?;
        Ok(identity)
    }

    fn dialing(&self) -> Result<Dialing, Unusable> {
        let identity = self.identity.is_some().then(|| self.identity(&[Role::Client])).transpose()?;
        Ok(Dialing::new(&self.authorities.clone().map_or_else(Authorities::system, Ok)?, identity))
    }

    /// Of the certificate, and of the first CA to expire.
    fn expiries(&self) -> [Option<SystemTime>; 2] {
        let authorities = self.authorities.iter().flat_map(Authorities::certificates);
        let own = self.identity.as_ref().and_then(|identity| certificate::expiry(&identity.chain()[0]));
        [own, authorities.filter_map(certificate::expiry).min()]
    }
}

type Install = dyn Fn(&Material) -> Result<(), Unusable> + Send + Sync;

/// One use.
struct Source {
    /// Its table in `[tls]`, and the name of its CAs.
    purpose: [&'static str; 2],
    files: Files,
    loaded: Mutex<Material>,
    install: Box<Install>,
}

impl Source {
    /// Whether anything has changed.
    fn reload(&self) -> Result<bool, Unusable> {
        let mut loaded = self.loaded.lock();
        let material = Material::read(&self.files)?;
        if material.is_same(&loaded) {
            return Ok(false);
        }
        (self.install)(&material)?;
        *loaded = material;
        Ok(true)
    }
}

#[derive(Default)]
pub struct Tls {
    pub settings: Settings,
    /// What [`Self::look`] gave before the files were first read.
    pub first_look: u64,
    sources: Vec<Source>,
    listeners: Option<listeners::Listeners>,
    pub peers: Option<Arc<dyn PeerTls>>,
    pub bridges: Option<watch::Receiver<Dialing>>,
    pub database: Option<watch::Receiver<Dialing>>,
    reloads_refused: AtomicU64,
    handshakes_failed: AtomicU64,
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}

impl Tls {
    /// Reads and checks every file. An error comes with the use that it is about.
    pub fn load(settings: Settings) -> Result<Self, (&'static str, Unusable)> {
        let mut tls = Self { settings: settings.clone(), first_look: settings.look(), ..Self::default() };
        if let Some(settings) = settings.listeners {
            let current = tls.follow(["listeners", "listeners_ca"], &settings.files, listeners::configure)?;
            tls.listeners = Some(listeners::Listeners::new(settings, current));
        }
        if let Some((files, names)) = settings.peers {
            let configure = move |material: &Material| peers::configure(material, &names);
            let current = tls.follow(["peers", "peers_ca"], &files, configure)?;
            tls.peers = Some(Arc::new(peers::Peers::new(current)));
        }
        if let Some(files) = settings.bridges {
            tls.bridges = Some(tls.follow(["bridges", "bridges_ca"], &files, Material::dialing)?);
        }
        if let Some(files) = settings.database {
            tls.database = Some(tls.follow(["database", "database_ca"], &files, Material::dialing)?);
        }
        Ok(tls)
    }

    /// Says what is configured, and can serve nothing.
    pub fn unloaded(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// What `configure` makes of the files, now and after each reload.
    fn follow<T: Send + Sync + 'static>(
        &mut self,
        purpose: [&'static str; 2],
        files: &Files,
        configure: impl Fn(&Material) -> Result<T, Unusable> + Send + Sync + 'static,
    ) -> Result<watch::Receiver<T>, (&'static str, Unusable)> {
        let material = Material::read(files).map_err(|error| (purpose[0], error.into()))?;
        let (next, current) = watch::channel(configure(&material).map_err(|error| (purpose[0], error))?);
        let install = Box::new(move |material: &Material| configure(material).map(|it| drop(next.send(it))));
        self.sources.push(Source { purpose, files: files.clone(), loaded: material.into(), install });
        Ok(current)
    }

    /// Whether the listeners ask clients for certificates.
    pub fn knows_clients(&self) -> bool {
        self.settings.listeners.as_ref().is_some_and(|listeners| listeners.files.ca.is_some())
    }

    /// Changes when the contents of any of the files do, however they were replaced. Blocks.
    pub fn look(&self) -> u64 {
        self.settings.look()
    }

    /// Reads the files again, and logs what came of each use whose files have changed. Blocks.
    pub fn reload(&self) {
        let mut has_changed = false;
        for source in &self.sources {
            let purpose = source.purpose[0];
            match source.reload() {
                Ok(false) => {}
                Ok(true) => {
                    has_changed = true;
                    info!("reloaded the certificates for {purpose}");
                }
                Err(error) => {
                    self.reloads_refused.fetch_add(1, Ordering::Relaxed);
                    warn!("refused new certificates for {purpose}, and kept those in use: {error}");
                }
            }
        }
        if has_changed {
            self.expiry_notices().for_each(|notice| warn!("{notice}"));
        }
    }

    /// Of what is in use.
    pub fn expiries(&self) -> Vec<(&'static str, SystemTime)> {
        let each = self.sources.iter().flat_map(|it| it.purpose.into_iter().zip(it.loaded.lock().expiries()));
        each.filter_map(|(purpose, expiry)| Some((purpose, expiry?))).collect()
    }

    /// One for each certificate that expires soon.
    pub fn expiry_notices(&self) -> impl Iterator<Item = String> {
        let soon =
            self.expiries().into_iter().filter(|(_, expiry)| *expiry < SystemTime::now() + EXPIRY_NOTICE);
        soon.map(|(purpose, expiry)| {
            format!("a certificate for {purpose} is valid only until {}", date(expiry))
        })
    }

    pub fn reloads_refused(&self) -> u64 {
        self.reloads_refused.load(Ordering::Relaxed)
    }

    /// On listeners.
    pub fn handshakes_failed(&self) -> u64 {
        self.handshakes_failed.load(Ordering::Relaxed)
    }
}
