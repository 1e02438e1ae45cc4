//! A parsed selector and its three-valued logic, in which `None` is SQL's "unknown".
//!
//! Operators that follow one another are a list, not a tree, so only real nesting uses the stack.

use std::collections::BTreeSet;

use super::field::Values;
use super::like::Pattern;
use super::operand::{Arithmetic, Operand, Relation};

pub struct Context<'a> {
    pub values: Values<'a>,
    pub converts_strings: bool,
}

pub enum Expression {
    Literal(Operand<'static>),
    /// By its number among the selector's names.
    Field(usize),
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

    /// How many passes over a message's head it may take. Work that the selector's own length bounds is free.
    pub fn cost(&self) -> usize {
        match self {
            Self::Literal(_) | Self::Field(_) => 0,
            Self::All(conditions) | Self::Any(conditions) => conditions.iter().map(Self::cost).sum(),
            Self::Chain(first, steps) => {
                let mut cost = first.cost();
                let mut may_be_long = first.may_be_long();
                for step in steps {
                    cost += step.cost(may_be_long);
                    may_be_long = step.may_join_strings();
                }
                cost
            }
        }
    }

    /// Whether the message decides how long its value is.
    fn may_be_long(&self) -> bool {
        match self {
            Self::Literal(_) | Self::All(_) | Self::Any(_) => false,
            Self::Field(_) => true,
            Self::Chain(_, steps) => steps.last().is_some_and(Step::may_join_strings),
        }
    }

    pub fn evaluate<'a>(&'a self, context: &'a Context<'a>) -> Operand<'a> {
        let truth = |condition: &'a Self| condition.evaluate(context).truth();
        match self {
            Self::Literal(value) => value.borrowed(),
            Self::Field(number) => context.values.get(*number),
            Self::All(conditions) => decided_by(false, conditions.iter().map(truth)).into(),
            Self::Any(conditions) => decided_by(true, conditions.iter().map(truth)).into(),
            Self::Chain(first, steps) => {
                steps.iter().fold(first.evaluate(context), |value, step| step.apply(value, context))
            }
        }
    }
}

impl Step {
    fn may_join_strings(&self) -> bool {
        matches!(self, Self::Calculate(Arithmetic::Add, _))
    }

    fn cost(&self, value_may_be_long: bool) -> usize {
        let compare =
            |right: &Expression| right.cost() + usize::from(value_may_be_long && right.may_be_long());
        match self {
            Self::Negate | Self::Not | Self::IsNull | Self::In(_) => 0,
            Self::Calculate(_, right) => right.cost(),
            Self::Equal(right) | Self::Compare(_, right) => compare(right),
            Self::Between(low, high) | Self::Outside(low, high) => compare(low) + compare(high),
            Self::Like(pattern) => pattern.cost(),
        }
    }

    fn apply<'a>(&'a self, value: Operand<'a>, context: &'a Context<'a>) -> Operand<'a> {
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
