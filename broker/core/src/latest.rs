//! A map that keeps only the entries that were set most recently.

use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub(crate) struct Latest<K, V, const KEPT: usize> {
    /// Each value with its place in `order`.
    entries: BTreeMap<K, (u64, V)>,
    order: BTreeMap<u64, K>,
}

impl<K, V, const KEPT: usize> Default for Latest<K, V, KEPT> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), order: BTreeMap::new() }
    }
}

impl<K: Clone + Ord, V, const KEPT: usize> Latest<K, V, KEPT> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key).map(|(_, value)| value)
    }

    /// Makes this the newest entry. If there are too many then, the oldest is forgotten.
    pub fn set(&mut self, key: K, value: V) {
        self.remove(&key);
        let place = self.order.last_key_value().map_or(0, |(last, _)| last + 1);
        self.order.insert(place, key.clone());
        self.entries.insert(key, (place, value));
        if self.order.len() > KEPT
            && let Some((_, oldest)) = self.order.pop_first()
        {
            self.entries.remove(&oldest);
        }
    }

    pub fn remove(&mut self, key: &K) {
        if let Some((place, _)) = self.entries.remove(key) {
            self.order.remove(&place);
        }
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.order.values().map(|key| (key, &self.entries[key].1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_that_was_set_longest_ago_is_forgotten() {
        let mut latest = Latest::<char, u8, 2>::default();
        for (key, value) in [('b', 1), ('a', 2), ('b', 3), ('c', 4)] {
            latest.set(key, value);
        }
        assert_eq!(Vec::from_iter(latest.iter()), [(&'b', &3), (&'c', &4)]);
        assert_eq!(latest.get(&'a'), None);
    }
}
