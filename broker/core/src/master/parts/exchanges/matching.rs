//! Which bindings of a topic or headers exchange a message matches.

use std::collections::HashMap;

use crate::Refusal;
use crate::message::{Properties, Value};
use crate::trie::Trie;

const MODE: &str = "x-match";
/// Up to this many arguments, it is cheaper to search the headers for each than to index them.
const FEW_ARGUMENTS: usize = 32;

/// The binding keys of a topic exchange: `*` stands for one word, and `#` for any number.
#[derive(Default)]
pub struct Patterns(Trie<u64>);

/// A node, and whether it is reached by `#`, so that it takes any further word.
type Reached<'a> = (&'a Trie<u64>, bool);

/// The empty key has none.
fn words(key: &str) -> impl Iterator<Item = &str> {
    key.split('.').filter(move |_| !key.is_empty())
}

impl Patterns {
    pub fn insert(&mut self, pattern: &str, binding: u64) {
        self.0.insert_at(words(pattern), binding);
    }

    pub fn remove(&mut self, pattern: &str, binding: u64) {
        self.0.remove_at(&mut words(pattern), binding);
    }

    /// Follows all patterns at once, so that many `#` cost no backtracking.
    pub fn matching(&self, key: &str) -> impl Iterator<Item = u64> {
        let mut reached: Vec<_> = with_empty_repeats((&self.0, false)).collect();
        for word in words(key) {
            let steps = reached.iter().flat_map(|&(node, repeats)| {
                let children = [word, "*"].into_iter().filter_map(|word| node.children.get_key_value(word));
                children.map(|(word, child)| (child, &**word == "#")).chain(repeats.then_some((node, true)))
            });
            reached = steps.flat_map(with_empty_repeats).collect();
            reached.sort_unstable_by_key(|&(node, _)| std::ptr::from_ref(node));
            reached.dedup_by_key(|&mut (node, _)| std::ptr::from_ref(node));
        }
        reached.into_iter().flat_map(|(node, _)| node.values.iter().copied())
    }
}

fn with_empty_repeats(start: Reached<'_>) -> impl Iterator<Item = Reached<'_>> {
    std::iter::successors(Some(start), |(node, _)| Some((node.children.get("#")?, true)))
}

/// Whether any one argument is enough, and whether those that start with `x-` count.
fn mode(arguments: &Properties) -> Option<(bool, bool)> {
    match arguments.get(MODE) {
        None => Some((false, false)),
        Some(Value::Text(mode)) => match mode.as_str() {
            "all" => Some((false, false)),
            "any" => Some((true, false)),
            "all-with-x" => Some((false, true)),
            "any-with-x" => Some((true, true)),
            _ => None,
        },
        Some(_) => None,
    }
}

pub fn check_header_binding(arguments: &Properties) -> Result<(), Refusal> {
    let text = "invalid x-match field value; expected all, any, all-with-x or any-with-x";
    mode(arguments).map(drop).ok_or_else(|| Refusal::IllegalState(text.to_owned()))
}

/// An argument without a value asks only that the header is there.
pub fn headers_match(arguments: &Properties, headers: &Properties) -> bool {
    let Some((any, with_x)) = mode(arguments) else { return false };
    let mut wanted =
        arguments.0.iter().filter(|(name, _)| name != MODE && (with_x || !name.starts_with("x-")));
    // Backwards, since the first header of a name is the one that counts.
    let index: Option<HashMap<_, _>> = (arguments.0.len() > FEW_ARGUMENTS)
        .then(|| headers.0.iter().rev().map(|(name, value)| (name, value)).collect());
    let holds = |(name, wanted): &(String, Value)| {
        let found = index.as_ref().map_or_else(|| headers.get(name), |index| index.get(name).copied());
        found.is_some_and(|value| *wanted == Value::Null || widened(wanted) == widened(value))
    };
    if any { wanted.any(holds) } else { wanted.all(holds) }
}

/// Clients choose the width of a number as they please.
fn widened(value: &Value) -> std::borrow::Cow<'_, Value> {
    std::borrow::Cow::Owned(match *value {
        Value::Byte(number) => Value::Long(number.into()),
        Value::Short(number) => Value::Long(number.into()),
        Value::Int(number) => Value::Long(number.into()),
        Value::Float(number) => Value::Double(number.into()),
        _ => return std::borrow::Cow::Borrowed(value),
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn matches(pattern: &[&str], key: &[&str]) -> bool {
        match (pattern, key) {
            ([], key) => key.is_empty(),
            (["#", rest @ ..], key) => (0..=key.len()).any(|skipped| matches(rest, &key[skipped..])),
            ([wanted, rest @ ..], [word, more @ ..]) => {
                (*wanted == "*" || wanted == word) && matches(rest, more)
            }
            (_, []) => false,
        }
    }

    #[test]
    fn patterns_agree_with_backtracking_and_empty_again() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut key = |from: &[&'static str]| -> Vec<_> {
            (0..random.usize(0..5)).map(|_| from[random.usize(..from.len())]).collect()
        };
        let all: Vec<_> = (0..200).map(|_| key(&["a", "b", "*", "#"])).collect();
        let mut patterns = Patterns::default();
        all.iter().zip(0..).for_each(|(pattern, id)| patterns.insert(&pattern.join("."), id));
        for key in (0..300).map(|_| key(&["a", "b", "c", "#", "*"])) {
            let expected: BTreeSet<_> = (0..200).filter(|&id| matches(&all[id as usize], &key)).collect();
            assert_eq!(patterns.matching(&key.join(".")).collect::<BTreeSet<_>>(), expected, "{key:?}");
        }
        all.iter().zip(0..).for_each(|(pattern, id)| patterns.remove(&pattern.join("."), id));
        assert!(patterns.0.children.is_empty() && patterns.0.values.is_empty());
    }

    #[test]
    fn a_pattern_full_of_hashes_ends() {
        let mut patterns = Patterns::default();
        patterns.insert(&("#.a.".repeat(60) + "b"), 1);
        assert_eq!(patterns.matching(&("a.".repeat(120) + "c")).count(), 0);
        assert_eq!(patterns.matching(&("a.".repeat(120) + "b")).count(), 1);
    }
}
