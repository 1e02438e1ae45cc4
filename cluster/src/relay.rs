//! Lets any node take a client: a standby holds the connection until a master is known, then carries its bytes.
//!
//! Each relayed client has a connection of its own to the master's peer port, so a stalled client stalls nothing
//! else. The standby offers the client; only when the master has accepted does a byte of the client's move, so a
//! refusal costs the client nothing. A relay lasts no longer than the epoch it was offered to.

mod frames;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_log::Epoch;
use ferrymq_proto::peer::RelayOffer;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::debug;

pub use self::frames::{Relayed, Standby};
use crate::peer::{self, GREETING_TIMEOUT, Gate, PeerStream, Purpose};
use crate::raft::Status;

/// The pause before a client is offered again to a master that did not take it.
const OFFER_AGAIN: Duration = Duration::from_millis(20);
/// For each direction of each relay.
const BUFFER_BYTES: usize = 32 * 1024;
/// The master's whole answer to an offer that it takes. It refuses by closing.
const ACCEPTED: u8 = 1;
/// The same from a master that expects the client's bytes in [`frames`].
const ACCEPTED_IN_FRAMES: u8 = 2;
/// How long the connection to the master outlasts a client whose socket has failed. Closing it with bytes unread
/// resets it, and the master might then never read that the client has gone.
const LINGER: Duration = Duration::from_millis(500);

/// The master that a node knows of, which may be the node itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Master {
    pub name: String,
    pub id: u64,
    pub term: u64,
    pub epoch: Epoch,
}

/// What the master is told about a relayed client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Client {
    pub address: SocketAddr,
    /// Names the gateway that the connection is for, such as "openwire".
    pub protocol: String,
    pub tls: bool,
    /// The name in its certificate, which the node that it connected to has verified.
    pub certified: Option<Arc<str>>,
}

impl Client {
    pub fn without_tls(address: SocketAddr, protocol: &str) -> Self {
        Self { address, protocol: protocol.to_owned(), tls: false, certified: None }
    }
}

/// Where a client is to be served.
pub enum Route<T> {
    /// Here: this node is master.
    Local(T),
    /// By another node, which has accepted it.
    Master(Upstream),
}

/// Why a client is held no longer.
#[derive(Debug, thiserror::Error)]
pub enum NoMaster {
    #[error("no master took the client within {0:?}")]
    InTime(Duration),
    /// The node has logged this already.
    #[error("this node is cut off from the others")]
    CutOff,
}

/// Finds the master for clients that connect to this node.
#[derive(Clone)]
pub struct Relay {
    pub(crate) gate: Arc<Gate>,
    pub(crate) master: watch::Receiver<Option<Master>>,
    pub(crate) cut_off: watch::Receiver<bool>,
    pub(crate) status: watch::Receiver<Status>,
    pub(crate) hold: Duration,
}

impl Relay {
    /// Holds a client until `local` resolves, which it should once this node's own broker serves, or until
    /// another node accepts the client as master.
    pub async fn route<T>(
        &self,
        client: &Client,
        local: impl Future<Output = T>,
    ) -> Result<Route<T>, NoMaster> {
        let mut cut_off = self.cut_off.clone();
        tokio::select! {
            biased;
            local = local => Ok(Route::Local(local)),
            upstream = self.find_upstream(client) => Ok(Route::Master(upstream)),
            () = sleep(self.hold) => Err(NoMaster::InTime(self.hold)),
            true = async { cut_off.wait_for(|cut_off| *cut_off).await.is_ok() } => Err(NoMaster::CutOff),
        }
    }

    async fn find_upstream(&self, client: &Client) -> Upstream {
        let mut known = self.master.clone();
        loop {
            let elsewhere = known.wait_for(|m| m.as_ref().is_some_and(|m| m.id != self.gate.node_id));
            let Some(master) = elsewhere.await.ok().and_then(|master| master.clone()) else {
                return std::future::pending().await;
            };
            tokio::select! {
                (stream, is_framed) = self.offer_until_accepted(client, &master) => {
                    return Upstream { stream, is_framed, master, known };
                }
                () = ended(&mut known, &master) => {}
            }
        }
    }

    async fn offer_until_accepted(&self, client: &Client, master: &Master) -> (PeerStream, bool) {
        loop {
            match self.offer(client, master).await {
                Ok(accepted) => return accepted,
                Err(error) => debug!(master = ?master.name, %error, "the master did not take a client"),
            }
            sleep(OFFER_AGAIN).await;
        }
    }

