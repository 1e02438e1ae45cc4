//! Finds the patterns that match a name, at a cost that does not grow with the number of patterns.

use std::collections::{BTreeSet, HashMap};

#[derive(Debug, PartialEq)]
pub(crate) struct Trie<T> {
    pub values: BTreeSet<T>,
    pub children: HashMap<Box<str>, Trie<T>>,
}

impl<T> Default for Trie<T> {
    fn default() -> Self {
        Self { values: BTreeSet::new(), children: HashMap::new() }
    }
}

/// What follows a `>` does not count.
fn segments(pattern: &str) -> impl Iterator<Item = &str> {
    let mut ended = false;
    pattern.split('.').take_while(move |&segment| !std::mem::replace(&mut ended, segment == ">"))
}

impl<T: Ord + Copy> Trie<T> {
    pub fn insert(&mut self, pattern: &str, value: T) {
        self.insert_at(segments(pattern), value);
    }

    pub fn remove(&mut self, pattern: &str, value: T) {
        self.remove_at(&mut segments(pattern), value);
    }

    pub fn insert_at<'a>(&mut self, segments: impl Iterator<Item = &'a str>, value: T) {
        segments
            .fold(self, |node, segment| node.children.entry(segment.into()).or_default())
            .values
            .insert(value);
    }

    pub fn remove_at(&mut self, segments: &mut dyn Iterator<Item = &str>, value: T) {
        let Some(segment) = segments.next() else {
            self.values.remove(&value);
            return;
        };
        if let Some(child) = self.children.get_mut(segment) {
            child.remove_at(segments, value);
            if child.values.is_empty() && child.children.is_empty() {
                self.children.remove(segment);
            }
        }
    }

    /// Each value once, in order.
    pub fn matching(&self, name: &str) -> Vec<T> {
        let mut found = Vec::new();
        self.collect(name.split('.'), &mut found);
        found.sort_unstable();
        found.dedup();
        found
    }

    /// Whether one pattern matches all that `name` does, which may be a pattern itself.
    pub fn covers(&self, name: &str) -> bool {
        self.covers_rest(name.split('.'))
    }

    fn covers_rest(&self, mut segments: std::str::Split<'_, char>) -> bool {
        self.children.contains_key(">")
            || match segments.next() {
                None => !self.values.is_empty(),
                Some(">") => false,
                Some(segment) => {
                    let keys = (segment != "*").then_some(segment).into_iter().chain(["*"]);
                    keys.filter_map(|key| self.children.get(key))
                        .any(|child| child.covers_rest(segments.clone()))
                }
            }
    }

    fn collect(&self, mut segments: std::str::Split<'_, char>, found: &mut Vec<T>) {
        found.extend(self.children.get(">").iter().flat_map(|rest| &rest.values));
        let Some(segment) = segments.next() else { return found.extend(&self.values) };
        let literal = (segment != "*").then_some(segment);
        for child in literal.into_iter().chain(["*"]).filter_map(|key| self.children.get(key)) {
            child.collect(segments.clone(), found);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::destination::pattern_matches;

    #[test]
    fn a_pattern_is_covered_exactly_when_all_its_names_are() {
        let all = |from: &[&str], segments: usize| {
            let longer = |names: &Vec<String>| {
                Some(
                    names
                        .iter()
                        .flat_map(|name| from.iter().map(move |last| format!("{name}.{last}")))
                        .collect(),
                )
            };
            let first = from.iter().map(|name| (*name).to_owned()).collect();
            Vec::from_iter(std::iter::successors(Some(first), longer).take(segments).flatten())
        };
        let (patterns, names) = (all(&["a", "*", ">"], 3), all(&["a", "b"], 4));
        for granted in &patterns {
            let mut trie = Trie::default();
            trie.insert(granted, ());
            // No name is empty, so `*.>` matches all that `>` does, though it is not taken to cover it.
            for wanted in patterns.iter().filter(|it| !it.starts_with('>') || !granted.starts_with("*.>")) {
                let mut matched = names.iter().filter(|name| pattern_matches(wanted, name));
                let expected = matched.all(|name| pattern_matches(granted, name));
                assert_eq!(trie.covers(wanted), expected, "{granted} over {wanted}");
            }
        }
    }

    #[test]
    fn agrees_with_matching_each_pattern_and_empties_again() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut name = |from: &[&str]| {
            (0..random.usize(1..4)).map(|_| from[random.usize(..from.len())]).collect::<Vec<_>>().join(".")
        };
        let patterns: Vec<_> = (0..100).map(|_| name(&["a", "b", "*", ">"])).collect();
        let mut trie = Trie::default();
        patterns.iter().enumerate().for_each(|(index, pattern)| trie.insert(pattern, index));
        for name in (0..100).map(|_| name(&["a", "b", "c"])) {
            let expected: Vec<_> =
                (0..100).filter(|&index| pattern_matches(&patterns[index], &name)).collect();
            assert_eq!(trie.matching(&name), expected, "{name}");
        }
        patterns.iter().enumerate().for_each(|(index, pattern)| trie.remove(pattern, index));
        assert!(trie.children.is_empty());
    }
}
