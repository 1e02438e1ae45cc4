//! A store in PostgreSQL. This module has the lock; `log`, `bodies` and `upkeep` have the messages.
//!
//! A claim is a number in the broker's row, and an advisory lock on the connection that also sends the heartbeats.
//! Every write is one statement that checks the claim, so a master has no transaction open between statements.

mod backup;
mod bodies;
mod log;
mod nodes;
mod schema;
mod seed;
mod session;
mod upkeep;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_log::{Epoch, FormatLevel};
use ferrymq_store::StoreConfig;
use tokio::time::timeout;
use tokio_postgres::Statement;
use tracing::warn;

use self::backup::Backups;
use self::bodies::BodyTable;
use self::log::Journal;
use self::nodes::{NodeTable, SIGNED_IN};
use self::schema::{Tables, damaged};
pub use self::session::{DatabaseUrl, UrlError};
use self::session::{Session, describe};
use self::upkeep::Upkeep;
use crate::election::{Claim, Medium, Sighting};
use crate::error::{Error, Result, Setback};
use crate::term::{Serving, Term};

/// A read or write that takes this many leases ends the epoch, although the heartbeats get through.
const STALL_LEASES: u32 = 10;
/// The classes of SQLSTATE that a wrong URL causes: login, database, schema and rights.
const REFUSALS: [&str; 4] = ["28", "3D", "3F", "42"];

pub(crate) struct Database {
    url: DatabaseUrl,
    config: StoreConfig,
    node: String,
    lease: Duration,
    tables: Option<Tables>,
    /// Taken out while it is in use, so that a call that fails or is dropped closes it.
    watching: Option<(Session, Statement)>,
}

impl Database {
    pub fn new(url: DatabaseUrl, config: StoreConfig, node: String, lease: Duration) -> Self {
        Self { url, config, node, lease, tables: None, watching: None }
    }

    /// A refusal ends a node that has never got in. Later it is an outage like any other.
    fn judge(&self, error: tokio_postgres::Error) -> Setback {
        let is_refusal = match error.code() {
            Some(state) => REFUSALS.iter().any(|class| state.code().starts_with(class)),
            // Such as a missing password. The driver has no other way to tell.
            None => error.to_string() == "invalid configuration",
        };
        match is_refusal && self.tables.is_none() {
            true => Error::Refused { database: self.url.to_string(), reason: describe(&error) }.into(),
            false => Setback::Passing(format!("{}: {}", self.url, describe(&error))),
        }
    }

    async fn connect(&mut self) -> Result<(Session, Statement)> {
        let session = Session::open(&self.url).await.map_err(|error| self.judge(error))?;
        let tables = match &self.tables {
            Some(tables) => tables.clone(),
            None => Tables::open(&session, &self.config.broker_name).await.map_err(|e| self.judge(e))?,
        };
        check_version(tables.schema_version)?;
        if session.query_one("SHOW fsync", &[]).await?.try_get::<_, &str>(0)? != "on" {
            warn!("{} runs with fsync = off: a power cut there can lose confirmed messages", self.url);
        }
        // A server that has restarted has forgotten the lock, which then says nothing of its holder.
        let (Tables { number, heartbeat, .. }, lock) = (&tables, tables.master_lock());
        let look = format!(
            "{SIGNED_IN} SELECT b.id, b.schema_version, b.claim, h.pulse, CASE WHEN h.claim = b.claim THEN h.master END,
                    pg_try_advisory_xact_lock_shared({lock}, b.claim),
                    b.claim = 0 OR b.server_started = pg_postmaster_start_time()
             FROM ferrymq_brokers b, {heartbeat} h WHERE b.number = {number}"
        );
        let look = session.prepare(&look).await.map_err(|error| self.judge(error))?;
        seed::is_waiting(&self.config, &session, &tables).await?;
        nodes::sign_in(&session, &tables, &self.node).await.map_err(|error| self.judge(error))?;
        self.tables = Some(tables);
        Ok((session, look))
    }

    fn tables(&self) -> &Tables {
        self.tables.as_ref().expect("the first connection has found the tables")
    }
}

fn check_version(found: i32) -> Result<()> {
    FormatLevel::new(found.cast_unsigned()).map(drop).map_err(|level| Error::UnknownSchema { level }.into())
}

impl Medium for Database {
    type Claim = Holder;

    async fn look(&mut self) -> Result<Sighting> {
        let (session, look) = match self.watching.take() {
            Some(watching) => watching,
            None => self.connect().await?,
        };
        let row = session.query_opt(&look, &[]).await?;
        let Some(row) = row.filter(|row| row.try_get(0).is_ok_and(|id: &str| id == self.tables().broker_id))
        else {
            return Err(damaged("ferrymq_brokers", "this broker's row or its heartbeat has gone".into()));
        };
        check_version(row.try_get(1)?)?;
        self.watching = Some((session, look));
        let (unlocked, same_server): (bool, Option<bool>) = (row.try_get(5)?, row.try_get(6)?);
        Ok(Sighting {
            claim: row.try_get::<_, i32>(2)? as u64,
            pulse: row.try_get::<_, i64>(3)? as u64,
            free: unlocked && same_server == Some(true),
            master: row.try_get::<_, Option<String>>(4)?.filter(|_| !unlocked),
        })
    }

