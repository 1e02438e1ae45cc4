//! The login of a command, from its flags or else from the environment.

use std::fs::File;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrymq_broker::Password;

use crate::config::read_password;

#[derive(Clone, clap::Args)]
pub struct Credentials {
    /// Log in as this user.
    #[arg(long, global = true, env = "FERRYMQ_USER", value_name = "NAME")]
    pub user: Option<String>,
    /// The user's password. As a flag, others on this machine can see it.
    #[arg(long, global = true, env = "FERRYMQ_PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    password: Option<String>,
    /// A file that holds the password. It goes before --password.
    #[arg(long, global = true, env = "FERRYMQ_PASSWORD_FILE", value_name = "FILE", value_parser = filed)]
    password_file: Option<Password>,
}

fn filed(path: &str) -> Result<Password, String> {
    read_password(File::open(path).map_err(|error| error.to_string())?)
}

impl Credentials {
    pub fn password(&self) -> Option<String> {
        self.password_file.clone().map(|filed| filed.0).or_else(|| self.password.clone())
    }

    /// The value of an `Authorization` header.
    pub fn basic(&self) -> Option<String> {
        let login = format!("{}:{}", self.user.as_ref()?, self.password().unwrap_or_default());
        Some(format!("Basic {}", BASE64_STANDARD.encode(login)))
    }
}
