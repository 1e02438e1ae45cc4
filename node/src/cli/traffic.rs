//! The commands that send and receive messages, with the flags of ActiveMQ Classic's commands of the same names.

mod consumer;
mod native;
mod openwire;
mod producer;

use std::time::Duration;

use ferrymq_client::url::{BrokerUrl, Scheme};
use ferrymq_client::{Error, Message, Options, Subscription};
use ferrymq_core::Destination;
use tokio::time::sleep;

use self::native::Native;
use self::openwire::OpenWire;
use super::trust::Trust;
use super::{Failure, block_on};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send messages. Flags can also be spelled as in ActiveMQ Classic.
    Producer(producer::Producer),
    /// Receive messages and print them. Flags can also be spelled as in ActiveMQ Classic.
    Consumer(consumer::Consumer),
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        super::node::start_logging(Default::default())?;
        let (Self::Producer(producer::Producer { common, .. })
        | Self::Consumer(consumer::Consumer { common, .. })) = &self;
        match (&self, common.broker_url.scheme) {
            (Self::Producer(producer), Scheme::Grpc) => block_on(producer.run::<Native>()),
            (Self::Producer(producer), Scheme::Tcp) => block_on(producer.run::<OpenWire>()),
            (Self::Consumer(consumer), Scheme::Grpc) => block_on(consumer.run::<Native>()),
            (Self::Consumer(consumer), Scheme::Tcp) => block_on(consumer.run::<OpenWire>()),
        }
    }
}

#[derive(clap::Args)]
struct Common {
    /// tcp://HOST:PORT or grpc://HOST:PORT, with TLS ssl:// or grpcs://, or failover:(...) of one of these.
    #[arg(long, visible_alias = "brokerUrl", value_name = "URL", default_value = "tcp://127.0.0.1:61616")]
    broker_url: BrokerUrl,
    #[command(flatten)]
    credentials: super::credentials::Credentials,
    /// queue://NAME or topic://NAME.
    #[arg(long, default_value = "queue://TEST")]
    #[arg(value_parser = |text: &str| Destination::typed(text).map(|_| text.to_owned()))]
    destination: String,
    /// How many messages, for each thread.
    #[arg(long, visible_alias = "messageCount", value_name = "N", default_value_t = 1000)]
    message_count: u64,
    /// A pause after each message.
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 0)]
    sleep: u64,
    /// How many work at once, each on its own connection.
    #[arg(long, visible_alias = "parallelThreads", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    parallel_threads: u16,
    #[command(flatten)]
    trust: Trust,
}

impl Common {
    async fn connect<W: Wire>(&self, client_id: Option<String>) -> Result<W, Failure> {
        let (user, password) = (self.credentials.user.clone(), self.credentials.password());
        let tls = self.trust.for_broker(self.broker_url.tls)?;
        W::connect(self.broker_url.clone(), Options { client_id, user, password, silence_max: None, tls })
            .await
    }

    async fn pause(&self) {
        if self.sleep > 0 {
            sleep(Duration::from_millis(self.sleep)).await;
        }
    }
}

/// One thread's connection, in either protocol. With a `failover:` URL its calls outlast a change of master.
trait Wire: Sized {
    async fn connect(url: BrokerUrl, options: Options) -> Result<Self, Failure>;

    /// Returns once every message is confirmed or refused, and counts the first kind. Each is stored once.
    async fn send(
        &mut self,
        messages: Vec<Message>,
        transacted: bool,
        confirmed: &mut usize,
    ) -> Result<(), Failure>;

    /// Comes once, before [`Self::receive`].
    async fn subscribe(&mut self, subscription: Subscription) -> Result<(), Failure>;

    async fn receive(&mut self) -> Result<Received, Failure>;

    /// Acknowledges what has been received since the last call, and says how many of those will not come again.
    async fn acknowledge(&mut self, transacted: bool) -> Result<u64, Failure>;

    /// Returns once the acknowledgements are durable.
    async fn close(self) -> Result<(), Failure>;
}

/// Waits for them all, since a refusal does not stop those behind it, and gives the first error.
async fn count_confirms<T, E>(
    confirms: Vec<impl Future<Output = Result<T, E>>>,
    confirmed: &mut usize,
) -> Result<(), E> {
    let mut outcome = Ok(());
    for confirm in confirms {
        let result = confirm.await;
        *confirmed += usize::from(result.is_ok());
        outcome = outcome.and(result.map(drop));
    }
    outcome
}

struct Received {
    id: String,
    text: Option<String>,
    bytes: Option<bytes::Bytes>,
    is_redelivered: bool,
}

pub(super) fn is_unreachable(error: &Error) -> bool {
    matches!(error, Error::Disconnected(_) | Error::Timeout(_))
}
