//! Finds the names that a pattern may match, at a cost that grows with its rarest segment and not with all names.

use std::collections::BTreeSet;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Deeper segments narrow no search.
const DEPTH_MAX: usize = 16;
/// Follows the last segment of a name, and is no segment itself.
const END: &str = ".";

/// Each name under a key for each of its segments.
#[derive(Default)]
pub struct Segments(BTreeSet<(u64, Arc<str>)>);

/// What all names that match have in common. A name is a pattern without wildcards.
fn keys(pattern: &str) -> impl Iterator<Item = u64> {
    let segments = pattern.split('.').chain([END]).take_while(|&segment| segment != ">").take(DEPTH_MAX);
    let literals = (0..).zip(segments).filter(|&(_, segment)| segment != "*");
    literals.map(|(depth, segment)| xxh3_64_with_seed(segment.as_bytes(), depth))
}

impl Segments {
    pub fn insert(&mut self, name: &Arc<str>) {
        self.0.extend(keys(name).map(|key| (key, name.clone())));
    }

    pub fn remove(&mut self, name: &Arc<str>) {
        for key in keys(name) {
            self.0.remove(&(key, name.clone()));
        }
    }

    /// In order, and among them all that match. `None` if the pattern says nothing to go by.
    pub fn candidates(&self, pattern: &str) -> Option<impl Iterator<Item = &Arc<str>>> {
        let under = |key| {
            self.0.range((key, Arc::from(""))..).take_while(move |(own, _)| *own == key).map(|(_, name)| name)
        };
        // The lists are walked side by side, until the shortest ends.
        let mut lists = Vec::from_iter(keys(pattern).map(|key| (key, under(key))));
        let shortest = (0..lists.len()).cycle().find(|&at| lists[at].1.next().is_none())?;
        Some(under(lists[shortest].0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rarest_segment_picks_the_candidates() {
        let mut segments = Segments::default();
        for name in ["a.x.on", "b.x.on", "b.y.on", "c.x.on", "c", "gone.y.on"] {
            segments.insert(&name.into());
        }
        segments.remove(&"gone.y.on".into());
        let found = |pattern| Some(Vec::from_iter(segments.candidates(pattern)?.map(|name| &**name)));
        assert_eq!(
            [found("*.y.on"), found("*"), found("c.>")],
            [vec!["b.y.on"], vec!["c"], vec!["c", "c.x.on"]].map(Some)
        );
        assert_eq!((found("*.*.off"), found("*.>")), (Some(Vec::new()), None));
    }
}
