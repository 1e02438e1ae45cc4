//! Reads bodies: the newest from a bounded cache, the others from their table, on a connection of their own.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_log::BodyId;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio_postgres::Statement;

use super::schema::{Tables, verified};
use super::session::Session;
use super::{Holder, in_time};
use crate::error::{Result, Setback};
use crate::term::Shelves;

/// What the map adds to each body in memory.
const CACHE_OVERHEAD_BYTES: u64 = 96;

pub(super) struct BodyTable {
    session: Arc<Session>,
    select: Statement,
    name: String,
    stall: Duration,
    cache: Mutex<Cache>,
}

impl BodyTable {
    pub async fn open(holder: &Holder, session: Arc<Session>) -> Result<Self> {
        let (Tables { number, bodies, .. }, claim) = (&holder.tables, holder.claim);
        // No row at all means that the claim is over, and that a missing body may be a successor's doing.
        let select = format!(
            "SELECT b.id, b.entry, b.crc, b.data FROM ferrymq_brokers LEFT JOIN {bodies} b ON b.id = ANY($1)
             WHERE number = {number} AND claim = {claim}"
        );
        let select = in_time(holder.stall, session.prepare(&select)).await?;
        let cache = Mutex::new(Cache { limit: holder.config.cache_bytes, ..Cache::default() });
        Ok(Self { session, select, name: bodies.clone(), stall: holder.stall, cache })
    }

    pub fn remember(&self, entry: i64, bodies: Vec<(BodyId, Bytes)>) {
        self.cache.lock().remember(entry, bodies);
    }

    /// Drops the bodies up to this entry that are not live.
    pub fn forget_dead(&self, through: i64, live: &[Range<u64>]) {
        self.cache.lock().forget_dead(through, live);
    }
}

impl Shelves for BodyTable {
    fn cached(&self, id: BodyId) -> Option<Bytes> {
        self.cache.lock().bodies.get(&id).map(|(_, body)| body.clone())
    }

    fn read(self: Arc<Self>, ids: Vec<BodyId>) -> BoxFuture<'static, Result<Vec<Option<Bytes>>>> {
        Box::pin(async move {
            let cached: Vec<_> = ids.iter().map(|&id| (id.0 as i64, self.cached(id))).collect();
            let cold: Vec<_> = cached.iter().filter(|(_, body)| body.is_none()).map(|(id, _)| *id).collect();
            let mut found = HashMap::new();
            if !cold.is_empty() {
                // A task of its own takes the answer, since an answer that nobody takes blocks the connection.
                let table = self.clone();
                let query =
                    async move { in_time(table.stall, table.session.query(&table.select, &[&cold])).await };
                let rows = tokio::spawn(query).await.map_err(|_| Setback::broker_gone())??;
                if rows.is_empty() {
                    return Err(Setback::fenced());
                }
                for row in &rows {
                    if row.try_get::<_, Option<i64>>(0)?.is_some() {
                        let ([id, _], body) = verified(&self.name, row)?;
                        found.insert(id, body);
                    }
                }
            }
            Ok(cached.into_iter().map(|(id, body)| body.or_else(|| found.get(&id).cloned())).collect())
        })
    }
}

#[derive(Default)]
struct Cache {
    /// Each with its entry. Ids mostly rise, so the first is about the oldest.
    bodies: BTreeMap<BodyId, (i64, Bytes)>,
    bytes: u64,
    limit: u64,
}

fn weight(body: &Bytes) -> u64 {
    CACHE_OVERHEAD_BYTES + body.len() as u64
}

impl Cache {
    fn remember(&mut self, entry: i64, bodies: Vec<(BodyId, Bytes)>) {
        for (id, body) in bodies {
            self.bytes += weight(&body);
            self.bodies.insert(id, (entry, body));
        }
        while self.bytes > self.limit
            && let Some((_, (_, body))) = self.bodies.pop_first()
        {
            self.bytes -= weight(&body);
        }
    }

    fn forget_dead(&mut self, through: i64, live: &[Range<u64>]) {
        self.bodies.retain(|id, (entry, body)| {
            let range = live.get(live.partition_point(|range| range.end <= id.0));
            let is_kept = *entry > through || range.is_some_and(|range| range.contains(&id.0));
            self.bytes -= if is_kept { 0 } else { weight(body) };
            is_kept
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_keeps_the_newest_live_bodies_that_fit() {
        let body = Bytes::from_static(&[7; 1000]);
        let mut cache = Cache { limit: 5 * weight(&body), ..Cache::default() };
        (1..=9).for_each(|id| cache.remember(id as i64, vec![(BodyId(id), body.clone())]));
        let ids = |cache: &Cache| Vec::from_iter(cache.bodies.keys().map(|id| id.0));
        assert_eq!(ids(&cache), [5, 6, 7, 8, 9]);

        cache.forget_dead(8, &[1..3, 6..7]);
        assert_eq!((ids(&cache), cache.bytes), (vec![6, 9], 2 * weight(&body)));
    }
}