    async fn claim(&mut self, after: u64) -> Result<Option<Holder>> {
        let (session, look) = self.watching.take().expect("a claim follows a look");
        let tables = self.tables().clone();
        let (number, master_lock, worker_lock) = (tables.number, tables.master_lock(), tables.worker_lock());
        // A master that froze or died in the middle of a statement still holds the fence's row.
        let evict = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_locks
             WHERE locktype = 'advisory' AND objsubid = 2 AND objid <= {after} AND pid <> pg_backend_pid()
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
               AND (classid::integer, mode) IN (({master_lock}, 'ExclusiveLock'), ({worker_lock}, 'ShareLock'))"
        );
        if let Err(error) = session.batch_execute(&evict).await {
            warn!("cannot end the last master's connections: {}; give all nodes one role", describe(&error));
        }
        // One message, so that this node cannot freeze between taking the row and committing.
        let claim = format!(
            "SET LOCAL lock_timeout = {};
             UPDATE ferrymq_brokers SET claim = claim + 1, server_started = pg_postmaster_start_time()
             WHERE number = {number} AND claim = {after} RETURNING pg_advisory_lock({master_lock}, claim)",
            (self.lease / 2).as_millis()
        );
        let answer = session.simple_query(&claim).await?;
        if !answer.iter().any(|part| matches!(part, tokio_postgres::SimpleQueryMessage::Row(_))) {
            self.watching = Some((session, look));
            return Ok(None);
        }
        // A heartbeat need not be durable, and must not wait for a busy disk.
        session.batch_execute("SET synchronous_commit = off").await?;
        let (claim, heartbeat) = (after + 1, &tables.heartbeat);
        let beat = format!(
            "UPDATE {heartbeat} SET claim = {claim}, pulse = pulse + 1, master = $1 WHERE claim <= {claim}
             AND EXISTS (SELECT FROM ferrymq_brokers WHERE number = {number} AND claim = {claim})"
        );
        let beat = session.prepare(&beat).await?;
        let (url, config, stall) = (self.url.clone(), self.config.clone(), self.lease * STALL_LEASES);
        Ok(Some(Holder { url, config, tables, claim, stall, session, beat, workers: Default::default() }))
    }
}

pub(crate) struct Holder {
    url: DatabaseUrl,
    config: StoreConfig,
    tables: Tables,
    claim: u64,
    stall: Duration,
    /// Holds the lock, and carries nothing but heartbeats.
    session: Session,
    beat: Statement,
    workers: parking_lot::Mutex<Vec<Arc<Session>>>,
}

impl Holder {
    async fn open_worker(&self) -> Result<Arc<Session>> {
        let session = Arc::new(Session::open(&self.url).await?);
        let mark = format!("SELECT pg_advisory_lock_shared({}, {})", self.tables.worker_lock(), self.claim);
        session.batch_execute(&mark).await?;
        self.workers.lock().push(session.clone());
        Ok(session)
    }

    async fn work(&self, term: &Term) -> Result<Infallible> {
        let open = || in_time(self.stall, self.open_worker());
        let (writer, reader, tidier) = tokio::try_join!(open(), open(), open())?;
        let bodies = Arc::new(BodyTable::open(self, reader.clone()).await?);
        if seed::is_waiting(&self.config, &tidier, &self.tables).await? {
            seed::import(self, &tidier).await?;
        }
        term.reset().await?;
        let mut upkeep = Upkeep::new(self, &tidier);
        let restored = upkeep.restore(term).await?;
        let journal = Journal::take_over(self, &writer, restored, term).await?;
        upkeep.measure(&journal, term).await?;

        let epoch = Epoch(journal.epoch as u64);
        let (backups, requests) = Backups::new(self);
        let roster = NodeTable { session: reader.clone(), tables: self.tables.clone(), claim: self.claim };
        let serving = Serving { source: Arc::new(backups), roster: Arc::new(roster) };
        let (batches, reads) =
            term.elect(epoch, self.tables.broker_id.clone(), bodies.clone(), serving).await?;
        tokio::select! {
            biased;
            lost = journal.commit(batches, &bodies, term) => lost,
            lost = upkeep.run(&journal, &bodies, requests, term) => lost,
            lost = reads.first() => lost,
            lost = writer.closed() => Err(lost),
            lost = reader.closed() => Err(lost),
            lost = tidier.closed() => Err(lost),
        }
    }
}

impl Claim for Holder {
    async fn beat(&self, master: Option<&str>) -> Result<()> {
        if self.session.execute(&self.beat, &[&master]).await? == 1 { Ok(()) } else { Err(Setback::fenced()) }
    }

    async fn serve(&self, term: &Term) -> Result<Infallible> {
        tokio::select! {
            biased;
            lost = self.session.closed() => Err(lost),
            lost = self.work(term) => lost,
        }
    }

    async fn release(self, cause: Setback) -> Setback {
        self.workers.lock().iter().for_each(|worker| worker.close());
        // A successor's tidying looks like damage to a node that is still replaying.
        match cause {
            Setback::Fatal(_) => in_time(self.stall, self.beat(None)).await.err().unwrap_or(cause),
            passing => passing,
        }
    }
}

async fn in_time<T, E: Into<Setback>>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    match timeout(limit, call).await {
        Ok(outcome) => outcome.map_err(Into::into),
        Err(_) => Err(Setback::Passing(format!("the database has not answered a statement in {limit:?}"))),
    }
}
