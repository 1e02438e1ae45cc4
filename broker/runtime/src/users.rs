//! The users of one version of the configuration, and how their passwords are checked.
//!
//! A hash is computed off the async threads, a few at a time, and its verdict is remembered. So the thousands of
//! logins after a failover cost one hash for each user, and one more for each stale password among them.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, OnceLock};

use argon2::{Algorithm, Argon2, Params, PasswordHash, PasswordHasher, PasswordVerifier, Version};
use blake2::{Blake2s256, Digest};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::spawn_blocking;

const HASHES_AT_ONCE: usize = 2;
const HASH_KIB_MAX: u32 = 1 << 20;
const WRONG_PASSWORDS_KEPT: usize = 64;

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

/// Changes when a secret does, and is the same on every node. It is as confidential as the secret.
pub type Edition = [u8; 32];

/// What a user's password is checked against.
pub struct Secret {
    edition: Edition,
    kind: Kind,
}

enum Kind {
    Password(Password),
    Hash(Box<PasswordHash>),
}

impl Secret {
    pub fn password(password: Password) -> Self {
        Self { edition: Blake2s256::digest(&password.0).into(), kind: Kind::Password(password) }
    }

    /// `None` unless it is a complete Argon2 hash in PHC form that takes at most 1 GiB to check.
    pub fn hash(text: &str) -> Option<Self> {
        let hash = PasswordHash::new(text).ok()?;
        Algorithm::try_from(hash.algorithm.as_str()).ok()?;
        hash.version.map(Version::try_from).transpose().ok()?;
        let is_usable = Params::try_from(&hash).ok()?.m_cost() <= HASH_KIB_MAX && hash.hash.is_some();
        is_usable.then(|| Self { edition: Blake2s256::digest(text).into(), kind: Kind::Hash(hash.into()) })
    }
}

/// What a user may do on the HTTP port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Viewer,
    Admin,
}

/// One `[[user]]` table, apart from its groups.
#[derive(Default)]
pub struct Account {
    /// Any of them will do.
    pub secrets: Vec<Secret>,
    /// Whether a verified client certificate of the user's name will do.
    pub certificate: bool,
    pub role: Option<Role>,
}

pub struct Users {
    by_name: HashMap<String, Arc<User>>,
    /// Makes fingerprints unpredictable, so the time that comparing them takes tells nothing.
    key: [u8; 32],
    hashing: Arc<Semaphore>,
}

type Fingerprint = [u8; 32];

struct User {
    /// Each with the fingerprint of its password, once that is known.
    secrets: Vec<(Secret, OnceLock<Fingerprint>)>,
    /// The latest passwords that matched no hash. Locked during a check, so one user's logins hold up no other's.
    wrong: Arc<Mutex<VecDeque<Fingerprint>>>,
    certificate: bool,
    role: Option<Role>,
}

impl User {
    fn recognises(&self, offered: &Fingerprint) -> Option<Edition> {
        self.secrets.iter().find(|(_, known)| known.get() == Some(offered)).map(|(secret, _)| secret.edition)
    }

