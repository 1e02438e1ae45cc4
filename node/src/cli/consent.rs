//! The reason that a command gives the audit trail, and the question that a destructive one asks first.

use std::io::{self, BufRead, IsTerminal, Read};

use super::Failure;
use super::output::{plain, prompt};
use super::remote::segment;

#[derive(Clone, Default, clap::Args)]
pub struct Why {
    /// Why you do this, for the audit trail.
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Why {
    /// The path, with the reason in its query.
    pub fn add_to(&self, path: &str) -> String {
        let Some(reason) = &self.reason else { return path.to_owned() };
        format!("{path}{}reason={}", if path.contains('?') { '&' } else { '?' }, segment(reason))
    }
}

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first. Without a terminal, this is required.
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    pub why: Why,
}

impl Consent {
    /// `question` is made only if it will be asked.
    pub fn ask(&self, question: impl FnOnce() -> Result<String, Failure>) -> Result<&Why, Failure> {
        if self.yes {
            return Ok(&self.why);
        }
        if !io::stdin().is_terminal() {
            return Err(Failure::mistake(
                "this command asks first, and there is no terminal; add --yes to go on",
            ));
        }
        prompt(format_args!("{} [y/N] ", plain(&question()?)));
        let mut typed = String::new();
        io::stdin().lock().take(256).read_line(&mut typed)?;
        match typed.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(&self.why),
            _ => Err(Failure::new("nothing was changed")),
        }
    }
}
