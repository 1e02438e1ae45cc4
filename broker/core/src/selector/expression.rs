//! A parsed selector and its three-valued logic, in which `None` is SQL's "unknown".
//!
//! Operators that follow one another are a list, not a tree, so only real nesting uses the stack.

use std::collections::BTreeSet;

use super::field::Field;
use super::like::Pattern;
use super::operand::{Arithmetic, Operand, Relation};
use crate::message::Head;

pub struct Context<'a> {
    pub head: &'a Head,
    pub redeliveries: u32,
    pub converts_strings: bool,
}

pub enum Expression {
    Literal(Operand<'static>),
    Field(Field),
    All(Vec<Expression>),
    Any(Vec<Expression>),
    /// Each step works on the value so far.
    Chain(Box<Expression>, Vec<Step>),
}

pub enum Step {
    Negate,
    Calculate(Arithmetic, Expression),
    Not,
    IsNull,
    Equal(Expression),
    Compare(Relation, Expression),
    Between(Expression, Expression),
    /// `NOT BETWEEN`. Like `BETWEEN`, it is false of a value of another type.
    Outside(Expression, Expression),
    Like(Pattern),
    In(BTreeSet<String>),
}

impl Expression {
    pub fn then(self, step: Step) -> Self {
        let (first, mut steps) = match self {
            Self::Chain(first, steps) => (first, steps),
            first => (Box::new(first), Vec::new()),
        };
        steps.push(step);
        Self::Chain(first, steps)
    }

    /// Whether it is true, false or unknown whatever the message.
    pub fn is_boolean(&self) -> bool {
        match self {
            Self::Literal(value) => matches!(value, Operand::Bool(_) | Operand::Null),
            Self::Field(_) => false,
            Self::All(_) | Self::Any(_) => true,
            Self::Chain(_, steps) => !matches!(steps.last(), Some(Step::Negate | Step::Calculate(..))),
        }
    }

    pub fn evaluate<'a>(&'a self, context: &Context<'a>) -> Operand<'a> {
        let truth = |condition: &'a Self| condition.evaluate(context).truth();
        match self {
            Self::Literal(Operand::Text(text)) => Operand::from(text.as_ref()),
            Self::Literal(value) => value.clone(),
            Self::Field(field) => field.read(context.head, context.redeliveries),
            Self::All(conditions) => decided_by(false, conditions.iter().map(truth)).into(),
            Self::Any(conditions) => decided_by(true, conditions.iter().map(truth)).into(),
            Self::Chain(first, steps) => {
                steps.iter().fold(first.evaluate(context), |value, step| step.apply(value, context))
            }
        }
    }
}

impl Step {
    fn apply<'a>(&'a self, value: Operand<'a>, context: &Context<'a>) -> Operand<'a> {
        use Relation::{AtLeast, AtMost, Greater, Less};
        let compare = |relation, right: &'a Expression| {
            value.compare(relation, &right.evaluate(context), context.converts_strings)
        };
        let truth = match self {
            Self::Negate => return value.negate(),
            Self::Calculate(operator, right) => return value.calculate(*operator, &right.evaluate(context)),
            Self::Not => value.truth().map(|truth| !truth),
            Self::IsNull => Some(value == Operand::Null),
            Self::Equal(right) => value.equals(&right.evaluate(context), context.converts_strings),
            Self::Compare(relation, right) => compare(*relation, right),
            Self::Between(low, high) => decided_by(false, [compare(AtLeast, low), compare(AtMost, high)]),
            Self::Outside(low, high) => decided_by(true, [compare(Less, low), compare(Greater, high)]),
            Self::Like(pattern) => match &value {
                Operand::Null => None,
                Operand::Text(text) => Some(pattern.matches(text)),
                _ => Some(false),
            },
            Self::In(strings) => match &value {
                Operand::Text(text) => Some(strings.contains(text.as_ref())),
                _ => None,
            },
        };
        truth.into()
    }
}

/// `OR` is decided by the first true value and `AND` by the first false one. Failing that, unknown spreads.
fn decided_by(decisive: bool, truths: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut undecided = Some(!decisive);
    for truth in truths {
        match truth {
            Some(truth) if truth == decisive => return Some(decisive),
            Some(_) => {}
            None => undecided = None,
        }
    }
    undecided
}
