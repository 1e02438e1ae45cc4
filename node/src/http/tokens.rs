//! Session tokens: signed, so that a node needs only the key to know them.
//!
//! A token names its user and its end. Its signature also covers the password that was used, so it ends with that.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use blake2::Blake2sMac256;
use blake2::digest::{KeyInit, Mac};
use ferrymq_broker::{Edition, Users};
use serde::{Deserialize, Serialize};

pub(super) const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// These two keep a keyring within the limit on a request's body.
const KEYS_MAX: usize = 16;
const ENDED_MAX: usize = 1024;

type Key = [u8; 32];

/// What the nodes of a broker tell each other. It is never stored: sessions end once all have restarted together.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Keyring {
    /// The first one signs.
    keys: Vec<Key>,
    /// Sessions that were logged out of before their time.
    ended: BTreeSet<Session>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Session(/* its end, in seconds since 1970 */ u64, /* a random number */ u64);

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn signer(key: &Key, edition: Edition, claims: &str) -> Blake2sMac256 {
    Blake2sMac256::new(key.into()).chain_update(edition).chain_update(claims)
}

impl Default for Keyring {
    fn default() -> Self {
        let mut key = [0; 32];
        getrandom::fill(&mut key).expect("the system has random numbers");
        Self { keys: vec![key], ended: BTreeSet::new() }
    }
}

impl Keyring {
    pub fn issue(&self, user: &str, edition: Edition) -> String {
        let claims = format!("{}.{}.{}", now() + LIFETIME.as_secs(), fastrand::u64(..), BASE64.encode(user));
        let signature = signer(&self.keys[0], edition, &claims).finalize().into_bytes();
        format!("{claims}.{}", BASE64.encode(signature))
    }

    /// The user, if the session still lasts.
    pub fn open(&self, token: &str, users: &Users) -> Option<(String, Session)> {
        let (claims, signature) = token.rsplit_once('.')?;
        let [end, number, user] = Vec::from_iter(claims.splitn(3, '.'))[..] else { return None };
        let session = Session(end.parse().ok()?, number.parse().ok()?);
        let (user, signature) =
            (String::from_utf8(BASE64.decode(user).ok()?).ok()?, BASE64.decode(signature).ok()?);
        let is_signed = users.editions(&user).any(|edition| {
            self.keys.iter().any(|key| signer(key, edition, claims).verify_slice(&signature).is_ok())
        });
        (is_signed && session.0 > now() && !self.ended.contains(&session)).then_some((user, session))
    }

    pub fn end(&mut self, session: Session) {
        self.absorb(Self { keys: Vec::new(), ended: [session].into() }, false);
    }

    /// With `follow`, the other's key signs from now on.
    pub fn absorb(&mut self, other: Self, follow: bool) {
        let own = std::mem::take(&mut self.keys);
        let (first, second) = if follow { (other.keys, own) } else { (own, other.keys) };
        for key in first.into_iter().chain(second) {
            if !self.keys.contains(&key) && self.keys.len() < KEYS_MAX {
                self.keys.push(key);
            }
        }
        self.ended.extend(other.ended);
        while self.ended.len() > ENDED_MAX || self.ended.first().is_some_and(|first| first.0 <= now()) {
            self.ended.pop_first();
        }
    }
}

#[cfg(test)]
mod tests {
    use ferrymq_broker::{Account, Password, Secret};

    use super::*;

    fn users(passwords: &[&str]) -> Users {
        let account = || {
            let secrets = passwords.iter().map(|&text| Secret::password(Password(text.into()))).collect();
            Account { secrets, ..Account::default() }
        };
        Users::new(["ann", "bob"].map(|name| (name.to_owned(), account())))
    }

    #[test]
    fn a_token_lasts_while_its_password_does_and_no_part_of_it_can_be_changed() {
        let (mut ring, before) = (Keyring::default(), users(&["old"]));
        let edition = before.editions("ann").next().unwrap();
        let token = ring.issue("ann", edition);
        let (user, session) = ring.open(&token, &users(&["new", "old"])).unwrap();
        assert_eq!(user, "ann");
        assert!(ring.open(&token, &users(&["new"])).is_none());
        assert!(Keyring::default().open(&token, &before).is_none());

        let past = format!("{}.1.{}", now(), BASE64.encode("ann"));
        let signature = BASE64.encode(signer(&ring.keys[0], edition, &past).finalize().into_bytes());
        let as_bob =
            token.replace(&format!(".{}.", BASE64.encode("ann")), &format!(".{}.", BASE64.encode("bob")));
        let unsigned = &token[..=token.rfind('.').unwrap()];
        for altered in [&format!("{past}.{signature}"), &as_bob, &format!("9{token}"), unsigned, "..."] {
            assert!(ring.open(altered, &before).is_none(), "{altered}");
        }
        ring.end(session);
        assert!(ring.open(&token, &before).is_none());
    }
}
