//! The one check of a login, behind every protocol, bridge, relayed connection and HTTP request.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::time::sleep;
use tracing::warn;

use crate::users::{Edition, Users};

/// Slows down guessing, and clients that reconnect in a loop.
const REFUSAL_DELAY: Duration = Duration::from_millis(250);

/// The same for an unknown user as for a wrong password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the user name or the password is wrong")]
pub struct LoginRefused;

/// What a client has shown. Empty text counts as none.
#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    pub user: Option<&'a str>,
    pub password: Option<&'a str>,
    /// The name in its verified certificate.
    pub certified: Option<&'a str>,
}

pub struct LoggedIn {
    pub user: String,
    /// Of the password; `None` for a certificate.
    pub edition: Option<Edition>,
}

#[derive(Default)]
pub struct Logins {
    users: RwLock<Arc<Users>>,
    refused: AtomicU64,
}

impl Logins {
    /// As they are now.
    pub fn users(&self) -> Arc<Users> {
        self.users.read().clone()
    }

    pub(crate) fn replace(&self, users: Arc<Users>) {
        *self.users.write() = users;
    }

    /// How many since the node started.
    pub fn refused(&self) -> u64 {
        self.refused.load(Ordering::Relaxed)
    }

    /// Logs and delays a refusal. An unknown name is left out of the log: it may be a password in the wrong field.
    pub async fn check(&self, peer: impl Display, shown: Credentials<'_>) -> Result<LoggedIn, LoginRefused> {
        let (users, delay) = (self.users(), sleep(REFUSAL_DELAY));
        let [name, password] = [shown.user, shown.password].map(|text| text.filter(|text| !text.is_empty()));
        let certified =
            shown.certified.filter(|&it| password.is_none() && name.is_none_or(|name| name == it));
        match (certified, name) {
            (Some(user), _) if users.takes_certificate(user) == Some(true) => {
                return Ok(LoggedIn { user: user.to_owned(), edition: None });
            }
            (Some(certificate), _) => {
                warn!(%peer, certificate, "refused a login: no [[user]] of that name has certificate = true")
            }
            (None, Some(user)) => match users.check(user, password.unwrap_or_default()).await {
                edition @ Some(_) => return Ok(LoggedIn { user: user.to_owned(), edition }),
                None if users.takes_certificate(user).is_some() => {
                    warn!(%peer, user, "refused a login: the password is wrong")
                }
                None => warn!(%peer, "refused a login: no [[user]] has that name"),
            },
            (None, None) => warn!(%peer, "refused a login: it names no user"),
        }
        self.refused.fetch_add(1, Ordering::Relaxed);
        delay.await;
        Err(LoginRefused)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;
    use crate::{Account, Password, Secret};

    #[tokio::test]
    async fn a_certificate_stands_only_for_its_own_user_and_only_if_that_is_allowed() {
        let logins = Logins::default();
        let secrets = vec![Secret::password(Password("pw".into()))];
        logins.replace(Arc::new(Users::new([
            ("robot".to_owned(), Account { certificate: true, ..Account::default() }),
            ("ann".to_owned(), Account { secrets, ..Account::default() }),
        ])));
        let cases = [
            ((None, None, Some("robot")), Some("robot")),
            ((Some("robot"), Some(""), Some("robot")), Some("robot")),
            ((Some("ann"), Some("pw"), Some("robot")), Some("ann")),
            ((Some("ann"), None, Some("robot")), None),
            ((Some("robot"), Some("pw"), Some("robot")), None),
            ((Some("robot"), Some(""), None), None),
            ((None, None, Some("ann")), None),
            ((None, None, Some("stranger")), None),
            ((None, None, None), None),
        ];
        let check = |((user, password, certified), _)| {
            logins.check("peer", Credentials { user, password, certified })
        };
        for (verdict, (shown, expected)) in join_all(cases.map(check)).await.into_iter().zip(cases) {
            assert_eq!(verdict.ok().map(|it| it.user).as_deref(), expected, "{shown:?}");
        }
        assert_eq!(logins.refused(), 6);
    }
}
