//! `LIKE` patterns. A mismatch goes back only to the latest `%`, so the work is at most pattern times text.

pub struct Pattern(Vec<Piece>);

enum Piece {
    Text(String),
    /// `_`
    One,
    /// `%`
    Any,
}

impl Pattern {
    /// The escape character stands for itself unless `_`, `%` or another like it follows.
    pub fn new(pattern: &str, escape: Option<char>) -> Self {
        let mut pieces = Vec::new();
        let mut characters = pattern.chars().peekable();
        while let Some(character) = characters.next() {
            let escaped = characters
                .next_if(|&next| Some(character) == escape && ['_', '%', character].contains(&next));
            match (escaped, character, pieces.last_mut()) {
                (None, '%', _) => pieces.push(Piece::Any),
                (None, '_', _) => pieces.push(Piece::One),
                (_, _, Some(Piece::Text(text))) => text.push(escaped.unwrap_or(character)),
                _ => pieces.push(Piece::Text(escaped.unwrap_or(character).into())),
            }
        }
        Self(pieces)
    }

    pub fn matches(&self, mut text: &str) -> bool {
        let mut pieces = self.0.as_slice();
        let mut after_any = None;
        loop {
            let advanced = match pieces {
                [] if text.is_empty() => return true,
                [] => None,
                [Piece::Any] => return true,
                [Piece::Any, rest @ ..] => Some(*after_any.insert((rest, text))),
                [Piece::One, rest @ ..] => skip_one(text).map(|text| (rest, text)),
                [Piece::Text(wanted), rest @ ..] => {
                    text.strip_prefix(wanted.as_str()).map(|text| (rest, text))
                }
            };
            let retry = || {
                after_any = after_any.and_then(|(rest, text)| Some((rest, skip_one(text)?)));
                after_any
            };
            let Some(next) = advanced.or_else(retry) else { return false };
            (pieces, text) = next;
        }
    }
}

fn skip_one(text: &str) -> Option<&str> {
    let mut characters = text.chars();
    characters.next().map(|_| characters.as_str())
}
