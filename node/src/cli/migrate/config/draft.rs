//! The TOML that is being written. Nothing enters it that the node would refuse.

use std::fmt;
use std::path::Path;

use toml::Value;

use super::xml::Element;
use crate::config::{Config, Error};

#[derive(Clone, Default)]
pub struct Table {
    /// As between the outer brackets: `listen`, or `[policy]`. Empty for the top of the file.
    heading: &'static str,
    pairs: Vec<(&'static str, Value)>,
}

impl Table {
    pub fn new(heading: &'static str) -> Self {
        Self { heading, pairs: Vec::new() }
    }

    pub fn with(mut self, key: &'static str, value: impl Into<Value>) -> Self {
        self.set(key, value);
        self
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.pairs.retain(|(other, _)| *other != key);
        self.pairs.push((key, literal(value.into())));
    }

    /// Reports a value that the node would refuse, and leaves it out.
    pub fn try_set(&mut self, from: Element, key: &'static str, value: impl Into<Value>) {
        let changed = self.clone().with(key, value);
        match changed.check("") {
            Ok(()) => *self = changed,
            Err(why) => from.report(format!("<{}> is not carried over in full: {why}", from.name())),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.pairs.iter().find(|(other, _)| *other == key).map(|(_, value)| value)
    }

    /// What the node would say of a file with this table after `context`.
    pub fn check(&self, context: &str) -> Result<(), String> {
        match Config::parse(&format!("{context}\n{self}"), Path::new(""), &|_| None) {
            Ok(_) => Ok(()),
            Err(Error::Invalid { text, .. }) => Err(text),
            Err(error) => Err(error.to_string()),
        }
    }
}

/// Keeps the node from taking `${` for a variable.
fn literal(value: Value) -> Value {
    match value {
        Value::String(text) => text.replace("${", "$${").into(),
        Value::Array(items) => Value::Array(items.into_iter().map(literal).collect()),
        Value::Table(table) => {
            Value::Table(table.into_iter().map(|(key, value)| (key, literal(value))).collect())
        }
        other => other,
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.heading.is_empty() {
            writeln!(f, "[{}]", self.heading)?;
        }
        self.pairs.iter().try_for_each(|(key, value)| writeln!(f, "{key} = {value}"))
    }
}

#[derive(Default)]
pub struct Draft {
    pub top: Table,
    /// The tables that stand once.
    pub settings: Vec<Table>,
    pub lists: Vec<Table>,
}

impl Draft {
    /// Adds a table to a list, or reports why the node would refuse it.
    pub fn add(&mut self, from: Element, table: Table, context: &str) -> bool {
        let verdict = table.check(context);
        match &verdict {
            Ok(()) => self.lists.push(table),
            Err(why) => from.report(format!("<{}> is not carried over: {why}", from.name())),
        }
        verdict.is_ok()
    }

    pub fn has_permissions(&self) -> bool {
        self.lists.iter().any(|table| table.heading == "[permission]")
    }

    pub fn user(&mut self, name: &str) -> Option<&mut Table> {
        let name = literal(name.into());
        self.lists.iter_mut().find(|table| table.heading == "[user]" && table.get("name") == Some(&name))
    }

    /// `findings` have no line breaks.
    pub fn write(&self, findings: &[String]) -> String {
        let mut text = "# Written by `ferrymq migrate config`.\n".to_owned();
        if !findings.is_empty() {
            text += "# To review, by the lines of Classic's file:\n";
            text.extend(findings.iter().map(|finding| format!("#   {finding}\n")));
        }
        let tables = [&self.top].into_iter().chain(&self.settings).chain(&self.lists);
        text.extend(tables.filter(|table| !table.pairs.is_empty()).map(|table| format!("\n{table}")));
        text
    }
}
