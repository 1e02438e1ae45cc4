//! The tables, and the fence that is part of every statement that changes them.
//!
//! `ferrymq_brokers` has a row for each broker, whose number names that broker's own tables. Only such numbers are
//! ever written into the text of a statement.

use bytes::Bytes;
use tokio_postgres::{Client, Row};

use super::session::Session;
use crate::error::{Error, Result, Setback};

/// The schema version is the format level in force, which is the first until a master raises it.
const FIRST_VERSION: i32 = 1;
/// The advisory lock under which tables are made: "FERRYMQ".
pub(super) const FOUNDING_LOCK: i64 = 0x0046_4552_5259_4d51;

const REGISTRY: &str = "
    CREATE TABLE IF NOT EXISTS ferrymq_brokers (
        number integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        name text NOT NULL UNIQUE,
        schema_version integer NOT NULL,
        id text NOT NULL DEFAULT left(md5(gen_random_uuid()::text), 16),
        claim integer NOT NULL DEFAULT 0,
        server_started timestamptz
    )";

/// One broker's place in the database.
#[derive(Clone)]
pub(super) struct Tables {
    pub number: i32,
    pub broker_id: String,
    pub schema_version: i32,
    pub heartbeat: String,
    pub log: String,
    pub bodies: String,
    pub checkpoints: String,
    /// Made by the first node that signs in.
    pub nodes: String,
}

impl Tables {
    /// Makes the tables if the broker is new.
    pub async fn open(session: &Session, broker: &str) -> Result<Self, tokio_postgres::Error> {
        let registered = session.query_one("SELECT to_regclass('ferrymq_brokers') IS NOT NULL", &[]).await?;
        if registered.try_get(0)?
            && let Some(tables) = Self::find(session, broker).await?
        {
            return Ok(tables);
        }
        session
            .batch_execute(&format!(
                "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s';
                 SELECT pg_advisory_xact_lock({FOUNDING_LOCK}); {REGISTRY}"
            ))
            .await?;
        let tables = match Self::find(session, broker).await? {
            Some(tables) => tables,
            None => Self::create(session, broker).await?,
        };
        session.batch_execute("COMMIT").await?;
        Ok(tables)
    }

    async fn find(client: &Client, broker: &str) -> Result<Option<Self>, tokio_postgres::Error> {
        let query = "SELECT number, id, schema_version FROM ferrymq_brokers WHERE name = $1";
        client.query_opt(query, &[&broker]).await?.as_ref().map(Self::from_row).transpose()
    }

    fn from_row(row: &Row) -> Result<Self, tokio_postgres::Error> {
        let number = row.try_get(0)?;
        let [heartbeat, log, bodies, checkpoints, nodes] =
            ["heartbeat", "log", "bodies", "checkpoints", "nodes"]
                .map(|table| format!("ferrymq_{number}_{table}"));
        let (broker_id, schema_version) = (row.try_get(1)?, row.try_get(2)?);
        Ok(Self { number, broker_id, schema_version, heartbeat, log, bodies, checkpoints, nodes })
    }

    async fn create(client: &Client, broker: &str) -> Result<Self, tokio_postgres::Error> {
        let register = "INSERT INTO ferrymq_brokers (name, schema_version) VALUES ($1, $2)
                        RETURNING number, id, schema_version";
        let tables = Self::from_row(&client.query_one(register, &[&broker, &FIRST_VERSION]).await?)?;
        let Self { heartbeat, log, bodies, checkpoints, .. } = &tables;
        let data = "crc bigint NOT NULL, data bytea NOT NULL";
        let create = format!(
            "CREATE TABLE {heartbeat} (claim integer NOT NULL, pulse bigint NOT NULL, master text);
             INSERT INTO {heartbeat} VALUES (0, 0, NULL);
             CREATE TABLE {log} (entry bigint PRIMARY KEY, epoch bigint NOT NULL, {data});
             CREATE TABLE {bodies} (id bigint PRIMARY KEY, entry bigint NOT NULL, {data});
             CREATE TABLE {checkpoints} (
                 entry bigint, part bigint, is_last boolean NOT NULL, {data}, PRIMARY KEY (entry, part));
             ALTER TABLE {log} ALTER data SET STORAGE EXTERNAL;
             ALTER TABLE {bodies} ALTER data SET STORAGE EXTERNAL;
             ALTER TABLE {checkpoints} ALTER data SET STORAGE EXTERNAL"
        );
        client.batch_execute(&create).await?;
        Ok(tables)
    }

    /// The first key of the advisory lock that a claim's holder keeps. The second is the claim.
    pub fn master_lock(&self) -> String {
        format!("'{}'::regclass::oid::integer", self.heartbeat)
    }

    /// Likewise for the lock that marks a claim's other connections, so that a successor can end them.
    pub fn worker_lock(&self) -> String {
        format!("'{}'::regclass::oid::integer", self.log)
    }

    /// The entry of the newest checkpoint that counts.
    pub fn newest_checkpoint(&self) -> String {
        format!("(SELECT max(entry) FROM {} WHERE is_last)", self.checkpoints)
    }

    /// A `WITH` item with one row while the claim is the newest, and none after. The row stays locked until the
    /// statement commits, so the next claim comes wholly before or wholly after it.
    pub fn fence(&self, claim: u64) -> String {
        let number = self.number;
        format!(
            "fence AS (SELECT FROM ferrymq_brokers WHERE number = {number} AND claim = {claim} FOR SHARE)"
        )
    }
}

/// Covers a row's keys too, so that data in the wrong row is noticed.
pub(super) fn checksum(keys: [i64; 2], data: &[u8]) -> i64 {
    let mut crc = crc32fast::Hasher::new();
    keys.iter().for_each(|key| crc.update(&key.to_le_bytes()));
    crc.update(data);
    crc.finalize().into()
}

/// The keys and data of a row that begins with two keys, `crc` and `data`.
pub(super) fn verified(table: &str, row: &Row) -> Result<([i64; 2], Bytes)> {
    let (keys, data) = ([row.try_get(0)?, row.try_get(1)?], row.try_get(3)?);
    if checksum(keys, data) != row.try_get::<_, i64>(2)? {
        let key = row.columns()[0].name();
        return Err(damaged(table, format!("the row with {key} {} has a bad checksum", keys[0])));
    }
    Ok((keys, Bytes::copy_from_slice(data)))
}

pub(super) fn damaged(table: &str, what: String) -> Setback {
    Error::Damaged { table: table.into(), what }.into()
}
