//! Moving in from ActiveMQ Classic: its configuration, and its messages.

mod config;
mod messages;

use super::Failure;

#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    what: What,
}

#[derive(clap::Subcommand)]
enum What {
    /// Write a configuration from Classic's activemq.xml, and list what it does not carry over.
    Config(config::Command),
    /// Move the messages of a running Classic broker here. It can be killed and run again.
    Messages(Box<messages::Command>),
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self.what {
            What::Config(command) => command.run(),
            What::Messages(command) => command.run(),
        }
    }
}
