//! Connections to the database, and the URL whose password must reach no log.

use std::error::Error as _;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use ferrymq_client::tls::Tls;
use futures_util::FutureExt;
use tokio::sync::watch;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Result, Setback};

/// The kernel gives up on a connection whose peer has been gone for about this long.
const DEAD_PEER_TIMEOUT: Duration = Duration::from_secs(10);

/// What the code relies on, whatever the server, the database, the role or the URL have set. Every table is empty at
/// first, so a plan chosen by size would scan it for ever.
const SESSION_SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') <> 'remote_apply';
    SELECT set_config(name, '0', false) FROM pg_settings
        WHERE name IN ('statement_timeout', 'lock_timeout', 'idle_session_timeout', 'transaction_timeout');
    SET default_transaction_isolation = 'read committed';
    SET client_min_messages = error;
    SET enable_seqscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET jit = off";

/// Displays only the hosts and the database.
#[derive(Clone)]
pub struct DatabaseUrl(Config, Option<watch::Receiver<Tls>>);

impl DatabaseUrl {
    /// If so, no connection is made without [`Self::set_tls`].
    pub fn wants_tls(&self) -> bool {
        self.0.get_ssl_mode() == SslMode::Require
    }

    /// Each new connection takes the certificates that are current.
    pub fn set_tls(&mut self, tls: watch::Receiver<Tls>) {
        self.1 = Some(tls);
    }
}

/// The text repeats nothing of the URL, since a mistake can put the password anywhere in it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error(
        "write it as \"postgres://USER:PASSWORD@HOST:PORT/DATABASE\", with any @ : / ? or % in the password \
         percent-encoded (%40 for @)"
    )]
    Malformed,
    #[error(
        "for TLS write sslmode=require, which checks the certificate in full, and name any files in [tls.database]"
    )]
    Tls,
}

impl FromStr for DatabaseUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let text = text.trim().replace("sslmode=verify-full", "sslmode=require");
        if ["sslmode=verify-ca", "sslrootcert=", "sslcert=", "sslkey="].iter().any(|key| text.contains(key)) {
            return Err(UrlError::Tls);
        }
        let mut config: Config = text.parse().map_err(|_| UrlError::Malformed)?;
        // The parser ends the password at the first @, and would take the rest of it for a host.
        let is_ambiguous = text.starts_with("postgres") && text.matches('@').count() > 1;
        if is_ambiguous || (config.get_hosts().is_empty() && config.get_hostaddrs().is_empty()) {
            return Err(UrlError::Malformed);
        }
        if config.get_application_name().is_none() {
            config.application_name("ferrymq");
        }
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(DEAD_PEER_TIMEOUT).keepalives_idle(DEAD_PEER_TIMEOUT);
        }
        if config.get_connect_timeout().is_none() && config.get_hosts().len() > 1 {
            // Leaves time to try the next host.
            config.connect_timeout(Duration::from_secs(1));
        }
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        Ok(Self(config, None))
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(dir) => dir.display().to_string(),
        };
        let addresses = self.0.get_hostaddrs().iter().map(ToString::to_string);
        let hosts: Vec<_> = self.0.get_hosts().iter().map(name).chain(addresses).collect();
        let database = self.0.get_dbname().or(self.0.get_user()).unwrap_or_default();
        write!(f, "the database {database:?} on {:?}", hosts.join(","))
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One connection. Dropping it closes the socket at once, whatever is in flight.
pub(super) struct Session {
    client: Client,
    closed: CancellationToken,
    _driver: AbortOnDropHandle<()>,
}

impl Session {
    pub async fn open(url: &DatabaseUrl) -> Result<Self, tokio_postgres::Error> {
        let tls = url.1.as_ref().map(|tls| MakeRustlsConnect::new((**tls.borrow().config()).clone()));
        let (client, connection) = match tls {
            Some(tls) => url.0.connect(tls).await.map(|(client, connection)| (client, connection.boxed()))?,
            None => url.0.connect(NoTls).await.map(|(client, connection)| (client, connection.boxed()))?,
        };
        let closed = CancellationToken::new();
        let (closing, guard) = (closed.clone(), closed.clone().drop_guard());
        let driver = AbortOnDropHandle::new(tokio::spawn(async move {
            // The client's calls report the end of the connection.
            drop((closing.run_until_cancelled(connection).await, guard));
        }));
        client.batch_execute(SESSION_SETTINGS).await?;
        Ok(Self { client, closed, _driver: driver })
    }

    /// Closes the socket although others hold the session.
    pub fn close(&self) {
        self.closed.cancel();
    }

    /// Resolves as soon as either side has closed the connection.
    pub async fn closed(&self) -> Setback {
        self.closed.cancelled().await;
        Setback::Passing("the connection to the database has closed".into())
    }
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// Leaves out the server's details, which can quote a row.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => format!("{:?} (SQLSTATE {})", error.message(), error.code().code()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for Setback {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Passing(format!("PostgreSQL: {}", describe(&error)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_shows_no_password() {
        for text in [
            "postgres://mq:s3cret@db:5432/orders",
            " postgresql://mq:s3cret%40x@db/orders\n",
            "postgres://mq@db/orders?password=s3cret",
            "host=db user=mq password=s3cret dbname=orders",
        ] {
            let url: DatabaseUrl = text.parse().unwrap();
            assert_eq!(format!("{url:?}"), r#"the database "orders" on "db""#);
        }
    }

    #[test]
    fn a_url_that_could_be_misread_is_refused() {
        for text in [
            "postgres://mq:s3@cret@db/orders",
            "jdbc:postgresql://db/orders",
            "postgres://mq:s3cret/orders",
            "postgres:///orders",
            "",
        ] {
            assert_eq!(text.parse::<DatabaseUrl>().unwrap_err(), UrlError::Malformed, "{text}");
        }
        assert_eq!(
            "postgres://db/orders?sslmode=verify-ca".parse::<DatabaseUrl>().unwrap_err(),
            UrlError::Tls
        );
    }
}
