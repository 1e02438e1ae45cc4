//! The roster in a database: a row for each node, with the connection on which it watches or holds the lock.
//!
//! A release that knows only the first format level writes no row. Its standbys are found in `pg_stat_activity`, by
//! the statement with which they keep looking at the heartbeat.

use std::sync::Arc;

use ferrymq_log::FormatLevel;
use futures_util::future::BoxFuture;

use super::schema::{FOUNDING_LOCK, Tables};
use super::session::Session;
use crate::error::{Result, Setback};
use crate::roster::{Member, Roster};

/// Begins the statement with which a node that has a row looks at the heartbeat.
pub(super) const SIGNED_IN: &str = "/* signed in */";

/// Makes the table if the broker has none yet.
pub(super) async fn sign_in(
    session: &Session,
    tables: &Tables,
    node: &str,
) -> Result<(), tokio_postgres::Error> {
    let nodes = &tables.nodes;
    if session.query_one("SELECT to_regclass($1::text) IS NULL", &[nodes]).await?.try_get(0)? {
        // One message is one transaction.
        let create = format!(
            "SELECT pg_advisory_xact_lock({FOUNDING_LOCK});
             CREATE TABLE IF NOT EXISTS {nodes} (
                 name text PRIMARY KEY, highest_level bigint NOT NULL, pid integer NOT NULL, connected timestamptz)"
        );
        session.batch_execute(&create).await?;
    }
    let sign = format!(
        "INSERT INTO {nodes} SELECT $1, $2, pid, backend_start FROM pg_stat_activity WHERE pid = pg_backend_pid()
         ON CONFLICT (name) DO UPDATE
         SET highest_level = excluded.highest_level, pid = excluded.pid, connected = excluded.connected"
    );
    session.execute(&sign, &[&node, &i64::from(FormatLevel::HIGHEST.number())]).await.map(drop)
}

pub(super) struct NodeTable {
    pub session: Arc<Session>,
    pub tables: Tables,
    pub claim: u64,
}

impl NodeTable {
    async fn signed_in(&self) -> Result<Vec<Member>> {
        let nodes = &self.tables.nodes;
        let query = format!(
            "SELECT name, highest_level,
                    EXISTS (SELECT FROM pg_stat_activity a WHERE a.pid = n.pid AND a.backend_start = n.connected)
             FROM {nodes} n ORDER BY name"
        );
        let mut members = Vec::new();
        for row in self.session.query(&query, &[]).await? {
            let is_running: bool = row.try_get(2)?;
            let level = u32::try_from(row.try_get::<_, i64>(1)?).ok().filter(|_| is_running);
            let absent = || {
                format!(
                    "it is stopped or runs an older release; if it is gone for good, delete its row in {nodes}"
                )
            };
            members.push(Member { name: row.try_get(0)?, highest_level: level.ok_or_else(absent) });
        }
        Ok(members)
    }

    /// They go by where they connect from, since the database is not told their names.
    async fn of_the_first_level(&self) -> Result<Vec<Member>> {
        let query = "SELECT coalesce(host(client_addr) || ':' || client_port, 'process ' || pid)
                     FROM pg_stat_activity
                     WHERE datname = current_database() AND strpos(query, $1) > 0 AND strpos(query, $2) = 0
                     ORDER BY pid";
        let look = format!("FROM ferrymq_brokers b, {} h", self.tables.heartbeat);
        let mut members = Vec::new();
        for row in self.session.query(query, &[&look, &SIGNED_IN]).await? {
            let name = format!("the standby that connects from {}", row.try_get::<_, &str>(0)?);
            members.push(Member { name, highest_level: Ok(FormatLevel::FIRST.number()) });
        }
        Ok(members)
    }
}

impl Roster for NodeTable {
    fn members(&self) -> BoxFuture<'_, Result<Vec<Member>>> {
        Box::pin(async {
            let (signed_in, others) = tokio::try_join!(self.signed_in(), self.of_the_first_level())?;
            Ok([signed_in, others].concat())
        })
    }

    fn raise_level(&self, level: FormatLevel) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let (number, claim) = (self.tables.number, self.claim);
            let raise = format!(
                "UPDATE ferrymq_brokers SET schema_version = greatest(schema_version, {level})
                 WHERE number = {number} AND claim = {claim}"
            );
            if self.session.execute(&raise, &[]).await? == 1 { Ok(()) } else { Err(Setback::fenced()) }
        })
    }
}
