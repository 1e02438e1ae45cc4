//! `LIKE` patterns, matched in one pass over the text.
//!
//! The `%` signs cut a pattern into parts. The first part must begin the text and the last must end it. Each of the
//! others is searched for in turn: its earliest place leaves the most text for the rest, so nothing is tried twice.

use super::error::{MASKED_SEARCH_COST, PATTERN_BYTES_MAX};

const WORD_BITS: usize = u64::BITS as usize;

/// One character of a part. `None` is `_`.
type Wanted = Option<char>;

pub struct Pattern {
    first: Vec<Wanted>,
    middle: Vec<Search>,
    /// `None` if the pattern has no `%`.
    last: Option<Vec<Wanted>>,
}

enum Search {
    /// So many `_` beside a `%`.
    Skip(usize),
    Text(String),
    Masked(Masked),
}

/// A part with `_` inside, for the shift-and algorithm: bit `n` of a mask says whether a character may stand at
/// place `n` of the part.
struct Masked {
    length: usize,
    /// Those that the part names, in order.
    characters: Vec<char>,
    /// The words of one mask for each of `characters`, then those of the mask for any other.
    masks: Vec<u64>,
}

impl Pattern {
    /// The escape character stands for itself unless `_`, `%` or another like it follows.
    pub fn new(pattern: &str, escape: Option<char>) -> Self {
        let mut parts = Vec::new();
        let mut part = Vec::new();
        let mut characters = pattern.chars().peekable();
        while let Some(character) = characters.next() {
            let escaped = characters
                .next_if(|&next| Some(character) == escape && ['_', '%', character].contains(&next));
            match (escaped, character) {
                (None, '%') => parts.push(std::mem::take(&mut part)),
                (None, '_') => part.push(None),
                _ => part.push(escaped.or(Some(character))),
            }
        }
        let mut parts = parts.into_iter();
        match parts.next() {
            None => Self { first: part, middle: Vec::new(), last: None },
            Some(first) => Self {
                first,
                middle: parts.flat_map(|part| Search::for_part(&part)).collect(),
                last: Some(part),
            },
        }
    }

    /// The searches share one pass over the text, so the slowest of them decides.
    pub fn cost(&self) -> usize {
        let cost = |search: &Search| match search {
            Search::Skip(_) => 0,
            Search::Text(_) => 1,
            Search::Masked(masked) => MASKED_SEARCH_COST * masked.length.div_ceil(WORD_BITS),
        };
        self.middle.iter().map(cost).max().unwrap_or(0)
    }

    pub fn matches(&self, text: &str) -> bool {
        let fits =
            |wanted: &Wanted, found: Option<char>| found.is_some() && (wanted.is_none() || *wanted == found);
        let mut rest = text.chars();
        if !self.first.iter().all(|wanted| fits(wanted, rest.next())) {
            return false;
        }
        let Some(last) = &self.last else { return rest.next().is_none() };
        last.iter().rev().all(|wanted| fits(wanted, rest.next_back()))
            && self.middle.iter().try_fold(rest.as_str(), |text, search| search.rest_of(text)).is_some()
    }
}

impl Search {
    fn for_part(part: &[Wanted]) -> impl Iterator<Item = Self> + use<> {
        let start = part.iter().position(Option::is_some).unwrap_or(part.len());
        let end = part.iter().rposition(Option::is_some).map_or(start, |last| last + 1);
        let skip = |count| (count > 0).then_some(Self::Skip(count));
        let search = (start < end).then(|| match part[start..end].iter().copied().collect() {
            Some(text) => Self::Text(text),
            None => Self::Masked(Masked::new(&part[start..end])),
        });
        [skip(start), search, skip(part.len() - end)].into_iter().flatten()
    }

