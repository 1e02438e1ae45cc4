//! Typed access to a TOML document in which every value knows its key and its place in the file.
//!
//! Strings have `${VARIABLES}` filled in, and a string may stand for a number or a boolean, so that any setting can
//! come from the environment. A table remembers which keys were asked for and refuses the rest.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub type Result<T> = std::result::Result<T, Problem>;

/// Keys that are easily written below a table's header, where TOML makes them part of that table.
const TOP_LEVEL_KEYS: [&str; 5] = ["name", "data_dir", "allow_anonymous", "http_hosts", "websocket_origins"];

#[derive(Debug)]
pub struct Problem {
    /// Bytes from the start of the file.
    pub offset: usize,
    pub text: String,
}

/// Where something stands: its dotted key and its offset.
#[derive(Clone)]
struct Place<'a> {
    key: String,
    offset: usize,
    environment: Environment<'a>,
}

impl Place<'_> {
    fn problem(&self, text: impl Display) -> Problem {
        Problem { offset: self.offset, text: format!("{}: {text}", self.key.escape_debug()) }
    }

    fn child(&self, key: &str, offset: usize) -> Self {
        let key = if self.key.is_empty() { key.to_owned() } else { format!("{}.{key}", self.key) };
        Self { key, offset, environment: self.environment }
    }
}

#[derive(Clone)]
pub struct Table<'a> {
    place: Place<'a>,
    /// `None` for a table that the file leaves out.
    entries: Option<&'a DeTable<'a>>,
    known: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn root(entries: &'a DeTable<'a>, environment: Environment<'a>) -> Self {
        let place = Place { key: String::new(), offset: 0, environment };
        Self { place, entries: Some(entries), known: Vec::new() }
    }

    pub fn problem(&self, text: impl Display) -> Problem {
        self.place.problem(text)
    }

    /// A problem with the first of these keys that is there, or else with the table.
    pub fn blame(&self, keys: &[&str], text: impl Display) -> Problem {
        keys.iter()
            .find_map(|key| self.peek(key))
            .map_or(self.place.clone(), |value| value.place)
            .problem(text)
    }

    /// Every key and value, for a table whose keys the user chooses.
    pub fn entries(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        self.entries.into_iter().flatten().map(|(key, value)| {
            let place = self.place.child(key.get_ref(), key.span().start);
            (key.get_ref().as_ref(), Value { place, value: value.get_ref() })
        })
    }

    /// The value of a key, without making the key a known one.
    fn peek(&self, key: &str) -> Option<Value<'a>> {
        self.entries().find_map(|(found, value)| (found == key).then_some(value))
    }

    pub fn get(&mut self, key: &'static str) -> Option<Value<'a>> {
        self.known.push(key);
        self.peek(key)
    }

    pub fn read<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&Value<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    /// Replaces a default if the key is there.
    pub fn update<T>(
        &mut self,
        key: &'static str,
        setting: &mut T,
        read: impl FnOnce(&Value<'a>) -> Result<T>,
    ) -> Result<()> {
        if let Some(value) = self.read(key, read)? {
            *setting = value;
        }
        Ok(())
    }

    /// A table within this one; an empty one if the file has none.
    pub fn table(&mut self, key: &'static str) -> Result<Self> {
        Ok(self.read(key, Value::table)?.unwrap_or(self.absent(key)))
    }

    /// An empty table within this one.
    pub fn absent(&self, key: &str) -> Self {
        Self { place: self.place.child(key, self.place.offset), entries: None, known: Vec::new() }
    }

    /// Reads each `[[key]]` table.
    pub fn each<T>(&mut self, key: &'static str, read: impl Fn(Self) -> Result<T>) -> Result<Vec<T>> {
        let Some(value) = self.get(key) else { return Ok(Vec::new()) };
        let items = value
            .list()
            .map_err(|_| value.problem(format!("write it as [[{key}]], with double brackets")))?;
        items.iter().map(|item| read(item.table()?)).collect()
    }

    /// Fails, with this reason, if one of the keys is there.
    pub fn refuse(&self, keys: &[&str], reason: &str) -> Result<()> {
        keys.iter().find_map(|key| self.peek(key)).map_or(Ok(()), |value| Err(value.problem(reason)))
    }

    /// Fails at the first key that was not asked for. Call it before missing a key, which may only be misspelt.
    pub fn refuse_unknown(&self) -> Result<()> {
        let unknown = self.entries().filter(|(key, _)| !self.known.contains(key));
        let Some((key, value)) = unknown.min_by_key(|(_, value)| value.place.offset) else { return Ok(()) };
        let distance = |known: &str| strsim::damerau_levenshtein(known, &key.to_lowercase());
        let remedy = match self.known.iter().min_by_key(|known| distance(known)) {
            _ if TOP_LEVEL_KEYS.contains(&key) => {
                "if it is meant for the whole broker, move it above the first [table]".to_owned()
            }
            Some(nearest) if distance(nearest) <= 2 => format!("did you mean {nearest}?"),
            _ => format!("the keys here are {}", self.known.join(", ")),
        };
        Err(value.problem(format!("unknown key; {remedy}")))
    }
}

#[derive(Clone)]
pub struct Value<'a> {
    place: Place<'a>,
    value: &'a DeValue<'a>,
}

