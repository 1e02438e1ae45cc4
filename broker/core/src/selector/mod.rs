//! JMS message selectors, as ActiveMQ Classic reads them.
//!
//! Where Classic departs from the JMS specification, so does this module, and an application selects the same
//! messages on both:
//!
//! - `NOT` binds like a sign, so `NOT a = 1` is `(NOT a) = 1`.
//! - `/` and `%` always work on doubles, and `+` appends anything to a string.
//! - Values of unlike types compare as false, not unknown. A byte or short is widened only on the left.
//! - `a = b` is false if only `b` is absent, and true if both are.
//! - The prefix `convert_string_expressions:` lets strings be compared with numbers and booleans.
//!
//! Where Classic throws while evaluating, the natural value is used, or unknown if there is none (`'a' * 2`).
//! `XPATH`, `XQUERY`, functions and integers beyond 64 bits are refused.

mod error;
mod expression;
mod field;
mod like;
mod operand;
mod parser;
#[cfg(test)]
mod tests;
mod token;

use std::fmt;
use std::sync::Arc;

pub use error::{BYTES_MAX, COST_MAX, DEPTH_MAX, PATTERN_BYTES_MAX, SelectorError};
use error::{Cause, Fault};
use expression::{Context, Expression};
use field::Fields;

use crate::message::Head;

const CONVERT_STRINGS: &str = "convert_string_expressions:";

/// A parsed selector. Clones share it.
#[derive(Clone)]
pub struct Selector(Arc<Parsed>);

struct Parsed {
    text: String,
    condition: Expression,
    fields: Fields,
    converts_strings: bool,
}

impl Selector {
    /// A blank text is an error: "no selector" is the caller's `None`.
    pub fn parse(text: &str) -> Result<Self, SelectorError> {
        let converts_strings = text.starts_with(CONVERT_STRINGS);
        let start = if converts_strings { CONVERT_STRINGS.len() } else { 0 };
        let parsed = match text.len() {
            length if length > BYTES_MAX => Err(Cause::TooLong(length).at(BYTES_MAX)),
            _ => parser::parse(text, start),
        };
        let (condition, fields) = parsed.map_err(|Fault { offset, cause }| SelectorError {
            position: text.char_indices().take_while(|&(index, _)| index < offset).count() + 1,
            cause,
        })?;
        Ok(Self(Arc::new(Parsed { text: text.to_owned(), condition, fields, converts_strings })))
    }

    /// Refuses a selector that could keep the broker busy for long. This is apart from parsing, since one that a
    /// subscription already has must go on working.
    pub fn check_cost(&self) -> Result<(), SelectorError> {
        match self.0.condition.cost() {
            cost if cost > COST_MAX => Err(SelectorError { position: 1, cause: Cause::TooCostly(cost) }),
            _ => Ok(()),
        }
    }

    /// As it was given.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// Whether the condition is true, rather than false or unknown, of a message that may have reached an
    /// application `redeliveries` times before.
    pub fn matches(&self, head: &Head, redeliveries: u32) -> bool {
        let values = self.0.fields.of(head, redeliveries);
        let context = Context { values, converts_strings: self.0.converts_strings };
        self.0.condition.evaluate(&context).truth() == Some(true)
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Selector").field(&self.text()).finish()
    }
}
