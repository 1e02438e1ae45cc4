//! One end of a link: joins the core, then moves signals and transfers between it and the peer, in order.
//!
//! Reading and writing never wait for each other, so a link that is saturated in both directions keeps moving.

use std::convert::Infallible;

use ferrymq_broker::{Commands, Events, Link};
use ferrymq_core::bridge::{Answer, BridgeCommand, Peering, Rules};
use ferrymq_core::command::{Client, Command, Delivery, Event, RequestId};
use ferrymq_core::message::Message;
use ferrymq_proto::bridge::Hello;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::warn;

use crate::stream::{FAREWELL, HEARTBEAT, Reader, VERSION, Writer};
use crate::wire::{Arrival, Packer, Unpacker};
use crate::{Ending, Network};

/// What a message may have gained since it passed the limit: its path, or the cause of a dead letter.
const GROWTH_BYTES_MAX: u64 = 64 << 10;
const REFUSALS_QUEUED: usize = 1 << 16;

pub(crate) struct Carrier {
    network: Network,
    link: Link,
    packer: Packer,
}

impl Carrier {
    pub fn new(network: &Network, link: Option<Link>) -> Result<Self, Ending> {
        Ok(Self { network: network.clone(), link: link.ok_or(Ending::NotMaster)?, packer: Packer::default() })
    }

    /// For the side that has been dialed, before it joins.
    pub async fn log_in(&mut self, peer: &Hello, address: &str) -> Result<(), Ending> {
        let login = self.link.commands.log_in(address, peer.user.as_deref(), peer.password.as_deref());
        login
            .await
            .map_err(|refused| Ending::Refused(format!("{refused}; set user and password in [[bridge]]")))
    }

    pub fn hello(&self) -> Hello {
        Hello {
            version: VERSION,
            newest_version: VERSION,
            broker: self.network.settings.broker_name.clone(),
            broker_id: self.link.broker_id.to_string(),
            epoch: self.link.epoch.0,
            ..Hello::default()
        }
    }

    /// `dialed` is the bridge's name and rules if this side has dialed; otherwise the peer's hello has them.
    pub async fn join(
        &mut self,
        peer: Hello,
        address: &str,
        dialed: Option<(String, Rules)>,
    ) -> Result<(), Ending> {
        let Hello { version, newest_version, broker, broker_id, epoch, bridge, rules, .. } = peer;
        if !(version..=newest_version.max(version)).contains(&VERSION) {
            return Err(Ending::Version(version));
        }
        let is_dialer = dialed.is_some();
        let (bridge, rules) = dialed.unwrap_or((bridge, rules.unwrap_or_default()));
        let peering =
            Peering { bridge, dialed: is_dialer, rules, peer: broker, peer_id: broker_id, peer_epoch: epoch };
        self.ask(open(address)).await?;
        self.ask(Command::Bridge(BridgeCommand::Join(Box::new(peering)))).await
    }

    async fn ask(&mut self, command: Command) -> Result<(), Ending> {
        self.link.commands.send(Some(RequestId(0)), command).await?;
        loop {
            match self.link.events.next().await.ok_or(Ending::NotMaster)? {
                Event::Reply { result, .. } => {
                    return result.map(drop).map_err(|refusal| Ending::Refused(refusal.to_string()));
                }
                event => pack(&mut self.packer, event)?,
            }
        }
    }

    /// Runs a link that has joined, until it ends. By then the core has been told.
    pub async fn carry(self, peer: &str, reader: &mut Reader, writer: &Writer) -> Ending {
        let Self { network, link: Link { commands, events, .. }, packer } = self;
        let limit = network.settings.message_bytes_max;
        let (refuse, refusals) = mpsc::channel(REFUSALS_QUEUED);
        let ended = events.ended();
        let inbound = async {
            let Err(ending) = read(reader, &commands, peer, limit, refuse).await;
            // The writer has the core's reason, and its last answers.
            if matches!(ending, Ending::NotMaster) {
                std::future::pending::<()>().await;
            }
            ending
        };
        tokio::select! {
            ending = inbound => ending,
            Err(ending) = write(writer, events, packer, refusals) => ending,
            () = async { ended.await; sleep(FAREWELL).await } => {
                Ending::Refused("the broker has ended the link".to_owned())
            }
        }
    }
}

/// Opens a connection that no other is taken for.
pub(crate) fn open(address: &str) -> Command {
    let id = format!("bridge-{:032x}", fastrand::u128(..));
    Command::Open(Client { id, address: address.to_owned(), protocol: "bridge", ..Client::default() })
}

async fn read(
    reader: &mut Reader,
    commands: &Commands,
    peer: &str,
    limit: u64,
    refuse: mpsc::Sender<Answer>,
) -> Result<Infallible, Ending> {
    let mut unpacker = Unpacker::new(limit + GROWTH_BYTES_MAX);
    let intake = commands.intake();
    loop {
        intake.room(unpacker.buffered_bytes()).await;
        for item in reader.read().await?.items {
            let (request, command) = match unpacker.take(item)? {
                None => continue,
                Some(Arrival::Signal(signal)) => (None, BridgeCommand::Signal(Box::new(signal))),
                Some(Arrival::Message(transfer, bytes)) => {
                    let request = RequestId(transfer.number);
                    (Some(request), BridgeCommand::transfer(peer, transfer, Message::decode(bytes)?))
                }
                Some(Arrival::TooLarge { number, size }) => {
                    let text =
                        format!("a message of {size} bytes is over limits.message_bytes, which is {limit}");
                    refuse
                        .send(Answer { number, refusal: Some(text), more: 0 })
                        .await
                        .map_err(|_| Ending::Closed)?;
                    continue;
                }
            };
            commands.send(request, Command::Bridge(command)).await?;
        }
    }
}

async fn write(
    writer: &Writer,
    mut events: Events,
    mut packer: Packer,
    mut refusals: mpsc::Receiver<Answer>,
) -> Result<Infallible, Ending> {
    loop {
        let mut outcome = Ok(());
        if packer.is_empty() {
            tokio::select! {
                event = events.next() => outcome = pack(&mut packer, event.ok_or(Ending::NotMaster)?),
                Some(refusal) = refusals.recv() => packer.answer(refusal),
                () = sleep(HEARTBEAT) => {}
            }
        }
        while outcome.is_ok()
            && !packer.is_full()
            && let Some(event) = events.try_next()
        {
            outcome = pack(&mut packer, event);
        }
        writer.write(packer.frame()).await?;
        if !packer.is_empty() {
            events.note_progress();
        }
        outcome?;
    }
}

fn pack(packer: &mut Packer, event: Event<Message>) -> Result<(), Ending> {
    match event {
        Event::Signal(signal) => packer.signal(*signal),
        Event::Delivery(Delivery { transfer: Some(transfer), message, .. }) => {
            packer.forward(*transfer, message.encode());
        }
        Event::Reply { request: Some(RequestId(number)), result } => {
            packer.answer(Answer {
                number,
                refusal: result.err().map(|refusal| refusal.to_string()),
                more: 0,
            });
        }
        Event::Reply { request: None, result: Err(refusal) } => {
            warn!(reason = ?refusal.to_string(), "ignored a signal from a bridge");
        }
        Event::Evicted(reason) => return Err(Ending::Refused(reason)),
        Event::Reply { .. }
        | Event::Delivery(_)
        | Event::Nothing(_)
        | Event::PrefetchCapped { .. }
        | Event::Cancelled(_)
        | Event::Session(_)
        | Event::Held { .. } => {}
    }
    Ok(())
}
