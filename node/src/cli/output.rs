//! What commands print: tables for people and JSON for scripts.
//!
//! Names come from the broker's clients, so nothing printed here can steer a terminal.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, Write};

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::Failure;

#[derive(clap::Args)]
pub struct Format {
    /// Print the node's answer as JSON, for scripts.
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    /// Prints the answer itself if JSON is wanted, or else what `for_people` makes of it.
    pub fn show<T: Display>(
        &self,
        answer: &Value,
        for_people: impl FnOnce(&Value) -> T,
    ) -> Result<(), Failure> {
        if !self.json {
            return say(for_people(answer));
        }
        // JSON itself escapes only the first 32 characters.
        say(replace_steering(&format!("{answer:#}"), |c| match c {
            '\n' => c.to_string(),
            _ => format!("\\u{:04x}", u32::from(c)),
        }))
    }
}

/// Prints a line. A reader that has seen enough, as `head` soon has, is no failure.
pub fn say(text: impl Display) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints a line on standard error. If that cannot be written, there is nowhere to say so.
pub fn remark(text: impl Display) {
    prompt(format_args!("{text}\n"));
}

/// The same without ending the line.
pub fn prompt(text: impl Display) {
    let _ = write!(io::stderr(), "{text}");
}

/// The text as one word of a shell command.
pub fn shell_word(text: impl AsRef<OsStr>) -> String {
    shlex::try_quote(&text.as_ref().to_string_lossy()).unwrap_or_default().into_owned()
}

/// The text on one line, with control characters spelled out.
pub fn plain(text: &str) -> String {
    replace_steering(text, |c| c.escape_default().to_string())
}

fn replace_steering(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        // Line separators, and the marks that reverse the direction of what follows.
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe += &spell(c);
        } else {
            safe.push(c);
        }
    }
    safe
}

/// A value as a table shows it.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.to_owned(),
        Value::String(text) => plain(text),
        other => plain(&other.to_string()),
    }
}

/// The elements of a list; none if it is anything else.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Aligned columns under their headings. A column that holds a number is flush right.
pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [Value; N]>) -> String {
    let mut lines = vec![headings.map(str::to_owned)];
    let mut numeric = [false; N];
    for row in rows {
        numeric = std::array::from_fn(|column| numeric[column] || row[column].is_number());
        lines.push(row.each_ref().map(cell));
    }
    align(&lines, numeric)
}

/// One label and one value to a line.
pub fn fields<'a>(pairs: impl IntoIterator<Item = (&'a str, Value)>) -> String {
    align(
        &Vec::from_iter(pairs.into_iter().map(|(label, value)| [label.to_owned(), cell(&value)])),
        [false; 2],
    )
}

fn align<const N: usize>(lines: &[[String; N]], flush_right: [bool; N]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].width()).max().unwrap_or(0));
    let line = |cells: &[String; N]| {
        let padded = cells.iter().zip(widths).zip(flush_right).map(|((cell, width), right)| {
            let padding = " ".repeat(width - cell.width());
            if right { padding + cell } else { format!("{cell}{padding}") }
        });
        Vec::from_iter(padded).join("  ").trim_end().to_owned()
    };
    Vec::from_iter(lines.iter().map(line)).join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn columns_line_up_and_names_cannot_steer_the_terminal() {
        let rows = [[json!("注文"), json!(7)], [json!("a\x1b[2J\n\u{9b}"), json!(null)]];
        let expected =
            ["NAME                READY", "注文                    7", r"a\u{1b}[2J\n\u{9b}      -"];
        assert_eq!(table(["NAME", "READY"], rows), expected.join("\n"));
    }
}
