//! Cuts a selector into tokens, dropping white space and comments.

use super::error::{Cause, Fault};

const KEYWORDS: [&str; 13] =
    ["AND", "BETWEEN", "ESCAPE", "FALSE", "IN", "IS", "LIKE", "NOT", "NULL", "OR", "TRUE", "XPATH", "XQUERY"];
/// Longer ones come before their prefixes.
const SYMBOLS: [&str; 14] = ["<>", "<=", ">=", "<", ">", "=", "+", "-", "*", "/", "%", "(", ")", ","];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token<'a> {
    /// A symbol, or a keyword in upper case.
    Fixed(&'static str),
    Name(&'a str),
    /// What stands between the quotes, with inner quotes still doubled.
    Quoted(&'a str),
    Integer(u64),
    Real(f64),
    End,
}

/// Each token from byte `start` on with its offset, then [`Token::End`].
pub fn tokenize(text: &str, start: usize) -> Result<Vec<(usize, Token<'_>)>, Fault> {
    // `--` starts a comment only if a line end follows; otherwise it is two signs.
    let last_line = text.rfind(['\n', '\r']).unwrap_or(0);
    let mut tokens = Vec::new();
    let mut offset = start;
    while let Some(first) = text[offset..].chars().next() {
        let rest = &text[offset..];
        offset += if first.is_ascii_whitespace() {
            1
        } else if rest.starts_with("--") && offset < last_line {
            span(rest, |byte| !matches!(byte, b'\n' | b'\r'))
        } else if let Some(comment) = rest.strip_prefix("/*") {
            comment.find("*/").ok_or(Cause::Unclosed("comment").at(offset))? + "/**/".len()
        } else {
            let (token, length) = token(first, rest).map_err(|cause| cause.at(offset))?;
            tokens.push((offset, token));
            length
        };
    }
    tokens.push((text.len(), Token::End));
    Ok(tokens)
}

fn token(first: char, rest: &str) -> Result<(Token<'_>, usize), Cause> {
    match rest.as_bytes() {
        [b'\'', ..] => quoted(rest),
        [b'0', b'x' | b'X', digit, ..] if digit.is_ascii_hexdigit() => {
            let end = 2 + span(&rest[2..], u8::is_ascii_hexdigit);
            Ok((integer(&rest[2..end], 16)?, end))
        }
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(rest),
        [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$', ..] => {
            let word =
                &rest[..span(rest, |byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$'))];
            let keyword = KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(word));
            Ok((keyword.map_or(Token::Name(word), Token::Fixed), word.len()))
        }
        _ => {
            let symbol = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol));
            symbol.map(|symbol| (Token::Fixed(symbol), symbol.len())).ok_or(Cause::Character(first))
        }
    }
}

fn quoted(rest: &str) -> Result<(Token<'_>, usize), Cause> {
    let mut end = 0;
    while rest[end..].starts_with('\'') {
        end += rest[end + 1..].find('\'').ok_or(Cause::Unclosed("string"))? + "''".len();
    }
    Ok((Token::Quoted(&rest[1..end - 1]), end))
}

fn number(rest: &str) -> Result<(Token<'_>, usize), Cause> {
    let digits_end = |from: usize| from + span(&rest[from..], u8::is_ascii_digit);
    let whole = digits_end(0);
    let fraction = if rest[whole..].starts_with('.') { digits_end(whole + 1) } else { whole };
    let end = match rest.as_bytes()[fraction..] {
        [b'e' | b'E', b'0'..=b'9', ..] => digits_end(fraction + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits_end(fraction + 2),
        _ => fraction,
    };
    let digits = &rest[..end];
    if end > whole {
        Ok((Token::Real(digits.parse().map_err(|_| Cause::Expected("a number"))?), end))
    } else if !digits.starts_with('0') {
        Ok((integer(digits, 10)?, end + usize::from(rest[end..].starts_with(['l', 'L']))))
    } else if digits.contains(['8', '9']) {
        Err(Cause::NotOctal)
    } else {
        Ok((integer(digits, 8)?, end))
    }
}

fn integer(digits: &str, radix: u32) -> Result<Token<'static>, Cause> {
    u64::from_str_radix(digits, radix).map(Token::Integer).map_err(|_| Cause::IntegerTooLarge)
}

/// How many leading bytes pass the test.
fn span(text: &str, test: impl Fn(&u8) -> bool) -> usize {
    text.bytes().take_while(test).count()
}