    /// The connection, and whether the master expects frames on it.
    async fn offer(&self, client: &Client, master: &Master) -> io::Result<(PeerStream, bool)> {
        let offer = RelayOffer {
            envelope: Some(self.gate.envelope(&master.name, Some(master.id))),
            epoch: master.epoch.0,
            client_address: client.address.to_string(),
            protocol: client.protocol.clone(),
            tls: client.tls,
            certified: client.certified.as_deref().map(str::to_owned),
            can_frame: true,
        };
        let mut frame = u16::try_from(offer.encoded_len()).map_err(io::Error::other)?.to_be_bytes().to_vec();
        offer.encode(&mut frame)?;

        // A failover releases every held client at once, and they must not queue up before Raft's calls.
        let _turn = self.gate.relay_handshakes.acquire().await;
        let mut stream = peer::dial(&self.gate, &self.gate.address_of(&master.name)?, Purpose::Relay).await?;
        stream.write_all(&frame).await?;
        stream.flush().await?;
        match stream.read_u8().await? {
            ACCEPTED => Ok((stream, false)),
            ACCEPTED_IN_FRAMES => Ok((stream, true)),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Reads the offer on a connection from a standby. `None` refuses it.
    pub(crate) async fn read_offer(&self, mut stream: PeerStream) -> Option<Incoming> {
        let offer = timeout(GREETING_TIMEOUT, async {
            let mut bytes = vec![0; stream.read_u16().await.ok()?.into()];
            stream.read_exact(&mut bytes).await.ok()?;
            RelayOffer::decode(bytes.as_slice()).ok()
        });
        let offer = offer.await.ok()??;
        if let Err(refusal) = self.gate.check(offer.envelope.as_ref()?) {
            self.gate.warn_once(format!("refused a relay: {refusal}"));
            return None;
        }
        let epoch = Epoch(offer.epoch);
        let name = offer.envelope?.from;
        let standby = offer.can_frame.then(|| Standby::new(name, self.status.clone()));
        let client = Client {
            address: offer.client_address.parse().ok()?,
            protocol: offer.protocol,
            tls: offer.tls,
            certified: offer.certified.map(Arc::from),
        };
        let serving =
            self.master.borrow().as_ref().is_some_and(|m| m.id == self.gate.node_id && m.epoch == epoch);
        serving.then_some(Incoming { stream, client, epoch, standby })
    }
}

/// Resolves once `master` is no longer the known master.
async fn ended(known: &mut watch::Receiver<Option<Master>>, master: &Master) {
    known.wait_for(|now| now.as_ref() != Some(master)).await.ok();
}

/// A connection to a master that has accepted a client.
pub struct Upstream {
    stream: PeerStream,
    is_framed: bool,
    master: Master,
    known: watch::Receiver<Option<Master>>,
}

impl Upstream {
    /// Carries bytes both ways until the master closes, either side fails, or the epoch ends.
    pub async fn carry(mut self, client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let (from_client, to_client) = tokio::io::split(client);
        let (from_master, to_master) = tokio::io::split(self.stream);
        tokio::select! {
            biased;
            () = ended(&mut self.known, &self.master) => Ok(()),
            result = pour_down(from_master, to_client) => result,
            result = pour_up(from_client, to_master, self.is_framed) => result,
        }
    }
}

/// Ends only with an error: a client that has finished sending is still owed its replies.
async fn pour_up(
    mut client: impl AsyncRead + Unpin,
    mut master: impl AsyncWrite + Unpin,
    is_framed: bool,
) -> io::Result<()> {
    let header_bytes = if is_framed { frames::HEADER_BYTES } else { 0 };
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    let last_read = loop {
        buffer.clear();
        buffer.resize(header_bytes, 0);
        let read = client.read_buf(&mut buffer).await;
        if is_framed {
            frames::fill_header(&mut buffer);
        }
        send(&mut master, &buffer).await?;
        if !matches!(read, Ok(1..)) {
            break read;
        }
    };
    master.shutdown().await?;
    match last_read {
        Ok(_) => std::future::pending().await,
        Err(error) => linger(error).await,
    }
}

async fn pour_down(
    mut master: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while master.read_buf(&mut buffer).await? > 0 {
        if let Err(error) = send(&mut client, &buffer).await {
            return linger(error).await;
        }
        buffer.clear();
    }
    client.shutdown().await
}

async fn send(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    // TLS keeps what the socket had no room for, and `copy_buf` would leave it there.
    to.flush().await
}

async fn linger(clients_error: io::Error) -> io::Result<()> {
    sleep(LINGER).await;
    Err(clients_error)
}

/// A client that a standby offers to this master. Dropping it refuses: the standby goes on holding the client.
pub struct Incoming {
    stream: PeerStream,
    client: Client,
    epoch: Epoch,
    /// `None` for one of a version that sends no frames.
    standby: Option<Standby>,
}

impl Incoming {
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The epoch that the client is offered to, and that its connection must not outlast.
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Takes the client. The stream then carries its bytes and nothing else.
    pub async fn accept(mut self) -> io::Result<Relayed> {
        self.stream.write_u8(if self.standby.is_some() { ACCEPTED_IN_FRAMES } else { ACCEPTED }).await?;
        self.stream.flush().await?;
        Ok(Relayed::new(self.stream, self.standby))
    }
}
