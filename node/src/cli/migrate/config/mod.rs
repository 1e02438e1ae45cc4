//! `migrate config`: Classic's `activemq.xml` as a FerryMQ configuration, and a list of all that it does not carry over.
//!
//! Each module takes what it understands from the [tree](xml), and whatever nobody has taken is listed. Every table is
//! checked as `ferrymq check` would. Where a security setting cannot be carried over, the result refuses, never allows.

mod destinations;
mod draft;
mod leftovers;
mod listeners;
mod network;
mod properties;
mod security;
mod usage;
mod xml;

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};

use self::draft::{Draft, Table};
use self::listeners::Pem;
use self::xml::Tree;
use crate::cli::Failure;
use crate::cli::output::{plain, remark, say};
use crate::config::Config;

#[derive(clap::Args)]
pub struct Command {
    /// Classic's activemq.xml. The files that it names, and login.config, are looked for beside it.
    file: PathBuf,
    /// Write this new file, which only you can read [default: standard output].
    #[arg(long, short, visible_alias = "output", value_name = "FILE")]
    out: Option<PathBuf>,
    /// A value for ${NAME}, as Classic is given with -D. May be repeated.
    #[arg(long, short = 'D', value_name = "NAME=VALUE", value_parser = definition)]
    define: Vec<(String, String)>,
    #[command(flatten)]
    pem: Pem,
}

fn definition(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write NAME=VALUE")
}

/// With every kind of line break as `\n`.
fn read_lines(file: &Path) -> io::Result<String> {
    Ok(fs::read_to_string(file)?.replace("\r\n", "\n").replace('\r', "\n"))
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        let file = &self.file;
        let text = read_lines(file).map_err(|error| {
            Failure::mistake(format!(
                "cannot read {file:?}: {error}; name Classic's activemq.xml, saved as UTF-8"
            ))
        })?;
        let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
        let document = roxmltree::Document::parse_with_options(&text, options).map_err(|error| {
            Failure::mistake(format!("{}, line {}: not valid XML: {error}", file.display(), error.pos().row))
        })?;
        let tree = Tree::new(&document, &path::absolute(file)?, &self.define);
        let draft = self.convert(&tree)?;
        let findings = Vec::from_iter(tree.findings().iter().map(|finding| plain(&finding.to_string())));
        let toml = draft.write(&findings);
        Config::parse(&toml, Path::new("the result"), &|_| None)?;
        match &self.out {
            None => say(toml.trim_end())?,
            Some(out) => (OpenOptions::new().write(true).create_new(true).mode(0o600).open(out))
                .and_then(|mut new| new.write_all(toml.as_bytes()))
                .map_err(|error| {
                    Failure::mistake(format!("cannot write {out:?}, which must be new: {error}"))
                })?,
        }
        findings
            .iter()
            .for_each(|finding| remark(format_args!("{}, {finding}", plain(&file.to_string_lossy()))));
        let security = tree.findings().iter().filter(|finding| finding.is_security).count();
        remark(format_args!("To review: {}, of which about security: {security}.", findings.len()));
        Ok(())
    }

    fn convert(&self, tree: &Tree) -> Result<Draft, Failure> {
        let broker = tree.broker().ok_or_else(|| {
            Failure::mistake(format!("{:?} has no <broker> element; name the file that has", self.file))
        })?;
        let mut draft = Draft::default();
        if let Some(name) = broker.text("brokerName") {
            draft.top.try_set(broker, "name", name);
        }
        destinations::convert(broker, &mut draft);
        let has_logins = security::convert(broker, &mut draft);
        let has_bridges = network::convert(broker, &mut draft);
        let mut limits = Table::new("limits");
        listeners::convert(broker, &self.pem, (has_logins, has_bridges), &mut limits, &mut draft)?;
        usage::convert(broker, &mut limits);
        draft.settings.push(limits);
        leftovers::report(tree);
        Ok(draft)
    }
}
