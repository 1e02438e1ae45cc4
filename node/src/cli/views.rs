//! The commands that look at what a running broker holds, and who uses it.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::output::Format;
use super::remote::{Remote, segment};
use super::{Exit, Failure, orders, pages};

#[derive(clap::Args)]
pub struct Call<A: clap::Subcommand> {
    #[command(subcommand)]
    pub action: A,
    #[command(flatten)]
    pub remote: Remote,
    #[command(flatten)]
    pub format: Format,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the broker's totals.
    Overview {
        #[command(flatten)]
        remote: Remote,
        #[command(flatten)]
        format: Format,
    },
    /// Look at and operate queues.
    Queue(Call<QueueAction>),
    /// Look at and operate durable subscriptions.
    Subscription(Call<SubscriptionAction>),
    /// Look at topics.
    Topic(Call<TopicAction>),
    /// Look at AMQP exchanges and their bindings.
    Exchange(Call<ExchangeAction>),
    /// Look at and drop the connections of clients.
    Connection(Call<ConnectionAction>),
}

#[derive(clap::Subcommand)]
pub enum QueueAction {
    /// List queues with their counts, and what holds them up.
    List(Backlogs),
    /// Show one queue, its consumers, and why it is not moving.
    Show { name: String },
    #[command(flatten)]
    Order(Box<orders::QueueOrder>),
}

#[derive(clap::Subcommand)]
pub enum SubscriptionAction {
    /// List durable subscriptions with their counts, and what holds them up.
    List(Backlogs),
    /// Show one durable subscription, its consumer, and why it is not moving.
    Show { client_id: String, name: String },
    #[command(flatten)]
    Order(Box<orders::SubscriptionOrder>),
}

#[derive(clap::Subcommand)]
pub enum TopicAction {
    /// List the topics that have been used since the master took over, or have a retained message.
    List(Listing),
}

#[derive(clap::Subcommand)]
pub enum ExchangeAction {
    /// List exchanges.
    List(Listing),
    /// List the bindings of all exchanges. Narrow it with --where exchange=NAME or --where queue=NAME.
    Bindings(Listing),
}

#[derive(clap::Subcommand)]
pub enum ConnectionAction {
    /// List the connections of clients and bridges.
    List(Listing),
    /// Show one connection and its consumers.
    Show { id: String },
    #[command(flatten)]
    Order(Box<orders::ConnectionOrder>),
}

#[derive(clap::Args)]
pub struct Listing {
    /// Only those with this text in a name, in any case.
    search: Option<String>,
    /// Only those with this value, such as consumers=0. --json shows the fields.
    #[arg(long = "where", value_name = "FIELD=VALUE", value_parser = filter)]
    filters: Vec<(String, String)>,
    /// Order by this field; with "-" before it, largest first.
    #[arg(long, value_name = "FIELD", allow_hyphen_values = true)]
    sort: Option<String>,
    /// Skip this many.
    #[arg(long, value_name = "N")]
    offset: Option<u64>,
    /// Show at most this many.
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
}

#[derive(clap::Args)]
pub struct Backlogs {
    #[command(flatten)]
    listing: Listing,
    /// Only those that are not moving, or hold producers. Exits with 1 if there are any.
    #[arg(long)]
    stuck: bool,
}

fn filter(text: &str) -> Result<(String, String), &'static str> {
    let (field, value) = text.split_once('=').ok_or("write FIELD=VALUE, such as consumers=0")?;
    Ok((field.trim().to_owned(), value.to_owned()))
}

impl Listing {
    fn path(self, list: &str) -> String {
        let count = |count: Option<u64>| count.map(|count| count.to_string());
        let options = [
            ("search", self.search),
            ("sort", self.sort),
            ("offset", count(self.offset)),
            ("limit", count(self.limit)),
        ];
        let given = options.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        let encode = |text: String| utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string();
        let pairs =
            given.chain(self.filters).map(|(key, value)| format!("{}={}", encode(key), encode(value)));
        format!("/api/v1/{list}?{}", Vec::from_iter(pairs).join("&"))
    }
}

impl Backlogs {
    fn show(mut self, remote: &Remote, format: &Format, list: &str, page: Page) -> Result<(), Failure> {
        self.listing.filters.extend(self.stuck.then(|| ("stuck".to_owned(), "true".to_owned())));
        let answer = remote.get(&self.listing.path(list))?;
        format.show(&answer, page)?;
        if self.stuck && answer.as_array().is_some_and(|stuck| !stuck.is_empty()) {
            return Err(Failure {
                exit: Exit::Failed,
                text: format!("these {list} are stuck; \"show\" says more"),
            });
        }
        Ok(())
    }
}

type Page = fn(&Value) -> String;

fn show(remote: &Remote, format: &Format, path: &str, page: Page) -> Result<(), Failure> {
    format.show(&remote.get(path)?, page)
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Overview { remote, format } => show(&remote, &format, "/api/v1/overview", pages::overview),
            Self::Queue(Call { action, remote, format }) => match action {
                QueueAction::List(list) => list.show(&remote, &format, "queues", pages::queues),
                QueueAction::Order(order) => order.run(&remote, &format),
                QueueAction::Show { name } => {
                    show(&remote, &format, &format!("/api/v1/queues/{}", segment(&name)), pages::queue)
                }
            },
            Self::Subscription(Call { action, remote, format }) => match action {
                SubscriptionAction::List(list) => {
                    list.show(&remote, &format, "subscriptions", pages::subscriptions)
                }
                SubscriptionAction::Order(order) => order.run(&remote, &format),
                SubscriptionAction::Show { client_id, name } => {
                    let path = format!("/api/v1/subscriptions/{}/{}", segment(&client_id), segment(&name));
                    show(&remote, &format, &path, pages::subscription)
                }
            },
            Self::Topic(Call { action: TopicAction::List(list), remote, format }) => {
                show(&remote, &format, &list.path("topics"), pages::topics)
            }
            Self::Exchange(Call { action, remote, format }) => match action {
                ExchangeAction::List(list) => {
                    show(&remote, &format, &list.path("exchanges"), pages::exchanges)
                }
                ExchangeAction::Bindings(list) => {
                    show(&remote, &format, &list.path("bindings"), pages::bindings)
                }
            },
            Self::Connection(Call { action, remote, format }) => match action {
                ConnectionAction::List(list) => {
                    show(&remote, &format, &list.path("connections"), pages::connections)
                }
                ConnectionAction::Order(order) => order.run(&remote, &format),
                ConnectionAction::Show { id } => show(
                    &remote,
                    &format,
                    &format!("/api/v1/connections/{}", segment(&id)),
                    pages::connection,
                ),
            },
        }
    }
}
