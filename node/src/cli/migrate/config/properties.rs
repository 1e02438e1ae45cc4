//! Java's `.properties` files, and Spring's `${name}` and `${name:default}`.

use std::collections::HashMap;
use std::path::Path;
use std::{env, fs};

/// How deep placeholders may refer to others, and how long their text may grow.
const DEPTH_MAX: usize = 8;
const FILLED_BYTES_MAX: usize = 1 << 20;

/// In ISO 8859-1, as Classic reads it. The error names the file.
pub fn read(path: &Path) -> Result<Vec<(String, String)>, String> {
    let bytes = fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
    if bytes.contains(&0) {
        return Err(format!("cannot read {path:?}: it is not plain text, and may be UTF-16"));
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    Ok(parse(&String::from_iter(bytes.iter().copied().map(char::from))))
}

pub fn parse(text: &str) -> Vec<(String, String)> {
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(str::trim_ascii_start);
    let mut pairs = Vec::new();
    while let Some(line) = lines.find(|line| !line.is_empty() && !line.starts_with(['#', '!'])) {
        let mut line = line.to_owned();
        while (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
            line.pop();
            line += lines.next().unwrap_or_default();
        }
        let mut is_escaped = false;
        let ends_key = |c: char| {
            let ends = !is_escaped && (c == '=' || c == ':' || c.is_ascii_whitespace());
            is_escaped = !is_escaped && c == '\\';
            ends
        };
        let (key, rest) = line.split_at(line.find(ends_key).unwrap_or(line.len()));
        let rest = rest.trim_ascii_start();
        pairs.push((
            unescape(key),
            unescape(rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_ascii_start()),
        ));
    }
    pairs
}

fn unescape(text: &str) -> String {
    let (mut chars, mut units) = (text.chars(), Vec::new());
    while let Some(c) = chars.next() {
        let plain = match if c == '\\' { (true, chars.next().unwrap_or(c)) } else { (false, c) } {
            (true, 'u') => {
                let digits = String::from_iter(chars.by_ref().take(4));
                units.push(u16::from_str_radix(&digits, 16).unwrap_or(0xFFFD));
                continue;
            }
            (true, 't') => '\t',
            (true, 'n') => '\n',
            (true, 'r') => '\r',
            (true, 'f') => '\x0c',
            (_, other) => other,
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16_lossy(&units)
}

/// Looked up in this order, and last in the environment.
pub struct Placeholders {
    defined: HashMap<String, String>,
    pub filed: HashMap<String, String>,
    /// What Classic's start script sets.
    usual: HashMap<String, String>,
}

impl Placeholders {
    pub fn new(conf: &Path, defined: &[(String, String)]) -> Self {
        let folders = [("conf", ""), ("base", "/.."), ("home", "/.."), ("data", "/../data")];
        let usual =
            folders.map(|(name, way)| (format!("activemq.{name}"), format!("{}{way}", conf.display())));
        Self { defined: defined.iter().cloned().collect(), filed: HashMap::new(), usual: usual.into() }
    }

    pub fn fill(&self, text: &str) -> Result<String, String> {
        if text.contains("#{") {
            return Err("it is a Spring expression; write its value in its place".to_owned());
        }
        self.fill_within(text, DEPTH_MAX)
    }

    fn fill_within(&self, mut rest: &str, depth: usize) -> Result<String, String> {
        let mut filled = String::new();
        while let Some((before, (inner, after))) =
            rest.split_once("${").and_then(|(before, after)| Some((before, split_at_closing(after)?)))
        {
            let is_bounded = depth > 0 && filled.len() < FILLED_BYTES_MAX;
            is_bounded.then_some(()).ok_or("its placeholders refer to each other without end")?;
            let (name, default) = inner.split_once(':').map_or((inner, None), |(name, it)| (name, Some(it)));
            let name = self.fill_within(name, depth - 1)?;
            let known =
                [&self.defined, &self.filed, &self.usual].into_iter().find_map(|all| all.get(&name).cloned());
            let value = known.or_else(|| env::var(&name).ok()).or(default.map(str::to_owned));
            let value =
                value.ok_or_else(|| format!("${{{name}}} has no value; give it one with -D {name}=VALUE"))?;
            filled += before;
            filled += &self.fill_within(&value, depth - 1)?;
            rest = after;
        }
        Ok(filled + rest)
    }
}

fn split_at_closing(text: &str) -> Option<(&str, &str)> {
    let mut open = 1;
    text.split_once(|c| {
        open += i32::from(c == '{') - i32::from(c == '}');
        open == 0
    })
}
