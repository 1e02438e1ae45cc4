//! The limits of a selector, and why one is refused.

/// The longest selector, in bytes.
pub const BYTES_MAX: usize = 65_535;
/// How deep parentheses, signs and `NOT` may nest. A chain of operators does not nest.
pub const DEPTH_MAX: usize = 100;
/// The longest `LIKE` pattern, in bytes.
pub const PATTERN_BYTES_MAX: usize = 1024;
/// The most that a subscriber's selector may cost. The unit is one quick pass over a message's head.
pub const COST_MAX: usize = 128;
/// What it costs to search for 64 characters that have a `_` among them.
pub(super) const MASKED_SEARCH_COST: usize = 8;
/// A longer string is never converted to a number, so that a conversion costs no pass.
pub(super) const NUMBER_BYTES_MAX: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid selector at character {position}: {cause}")]
pub struct SelectorError {
    /// Counted from 1.
    pub(super) position: usize,
    pub(super) cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Cause {
    #[error("it is {0} bytes long; the limit is {BYTES_MAX}")]
    TooLong(usize),
    #[error("it nests more than {DEPTH_MAX} deep; drop needless parentheses")]
    TooDeep,
    #[error("a LIKE pattern may be at most {PATTERN_BYTES_MAX} bytes long")]
    PatternTooLong,
    #[error(
        "it costs {0} passes over a message, and the limit is {COST_MAX}; use fewer LIKE patterns with text between \
         two %, above all with _ in that text, and fewer comparisons of two properties"
    )]
    TooCostly(usize),
    #[error("unexpected {0:?}; names are ASCII letters, digits, _ and $, and strings go in single quotes")]
    Character(char),
    #[error("this {0} is never closed")]
    Unclosed(&'static str),
    #[error("this integer does not fit in 64 bits; write it with a decimal point")]
    IntegerTooLarge,
    #[error("an integer that starts with 0 is octal and has no digit above 7")]
    NotOctal,
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("expected a condition, not a number or string")]
    NotACondition,
    #[error("only numbers and properties can be compared by size")]
    NotOrdered,
    #[error("NULL cannot be compared; use IS NULL or IS NOT NULL")]
    NullCompared,
    #[error("TRUE and FALSE cannot be compared with a number or string")]
    BooleanCompared,
    #[error("IN needs the name of a property or header on its left")]
    InWithoutName,
    #[error("{0} is not supported; select on a message property instead")]
    Unsupported(String),
}

impl Cause {
    pub fn at(self, offset: usize) -> Fault {
        Fault { offset, cause: self }
    }
}

/// An error that is still placed in bytes.
pub(super) struct Fault {
    pub offset: usize,
    pub cause: Cause,
}
