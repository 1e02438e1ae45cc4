//! What an operator can ask of the master without changing anything.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Action, Listed, Objection, Parcel, Place, Prepared, Scope, Tally, Walk, Whereabouts};
use crate::master::Master;

#[derive(Clone, Copy)]
pub struct Index<'a>(pub(crate) &'a Master);

impl<'a> Index<'a> {
    pub fn walk(self, scope: &Scope) -> Result<Walk, Objection> {
        self.0.walk(scope)
    }

    /// The walk's next slice: at most `count_max` messages, and a few megabytes or only one. With none, it is over.
    pub fn list(self, walk: &mut Walk, count_max: usize) -> Vec<Listed> {
        self.0.next_slice(walk, count_max)
    }

    /// For each place, unless its message has gone.
    pub fn whereabouts(self, places: &[Place]) -> BTreeMap<Place, Whereabouts> {
        self.0.whereabouts(places)
    }

    /// Adds what treating the parcels would do, given room in their queues, until the count is at `limit`.
    pub fn rehearse(self, parcels: &[Parcel], limit: u64, tally: &mut Tally) {
        self.0.rehearse(parcels, limit, tally);
    }

    /// The oldest first.
    pub fn prepared(self) -> Vec<Prepared> {
        self.0.prepared()
    }

    /// By id.
    pub fn trail(self) -> &'a BTreeMap<u64, Arc<Action>> {
        &self.0.durable().trail().0
    }
}