    fn unmatched_hashes(&self) -> impl Iterator<Item = (&PasswordHash, &OnceLock<Fingerprint>)> {
        self.secrets.iter().filter_map(|(secret, known)| match &secret.kind {
            Kind::Hash(hash) if known.get().is_none() => Some((&**hash, known)),
            _ => None,
        })
    }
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
    pub fn new(users: impl IntoIterator<Item = (String, Account)>) -> Self {
        let mut key = [0; 32];
        getrandom::fill(&mut key).expect("the system has random numbers");
        let prepare = |secret: Secret| match &secret.kind {
            Kind::Password(password) => {
                let known = fingerprint(&key, &password.0).into();
                (secret, known)
            }
            Kind::Hash(_) => (secret, OnceLock::new()),
        };
        let user = |(name, Account { secrets, certificate, role })| {
            let secrets = secrets.into_iter().map(prepare).collect();
            (name, Arc::new(User { secrets, wrong: Arc::default(), certificate, role }))
        };
        Self {
            by_name: users.into_iter().map(user).collect(),
            key,
            hashing: Semaphore::new(HASHES_AT_ONCE).into(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    /// Whether the HTTP port asks for a login.
    pub fn has_roles(&self) -> bool {
        self.by_name.values().any(|user| user.role.is_some())
    }

    pub fn role(&self, name: &str) -> Option<Role> {
        self.by_name.get(name)?.role
    }

    pub fn editions(&self, name: &str) -> impl Iterator<Item = Edition> {
        self.by_name.get(name).into_iter().flat_map(|user| &user.secrets).map(|(secret, _)| secret.edition)
    }

    /// `None` if there is no such user.
    pub(crate) fn takes_certificate(&self, name: &str) -> Option<bool> {
        self.by_name.get(name).map(|user| user.certificate)
    }

    /// Which of the user's secrets the password matches.
    pub(crate) async fn check(&self, name: &str, password: &str) -> Option<Edition> {
        let (user, offered) = (self.by_name.get(name)?, fingerprint(&self.key, password));
        let needs_hashing =
            || user.recognises(&offered).is_none() && user.unmatched_hashes().next().is_some();
        if needs_hashing() {
            let mut wrong = Arc::clone(&user.wrong).lock_owned().await;
            if needs_hashing() && !wrong.contains(&offered) {
                let permit = Arc::clone(&self.hashing).acquire_owned().await;
                let (user, password) = (Arc::clone(user), password.to_owned());
                // The work counts, and is counted, even if the client gives up waiting.
                let verify = spawn_blocking(move || {
                    let fits = |hash| Argon2::default().verify_password(password.as_bytes(), hash).is_ok();
                    if let Some((_, known)) = user.unmatched_hashes().find(|(hash, _)| fits(*hash)) {
                        known.get_or_init(|| offered);
                    } else {
                        wrong.truncate(WRONG_PASSWORDS_KEPT - 1);
                        wrong.push_front(offered);
                    }
                    drop(permit);
                });
                verify.await.ok();
            }
        }
        user.recognises(&offered)
    }
}

fn fingerprint(key: &[u8; 32], password: &str) -> Fingerprint {
    Blake2s256::new().chain_update(key).chain_update(password).finalize().into()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// Of "password", from the test vectors of the reference implementation.
    const HASH: &str = "$argon2id$v=19$m=256,t=2,p=1$c29tZXNhbHQ$nf65EOgLrQMR/uIPnA4rEsF5h7TKyQwu9U1bMCHGi/4";

    fn users() -> Users {
        let (plain, hashed) =
            (|| Secret::password(Password(" sésame".into())), || Secret::hash(HASH).unwrap());
        let users = [("plain", vec![plain()]), ("hashed", vec![hashed()]), ("both", vec![hashed(), plain()])];
        Users::new(users.map(|(name, secrets)| (name.to_owned(), Account { secrets, ..Account::default() })))
    }

    #[tokio::test]
    async fn only_the_exact_name_and_password_are_accepted() {
        let users = users();
        let wrong = [
            ("plain", ""),
            ("plain", "sésame"),
            ("Plain", " sésame"),
            ("plain", "password"),
            ("hashed", ""),
            ("hashed", HASH),
            ("both", ""),
        ];
        for _before_and_after_the_hash_has_matched in 0..2 {
            for (name, password) in wrong {
                assert_eq!(users.check(name, password).await, None, "{name} {password}");
            }
            let editions = [users.check("hashed", "password").await, users.check("plain", " sésame").await];
            assert_eq!(
                editions,
                [users.check("both", "password").await, users.check("both", " sésame").await]
            );
            assert_eq!(editions[..], Vec::from_iter(users.editions("both").map(Some)));
        }
    }

    #[tokio::test]
    async fn a_password_that_has_been_judged_waits_for_no_hash() {
        let users = users();
        let right = users.check("hashed", "password").await;
        users.check("both", "stale").await;
        let _busy = users.hashing.acquire_many(HASHES_AT_ONCE as u32).await;
        assert!(right.is_some());
        assert_eq!(users.check("hashed", "password").now_or_never(), Some(right));
        assert_eq!(users.check("both", "stale").now_or_never(), Some(None));
        assert_eq!(users.check("both", "new to it").now_or_never(), None);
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