impl<'a> Value<'a> {
    pub fn problem(&self, text: impl Display) -> Problem {
        self.place.problem(text)
    }

    fn expected(&self, what: impl Display) -> Problem {
        let found = match self.scalar() {
            Ok(Some(text)) if self.value.is_str() => format!("{text:?}"),
            Ok(Some(text)) => text,
            _ => format!("this {}", self.value.type_str()),
        };
        self.problem(format!("expected {what}, not {found}"))
    }

    pub fn is_table(&self) -> bool {
        self.value.is_table()
    }

    pub fn table(&self) -> Result<Table<'a>> {
        let entries = self.value.as_table().ok_or_else(|| self.expected("a table of keys and values"))?;
        Ok(Table { place: self.place.clone(), entries: Some(entries), known: Vec::new() })
    }

    pub fn list(&self) -> Result<Vec<Self>> {
        let items = self.value.as_array().ok_or_else(|| self.expected("a list in square brackets"))?;
        let item = |item: &'a Spanned<DeValue<'a>>| Self {
            place: Place { offset: item.span().start, ..self.place.clone() },
            value: item.get_ref(),
        };
        Ok(items.iter().map(item).collect())
    }

    /// A string, number or boolean as text.
    pub fn scalar(&self) -> Result<Option<String>> {
        Ok(match self.value {
            DeValue::String(text) => {
                Some(expand(text, self.place.environment).map_err(|text| self.problem(text))?)
            }
            DeValue::Integer(number) => {
                i128::from_str_radix(number.as_str(), number.radix()).ok().map(|number| number.to_string())
            }
            DeValue::Float(number) => Some(number.as_str().to_owned()),
            DeValue::Boolean(value) => Some(value.to_string()),
            _ => None,
        })
    }

    /// Reads the value's text, trimmed; `None` from `parse` means that it is not `what` was expected.
    pub fn parse<T>(&self, what: impl Display, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        self.scalar()?.and_then(|text| parse(text.trim())).ok_or_else(|| self.expected(what))
    }

    pub fn text(&self) -> Result<String> {
        self.parse("text that is not empty", |text| {
            (!text.is_empty() && !self.value.is_bool()).then(|| text.to_owned())
        })
    }

    /// A string exactly as it is. No problem repeats it.
    pub fn secret(&self) -> Result<String> {
        let text = self.scalar()?.filter(|_| self.value.is_str());
        text.ok_or_else(|| self.problem("expected text in quotes"))
    }

    pub fn boolean(&self) -> Result<bool> {
        self.parse("true or false", |text| text.parse().ok())
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("{name:?}")).collect();
        self.parse(names.join(" or "), |text| {
            choices.iter().find_map(|(name, choice)| name.eq_ignore_ascii_case(text).then_some(*choice))
        })
    }

    /// A whole number, at least 1.
    pub fn count<T: From<u32>>(&self) -> Result<T> {
        self.parse(format!("a whole number from 1 to {}", u32::MAX), |text| {
            text.parse().ok().filter(|count| *count > 0).map(T::from)
        })
    }

    pub fn size(&self, range: RangeInclusive<u64>) -> Result<u64> {
        let ByteSize(bytes) = self.parse("a size with its unit, such as \"512MiB\"", |text| {
            text.parse().ok().filter(|_| text.ends_with(char::is_alphabetic))
        })?;
        self.within(bytes, range, ByteSize)
    }

    pub fn duration(&self, range: RangeInclusive<Duration>) -> Result<Duration> {
        // To the parser `M` is a month, which nobody who writes "5M" here means.
        let duration = self
            .parse("a duration with its unit, such as \"500ms\", \"30s\" or \"5m\"", |text| {
                humantime::parse_duration(text).ok().filter(|_| !text.contains('M'))
            })?;
        self.within(duration, range, humantime::format_duration)
    }

    fn within<T: Copy + Ord, D: Display>(
        &self,
        value: T,
        range: RangeInclusive<T>,
        show: fn(T) -> D,
    ) -> Result<T> {
        match range.into_inner() {
            (least, _) if value < least => Err(self.expected(format!("at least {}", show(least)))),
            (_, most) if value > most => Err(self.expected(format!("at most {}", show(most)))),
            _ => Ok(value),
        }
    }
}

/// Replaces each `${NAME}` with that variable's value, and `$${` with `${`.
fn expand(text: &str, environment: Environment) -> std::result::Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let (name, after) = after
            .split_once('}')
            .ok_or("${ is never closed; add the }, or write $${ to mean the characters")?;
        let unset =
            || format!("the environment variable {name:?} is not set; set it, or write the value here");
        expanded.push_str(&environment(name).ok_or_else(unset)?);
        rest = after;
    }
    Ok(expanded + rest)
}
