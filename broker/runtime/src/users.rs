//! Who may log in: the one check behind every protocol, bridge and relayed connection.
//!
//! A hash is computed off the async threads, a few at a time, and only until its user has first logged in. So the
//! thousands of logins after a failover cost one hash for each user.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use argon2::{Algorithm, Argon2, Params, PasswordHash, PasswordHasher, PasswordVerifier, Version};
use blake2::{Blake2s256, Digest};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::warn;

const HASHES_AT_ONCE: usize = 2;
const HASH_KIB_MAX: u32 = 1 << 20;
/// Slows down guessing, and clients that reconnect in a loop.
const REFUSAL_DELAY: Duration = Duration::from_millis(250);

/// Text that no log or error shows.
#[derive(Clone, PartialEq, Eq)]
pub struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

impl Password {
    /// What [`Secret::hash`] takes: Argon2id with a fresh salt.
    pub fn hash(&self) -> String {
        let hash = Argon2::default().hash_password(self.0.as_bytes());
        hash.expect("the parameters are valid and the system has random numbers").to_string()
    }
}

/// What a user's password is checked against.
pub struct Secret(Kind);

enum Kind {
    Password(Password),
    Hash(Box<PasswordHash>),
}

impl Secret {
    pub fn password(password: Password) -> Self {
        Self(Kind::Password(password))
    }

    /// `None` unless it is a complete Argon2 hash in PHC form that takes at most 1 GiB to check.
    pub fn hash(text: &str) -> Option<Self> {
        let hash = PasswordHash::new(text).ok()?;
        Algorithm::try_from(hash.algorithm.as_str()).ok()?;
        hash.version.map(Version::try_from).transpose().ok()?;
        let is_usable = Params::try_from(&hash).ok()?.m_cost() <= HASH_KIB_MAX && hash.hash.is_some();
        is_usable.then(|| Self(Kind::Hash(hash.into())))
    }
}

/// The same for an unknown user as for a wrong password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the user name or the password is wrong")]
pub struct LoginRefused;

/// With none, any login is accepted.
pub struct Users {
    by_name: HashMap<String, Arc<User>>,
    /// Makes fingerprints unpredictable, so the time that comparing them takes tells nothing.
    key: [u8; 32],
    hashing: Arc<Semaphore>,
}

struct User {
    /// Of the right password, once that is known.
    fingerprint: OnceLock<[u8; 32]>,
    /// Locked while it is being checked, so that one user's logins hold up no other's.
    hash: Option<Arc<Mutex<PasswordHash>>>,
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.by_name.keys()).finish()
    }
}

impl Default for Users {
    fn default() -> Self {
        Self::new([])
    }
}

impl Users {
    pub fn new(users: impl IntoIterator<Item = (String, Secret)>) -> Self {
        let mut key = [0; 32];
        getrandom::fill(&mut key).expect("the system has random numbers");
        let user = |Secret(kind)| match kind {
            Kind::Password(password) => {
                User { fingerprint: fingerprint(&key, &password.0).into(), hash: None }
            }
            Kind::Hash(hash) => User { fingerprint: OnceLock::new(), hash: Some(Mutex::new(*hash).into()) },
        };
        let by_name = users.into_iter().map(|(name, secret)| (name, Arc::new(user(secret)))).collect();
        Self { by_name, key, hashing: Semaphore::new(HASHES_AT_ONCE).into() }
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// Logs a refusal. An unknown name is left out of the log: it may be a password in the wrong field.
    pub(crate) async fn check(
        &self,
        peer: impl fmt::Display,
        name: Option<&str>,
        password: Option<&str>,
    ) -> Result<(), LoginRefused> {
        if self.is_empty() {
            return Ok(());
        }
        let delay = sleep(REFUSAL_DELAY);
        match name.filter(|name| !name.is_empty()).map(|name| (name, self.by_name.get(name))) {
            Some((_, Some(user))) if self.accepts(user, password.unwrap_or_default()).await => return Ok(()),
            Some((name, Some(_))) => warn!(%peer, user = name, "refused a login: the password is wrong"),
            Some((_, None)) => warn!(%peer, "refused a login: no [[user]] has that name"),
            None => warn!(%peer, "refused a login: it names no user"),
        }
        delay.await;
        Err(LoginRefused)
    }

    async fn accepts(&self, user: &Arc<User>, password: &str) -> bool {
        let offered = fingerprint(&self.key, password);
        if let (None, Some(hash)) = (user.fingerprint.get(), &user.hash) {
            let hash = Arc::clone(hash).lock_owned().await;
            if user.fingerprint.get().is_none() {
                let permit = Arc::clone(&self.hashing).acquire_owned().await;
                let (user, password) = (Arc::clone(user), password.to_owned());
                // The work counts, and is counted, even if the client gives up waiting.
                let verify = spawn_blocking(move || {
                    if Argon2::default().verify_password(password.as_bytes(), &*hash).is_ok() {
                        user.fingerprint.get_or_init(|| offered);
                    }
                    drop((permit, hash));
                });
                verify.await.ok();
            }
        }
        user.fingerprint.get() == Some(&offered)
    }
}

fn fingerprint(key: &[u8; 32], password: &str) -> [u8; 32] {
    Blake2s256::new().chain_update(key).chain_update(password).finalize().into()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// Of "password", from the test vectors of the reference implementation.
    const HASH: &str = "$argon2id$v=19$m=256,t=2,p=1$c29tZXNhbHQ$nf65EOgLrQMR/uIPnA4rEsF5h7TKyQwu9U1bMCHGi/4";

    fn users() -> Users {
        let plain = Secret::password(Password(" sésame".into()));
        Users::new([("plain".into(), plain), ("hashed".into(), Secret::hash(HASH).unwrap())])
    }

    #[tokio::test]
    async fn only_the_exact_name_and_password_are_accepted() {
        let users = users();
        let check = |name, password| users.check("peer", name, password);
        let wrong = [
            (None, None),
            (Some("plain"), None),
            (Some("plain"), Some("sésame")),
            (Some("Plain"), Some(" sésame")),
            (Some("plain"), Some("password")),
            (Some("hashed"), Some("")),
            (Some("hashed"), Some(HASH)),
        ];
        for _before_and_after_the_hash_has_matched in 0..2 {
            let verdicts =
                futures_util::future::join_all(wrong.map(|(name, password)| check(name, password)));
            assert_eq!(verdicts.await, [Err(LoginRefused); 7]);
            assert_eq!(check(Some("plain"), Some(" sésame")).await, Ok(()));
            assert_eq!(check(Some("hashed"), Some("password")).await, Ok(()));
        }
        assert_eq!(Users::default().check("peer", None, None).await, Ok(()));
    }

    #[tokio::test]
    async fn a_user_that_has_logged_in_waits_for_no_hash() {
        let users = users();
        users.check("peer", Some("hashed"), Some("password")).await.unwrap();
        let _busy = users.hashing.acquire_many(HASHES_AT_ONCE as u32).await;
        assert_eq!(users.check("peer", Some("hashed"), Some("password")).now_or_never(), Some(Ok(())));
    }

    #[test]
    fn a_hash_that_could_never_match_is_no_secret() {
        let (unfinished, _) = HASH.rsplit_once('$').unwrap();
        let altered = [("argon2id", "scrypt"), ("m=256", "m=4194304"), ("v=19", "v=20"), ("t=2", "t=0")];
        for text in altered
            .map(|(old, new)| HASH.replace(old, new))
            .iter()
            .map(|text| &**text)
            .chain([unfinished, ""])
        {
            assert!(Secret::hash(text).is_none(), "{text}");
        }
    }
}
