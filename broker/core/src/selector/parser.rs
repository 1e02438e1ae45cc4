//! Classic's selector grammar, with the type checks that need no message. Recursion stops at [`DEPTH_MAX`].

use std::collections::BTreeSet;

use super::error::{Cause, DEPTH_MAX, Fault, PATTERN_BYTES_MAX};
use super::expression::{Expression, Step};
use super::field::Fields;
use super::like::Pattern;
use super::operand::{Arithmetic, Number, Operand, Relation};
use super::token::{Token, tokenize};

pub fn parse(text: &str, start: usize) -> Result<(Expression, Fields), Fault> {
    let mut parser = Parser { tokens: tokenize(text, start)?, next: 0, depth: 0, fields: Fields::default() };
    let whole = parser.any()?;
    match parser.peek() {
        Token::End => Ok((whole.condition()?, parser.fields)),
        _ => Err(parser.expected("an operator or the end")),
    }
}

/// An expression and the offset of its first token.
struct Term {
    offset: usize,
    expression: Expression,
}

impl Term {
    fn then(self, step: Step) -> Self {
        Self { offset: self.offset, expression: self.expression.then(step) }
    }

    fn negated_if(self, negated: bool) -> Self {
        if negated { self.then(Step::Not) } else { self }
    }

    fn condition(self) -> Result<Expression, Fault> {
        if self.expression.is_boolean() || matches!(self.expression, Expression::Field(_)) {
            Ok(self.expression)
        } else {
            Err(Cause::NotACondition.at(self.offset))
        }
    }

    fn ordered(self) -> Result<Self, Fault> {
        if self.expression.is_boolean() || matches!(self.expression, Expression::Literal(Operand::Text(_))) {
            Err(Cause::NotOrdered.at(self.offset))
        } else {
            Ok(self)
        }
    }

    fn equals(self, right: Self) -> Result<Self, Fault> {
        use Expression::Literal;
        match (&self.expression, &right.expression) {
            (Literal(Operand::Null), _) => Err(Cause::NullCompared.at(self.offset)),
            (_, Literal(Operand::Null)) => Err(Cause::NullCompared.at(right.offset)),
            (Literal(Operand::Bool(_)), Literal(Operand::Number(_) | Operand::Text(_))) => {
                Err(Cause::BooleanCompared.at(self.offset))
            }
            _ => Ok(self.then(Step::Equal(right.expression))),
        }
    }
}

struct Parser<'a> {
    /// Ends with [`Token::End`], which is never passed.
    tokens: Vec<(usize, Token<'a>)>,
    next: usize,
    depth: usize,
    fields: Fields,
}

type Rule<'a> = fn(&mut Parser<'a>) -> Result<Term, Fault>;

/// One method for each level of precedence, loosest first.
impl<'a> Parser<'a> {
    fn any(&mut self) -> Result<Term, Fault> {
        self.joined("OR", Self::all, Expression::Any)
    }

    fn all(&mut self) -> Result<Term, Fault> {
        self.joined("AND", Self::equality, Expression::All)
    }

    fn equality(&mut self) -> Result<Term, Fault> {
        let mut left = self.comparison()?;
        loop {
            left = if let Some(negated) = self.accept_one_of(&[("=", false), ("<>", true)]) {
                left.equals(self.comparison()?)?.negated_if(negated)
            } else if self.accept("IS") {
                let negated = self.accept("NOT");
                self.require("NULL")?;
                left.then(Step::IsNull).negated_if(negated)
            } else {
                return Ok(left);
            };
        }
    }

    fn comparison(&mut self) -> Result<Term, Fault> {
        use Relation::{AtLeast, AtMost, Greater, Less};
        let mut left = self.sum()?;
        loop {
            if let Some(relation) =
                self.accept_one_of(&[("<", Less), ("<=", AtMost), (">", Greater), (">=", AtLeast)])
            {
                left = left.ordered()?.then(Step::Compare(relation, self.sum()?.ordered()?.expression));
                continue;
            }
            let negated = self.accept("NOT");
            left = if self.accept("LIKE") {
                left.then(Step::Like(self.pattern()?)).negated_if(negated)
            } else if self.accept("IN") {
                if !matches!(left.expression, Expression::Field(_)) {
                    return Err(Cause::InWithoutName.at(left.offset));
                }
                left.then(Step::In(self.strings()?)).negated_if(negated)
            } else if self.accept("BETWEEN") {
                let low = self.sum()?.ordered()?.expression;
                self.require("AND")?;
                let high = self.sum()?.ordered()?.expression;
                left.ordered()?.then(if negated {
                    Step::Outside(low, high)
                } else {
                    Step::Between(low, high)
                })
            } else if negated {
                return Err(self.expected("LIKE, IN or BETWEEN"));
            } else {
                return Ok(left);
            };
        }
    }

    fn sum(&mut self) -> Result<Term, Fault> {
        self.calculation(&[("+", Arithmetic::Add), ("-", Arithmetic::Subtract)], Self::product)
    }

    fn product(&mut self) -> Result<Term, Fault> {
        let operators =
            [("*", Arithmetic::Multiply), ("/", Arithmetic::Divide), ("%", Arithmetic::Remainder)];
        self.calculation(&operators, Self::unary)
    }

