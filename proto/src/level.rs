//! Format levels: which records a broker may write, so that every one of its nodes can read them.
//!
//! All changes of format between two releases make one level. A release reads every level up to its highest.
//!
//! | Level | Adds |
//! | --- | --- |
//! | 1 | The first formats. |
//! | 2 | The records that `record.proto` marks with this level. |

use std::fmt;

/// A level that this release knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FormatLevel(u32);

/// A level that only a newer release knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "format level {0}, but this release knows only levels {first} to {highest}; run a release that knows it",
    first = FormatLevel::FIRST,
    highest = FormatLevel::HIGHEST
)]
pub struct UnknownLevel(pub u32);

impl FormatLevel {
    pub const FIRST: Self = Self(1);
    pub const SECOND: Self = Self(2);
    pub const HIGHEST: Self = Self::SECOND;

    /// Reads a stored or announced level. 0, which is what an absent field reads as, means the first.
    pub fn new(number: u32) -> Result<Self, UnknownLevel> {
        if number > Self::HIGHEST.0 { Err(UnknownLevel(number)) } else { Ok(Self(number).max(Self::FIRST)) }
    }

    /// The highest level that this release shares with one whose highest is `theirs`.
    pub fn shared_with(theirs: u32) -> Self {
        Self::new(theirs).unwrap_or(Self::HIGHEST)
    }

    pub const fn number(self) -> u32 {
        self.0
    }
}

impl Default for FormatLevel {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for FormatLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
