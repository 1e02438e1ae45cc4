//! Names of queues and topics, in ActiveMQ Classic's syntax.
//!
//! A name is segments joined by `.`. In a pattern the segment `*` matches any one segment and `>` matches the
//! rest, even if nothing is left. A comma joins several destinations into a composite, where a part may change
//! its kind with a prefix such as `topic://`.

use std::fmt;
use std::sync::Arc;

/// The longest name of one destination, in bytes.
pub const NAME_BYTES_MAX: usize = 1024;
/// The most parts in a composite destination.
pub const PARTS_MAX: usize = 256;
pub(crate) const ADVISORY_PREFIX: &str = "ActiveMQ.Advisory.";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DestinationKind {
    #[default]
    Queue,
    Topic,
    TemporaryQueue,
    TemporaryTopic,
}

impl DestinationKind {
    const ALL: [Self; 4] = [Self::Queue, Self::Topic, Self::TemporaryQueue, Self::TemporaryTopic];

    pub fn is_queue(self) -> bool {
        matches!(self, Self::Queue | Self::TemporaryQueue)
    }

    pub fn is_temporary(self) -> bool {
        matches!(self, Self::TemporaryQueue | Self::TemporaryTopic)
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Queue => "queue://",
            Self::Topic => "topic://",
            Self::TemporaryQueue => "temp-queue://",
            Self::TemporaryTopic => "temp-topic://",
        }
    }
}

/// A destination as a client wrote it: plain, a pattern or a composite. Not checked until [`Self::parts`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Destination {
    pub kind: DestinationKind,
    pub name: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("a destination needs a name that is not empty")]
    Empty,
    #[error("{0:?} is no kind of destination; write queue://, topic://, temp-queue:// or temp-topic://")]
    UnknownKind(String),
    #[error("a destination name is {0} bytes long; the limit is {NAME_BYTES_MAX}")]
    TooLong(usize),
    #[error("a composite destination has more than {PARTS_MAX} parts")]
    TooManyParts,
}

impl Destination {
    pub fn new(kind: DestinationKind, name: impl Into<Arc<str>>) -> Self {
        Self { kind, name: name.into() }
    }

    pub fn queue(name: impl Into<Arc<str>>) -> Self {
        Self::new(DestinationKind::Queue, name)
    }

    pub fn topic(name: impl Into<Arc<str>>) -> Self {
        Self::new(DestinationKind::Topic, name)
    }

    /// Reads `queue://NAME` and its like; a bare name is of the kind `default`.
    pub fn parse(text: &str, default: DestinationKind) -> Self {
        DestinationKind::ALL
            .into_iter()
            .find_map(|kind| Some(Self::new(kind, text.strip_prefix(kind.prefix())?)))
            .unwrap_or_else(|| Self::new(default, text))
    }

    /// What a person has typed: a queue unless it says otherwise, and never a misspelt kind taken for a name.
    pub fn typed(text: &str) -> Result<Self, NameError> {
        let destination = Self::parse(text, DestinationKind::Queue);
        match text.split_once("://") {
            Some((kind, _)) if *destination.name == *text && !kind.contains(',') => {
                Err(NameError::UnknownKind(kind.to_owned()))
            }
            _ => destination.parts().map(|_| destination),
        }
    }

    /// The distinct single destinations that this one names, each checked.
    pub fn parts(&self) -> Result<Vec<Self>, NameError> {
        if !self.name.contains(',') {
            return Ok(vec![self.clone().checked()?]);
        }
        let mut parts = Vec::new();
        for (count, text) in self.name.split(',').map(str::trim).filter(|text| !text.is_empty()).enumerate() {
            if count == PARTS_MAX {
                return Err(NameError::TooManyParts);
            }
            let part = Self::parse(text, self.kind).checked()?;
            if !parts.contains(&part) {
                parts.push(part);
            }
        }
        if parts.is_empty() { Err(NameError::Empty) } else { Ok(parts) }
    }

    fn checked(self) -> Result<Self, NameError> {
        match self.name.len() {
            _ if self.name.trim().is_empty() => Err(NameError::Empty),
            length if length > NAME_BYTES_MAX => Err(NameError::TooLong(length)),
            _ => Ok(self),
        }
    }

    /// Whether the name holds a wildcard. Temporary destinations have none.
    pub fn is_pattern(&self) -> bool {
        !self.kind.is_temporary() && self.name.split('.').any(|segment| segment == "*" || segment == ">")
    }

    /// Whether this is one of the topics on which the broker reports about itself, or starts with one.
    pub fn is_advisory(&self) -> bool {
        self.kind == DestinationKind::Topic && self.name.starts_with(ADVISORY_PREFIX)
    }

    /// Whether this pattern, or plain name, covers `other`.
    pub fn matches(&self, other: &Self) -> bool {
        self == other
            || (self.kind == other.kind && self.is_pattern() && pattern_matches(&self.name, &other.name))
    }
}

pub(crate) fn pattern_matches(pattern: &str, name: &str) -> bool {
    let mut segments = name.split('.');
    for wanted in pattern.split('.') {
        match (wanted, segments.next()) {
            (">", _) => return true,
            ("*", Some(_)) => {}
            (wanted, Some(segment)) if wanted == segment => {}
            _ => return false,
        }
    }
    segments.next().is_none()
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.kind.prefix(), self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn composite_parts_are_trimmed_distinct_and_may_change_kind() {
        let parts = Destination::queue("a, topic://b ,a,").parts();
        assert_eq!(parts, Ok(vec![Destination::queue("a"), Destination::topic("b")]));
    }

    #[test]
    fn empty_and_oversized_names_are_refused() {
        assert_eq!(Destination::queue(" ").parts(), Err(NameError::Empty));
        assert_eq!(Destination::queue(" , ").parts(), Err(NameError::Empty));
        assert_eq!(Destination::queue("x".repeat(1025)).parts(), Err(NameError::TooLong(1025)));
        assert_eq!(Destination::queue("x,".repeat(257)).parts(), Err(NameError::TooManyParts));
    }

    #[test]
    fn star_takes_one_segment_and_arrow_the_rest() {
        for (pattern, name, expected) in [
            ("a.*.c", "a.b.c", true),
            ("a.*.c", "a.c", false),
            ("a.*", "a.b.c", false),
            ("a.>", "a", true),
            ("a.>", "a.b.c", true),
            ("a.>", "ab", false),
            ("a*", "ab", false),
        ] {
            assert_eq!(pattern_matches(pattern, name), expected, "{pattern} against {name}");
        }
    }
}