    /// What follows the earliest match.
    fn rest_of<'a>(&self, text: &'a str) -> Option<&'a str> {
        match self {
            Self::Skip(count) => {
                let mut rest = text.chars();
                rest.nth(count - 1).map(|_| rest.as_str())
            }
            Self::Text(wanted) => {
                memchr::memmem::find(text.as_bytes(), wanted.as_bytes()).map(|at| &text[at + wanted.len()..])
            }
            Self::Masked(masked) => masked.rest_of(text),
        }
    }
}

impl Masked {
    fn new(part: &[Wanted]) -> Self {
        let mut characters: Vec<_> = part.iter().flatten().copied().collect();
        characters.sort_unstable();
        characters.dedup();
        let words = part.len().div_ceil(WORD_BITS);
        let mut for_any = vec![0; words];
        for (place, wanted) in part.iter().enumerate() {
            for_any[place / WORD_BITS] |= u64::from(wanted.is_none()) << (place % WORD_BITS);
        }
        let mut masks = for_any.repeat(characters.len() + 1);
        for (place, wanted) in part.iter().enumerate() {
            if let Some(row) = wanted.and_then(|wanted| characters.binary_search(&wanted).ok()) {
                masks[row * words + place / WORD_BITS] |= 1 << (place % WORD_BITS);
            }
        }
        Self { length: part.len(), characters, masks }
    }

    fn rest_of<'a>(&self, text: &'a str) -> Option<&'a str> {
        let words = self.length.div_ceil(WORD_BITS);
        let last_bit = 1 << ((self.length - 1) % WORD_BITS);
        // Bit `n` says that the text so far ends as the first `n + 1` places of the part do.
        let mut begun = [0_u64; PATTERN_BYTES_MAX.div_ceil(WORD_BITS)];
        let mut rest = text.chars();
        while begun[words - 1] & last_bit == 0 {
            let row = self.characters.binary_search(&rest.next()?).unwrap_or(self.characters.len());
            let mut carry = 1;
            for (word, mask) in begun.iter_mut().zip(&self.masks[row * words..][..words]) {
                let shifted = *word << 1 | carry;
                carry = *word >> (WORD_BITS - 1);
                *word = shifted & mask;
            }
        }
        Some(rest.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The definition, by a table of which prefixes match.
    fn is_like(text: &str, pattern: &str) -> bool {
        let text: Vec<_> = text.chars().collect();
        let mut matched = vec![false; text.len() + 1];
        matched[0] = true;
        for wanted in pattern.chars() {
            let before = matched.clone();
            matched[0] &= wanted == '%';
            for (at, &found) in text.iter().enumerate() {
                matched[at + 1] = match wanted {
                    '%' => before[at + 1] || matched[at],
                    _ => before[at] && (wanted == '_' || wanted == found),
                };
            }
        }
        matched[text.len()]
    }

    #[test]
    fn patterns_match_as_the_definition_says() {
        let mut matches = 0;
        for seed in 0..4000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (length, one_in) = if seed % 20 == 0 { (250, 150) } else { (10, 4) };
            let letter = |random: &mut fastrand::Rng| ['a', 'a', 'b', 'é', '🚢'][random.usize(..5)];
            let text: String = (0..random.usize(..length)).map(|_| letter(&mut random)).collect();
            // Made from the text, so that near misses and matches are both common.
            let mut pattern = String::from(["", "%"][random.usize(..2)]);
            for character in text.chars() {
                match random.usize(..2 * one_in) {
                    0 => pattern.push('%'),
                    1 => pattern.extend([character, '%']),
                    2 => pattern.extend([letter(&mut random), '_'].into_iter().take(random.usize(..3))),
                    _ => pattern.push(if random.u8(..3) == 0 { '_' } else { character }),
                }
            }
            pattern.push_str(["", "%"][random.usize(..2)]);
            let expected = is_like(&text, &pattern);
            assert_eq!(Pattern::new(&pattern, None).matches(&text), expected, "{text:?} LIKE {pattern:?}");
            matches += usize::from(expected);
        }
        assert!((1000..3600).contains(&matches), "{matches}");
    }
}