    fn unary(&mut self) -> Result<Term, Fault> {
        let (offset, token) = self.tokens[self.next];
        if token == Token::End {
            return Err(self.expected("a value"));
        }
        self.next += 1;
        let expression = match token {
            Token::Fixed("+") => self.nested(offset, Self::unary)?.expression,
            // The least long has no positive twin to negate.
            Token::Fixed("-") if self.peek() == Token::Integer(i64::MIN.unsigned_abs()) => {
                self.next += 1;
                Expression::Literal(Operand::Number(Number::Long(i64::MIN)))
            }
            Token::Fixed("-") => self.nested(offset, Self::unary)?.expression.then(Step::Negate),
            Token::Fixed("NOT") => self.nested(offset, Self::unary)?.condition()?.then(Step::Not),
            Token::Fixed("(") => {
                let inner = self.nested(offset, Self::any)?;
                self.require(")")?;
                inner.expression
            }
            Token::Name(name) if self.peek() == Token::Fixed("(") => {
                return Err(Cause::Unsupported(format!("the function {name}")).at(offset));
            }
            Token::Name(name) => Expression::Field(self.fields.number(name)),
            _ => Expression::Literal(literal(token).map_err(|cause| cause.at(offset))?),
        };
        Ok(Term { offset, expression })
    }

    fn nested(&mut self, offset: usize, rule: Rule<'a>) -> Result<Term, Fault> {
        if self.depth == DEPTH_MAX {
            return Err(Cause::TooDeep.at(offset));
        }
        self.depth += 1;
        let term = rule(self);
        self.depth -= 1;
        term
    }

    fn joined(
        &mut self,
        keyword: &'static str,
        rule: Rule<'a>,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Result<Term, Fault> {
        let first = rule(self)?;
        if self.peek() != Token::Fixed(keyword) {
            return Ok(first);
        }
        let offset = first.offset;
        let mut conditions = vec![first.condition()?];
        while self.accept(keyword) {
            conditions.push(rule(self)?.condition()?);
        }
        Ok(Term { offset, expression: join(conditions) })
    }

    fn calculation(
        &mut self,
        operators: &[(&'static str, Arithmetic)],
        rule: Rule<'a>,
    ) -> Result<Term, Fault> {
        let mut left = rule(self)?;
        while let Some(operator) = self.accept_one_of(operators) {
            left = left.then(Step::Calculate(operator, rule(self)?.expression));
        }
        Ok(left)
    }

    fn pattern(&mut self) -> Result<Pattern, Fault> {
        let offset = self.offset();
        let pattern = self.string()?;
        if pattern.len() > PATTERN_BYTES_MAX {
            return Err(Cause::PatternTooLong.at(offset));
        }
        if !self.accept("ESCAPE") {
            return Ok(Pattern::new(&pattern, None));
        }
        let not_a_character = self.expected("one character after ESCAPE");
        let escape = self.string()?.parse().map_err(|_| not_a_character)?;
        Ok(Pattern::new(&pattern, Some(escape)))
    }

    fn strings(&mut self) -> Result<BTreeSet<String>, Fault> {
        self.require("(")?;
        let mut strings = BTreeSet::from([self.string()?]);
        while self.accept(",") {
            strings.insert(self.string()?);
        }
        self.require(")")?;
        Ok(strings)
    }

    fn string(&mut self) -> Result<String, Fault> {
        let Token::Quoted(text) = self.peek() else {
            return Err(self.expected("a string in single quotes"));
        };
        self.next += 1;
        Ok(unquote(text))
    }

    fn peek(&self) -> Token<'a> {
        self.tokens[self.next].1
    }

    fn offset(&self) -> usize {
        self.tokens[self.next].0
    }

    fn accept(&mut self, fixed: &'static str) -> bool {
        let found = self.peek() == Token::Fixed(fixed);
        self.next += usize::from(found);
        found
    }

    fn accept_one_of<T: Copy>(&mut self, meanings: &[(&'static str, T)]) -> Option<T> {
        meanings.iter().find_map(|&(fixed, meaning)| self.accept(fixed).then_some(meaning))
    }

    fn require(&mut self, fixed: &'static str) -> Result<(), Fault> {
        if self.accept(fixed) { Ok(()) } else { Err(self.expected(fixed)) }
    }

    fn expected(&self, what: &'static str) -> Fault {
        Cause::Expected(what).at(self.offset())
    }
}

fn literal(token: Token<'_>) -> Result<Operand<'static>, Cause> {
    Ok(match token {
        Token::Quoted(text) => Operand::Text(unquote(text).into()),
        // An integer that fits is an int, even with the suffix L.
        Token::Integer(value) => {
            let long = i64::try_from(value).map_err(|_| Cause::IntegerTooLarge)?;
            Operand::Number(i32::try_from(long).map_or(Number::Long(long), Number::Int))
        }
        Token::Real(value) => Operand::Number(Number::Double(value)),
        Token::Fixed("TRUE") => Operand::Bool(true),
        Token::Fixed("FALSE") => Operand::Bool(false),
        Token::Fixed("NULL") => Operand::Null,
        Token::Fixed(language @ ("XPATH" | "XQUERY")) => return Err(Cause::Unsupported(language.to_owned())),
        _ => return Err(Cause::Expected("a value")),
    })
}

fn unquote(text: &str) -> String {
    text.replace("''", "'")
}
