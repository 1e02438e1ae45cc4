//! Gets each client to a gateway: this node's if it is master, else the master's by relay.
//!
//! A client is greeted only by a broker that serves it. One that is turned away has been sent nothing, so that it
//! backs off and tries another node instead of reconnecting in a loop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrymq_broker::Broker;
use ferrymq_cluster::relay::{Client, Incoming, Relay, Route};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use crate::config::Address;
use crate::listener::{self, Admission, BindError};

const OPENWIRE: &str = "openwire";

pub struct Clients {
    pub admission: Admission,
    broker: Broker,
    openwire: ferrymq_openwire::Settings,
    stop: CancellationToken,
    accepting: AtomicBool,
}

impl Clients {
    /// `stop` ends the relays; the clients served here end with the broker's epoch.
    pub fn new(
        broker: Broker,
        openwire: ferrymq_openwire::Settings,
        limit: u32,
        stop: CancellationToken,
    ) -> Self {
        let admission =
            Admission::new("the most that limits.connections and the limit on open files allow", limit);
        Self { admission, broker, openwire, stop, accepting: false.into() }
    }

    pub async fn bind(address: &Address) -> Result<TcpListener, BindError> {
        listener::bind("listen.openwire", address).await
    }

    /// Whether connections are being taken.
    pub fn is_accepting(&self) -> bool {
        self.accepting.load(Ordering::Relaxed) && !self.stop.is_cancelled()
    }

    /// Takes clients until it is dropped, which closes the port.
    ///
    /// Without a `relay` the port is open only while this node is master, so that clients and load balancers are
    /// refused at once. It fails if another program takes the port meanwhile.
    pub async fn listen(
        self: &Arc<Self>,
        address: &Address,
        bound: TcpListener,
        relay: Option<Relay>,
    ) -> BindError {
        if relay.is_some() {
            return self.accept(&bound, relay).await;
        }
        let mut bound = self.broker.serving().borrow().map(|_| bound);
        loop {
            self.until_serving(true).await;
            let listener = match bound.take() {
                Some(listener) => listener,
                None => match Self::bind(address).await {
                    Ok(listener) => listener,
                    Err(error) => return error,
                },
            };
            tokio::select! {
                () = self.accept(&listener, None) => {}
                () = self.until_serving(false) => self.accepting.store(false, Ordering::Relaxed),
            }
        }
    }

    /// Never returns.
    async fn accept<T>(self: &Arc<Self>, listener: &TcpListener, relay: Option<Relay>) -> T {
        self.accepting.store(true, Ordering::Relaxed);
        loop {
            let (stream, peer, place) = self.admission.accept(listener).await;
            let (clients, relay) = (self.clone(), relay.clone());
            tokio::spawn(async move {
                match relay {
                    Some(relay) => clients.route(stream, peer, &relay).await,
                    None => clients.serve(stream, peer).await,
                }
                drop(place);
            });
        }
    }

    /// Takes the clients that standbys offer. One that is dropped here stays with its standby, which offers it again.
    pub async fn take_relayed(self: Arc<Self>, mut offers: mpsc::Receiver<Incoming>) {
        while let Some(offer) = offers.recv().await {
            let peer = offer.client().address;
            let serving = *self.broker.serving().borrow() == Some(offer.epoch()) && !self.stop.is_cancelled();
            if serving
                && offer.client().protocol == OPENWIRE
                && let Some(place) = self.admission.admit(peer)
            {
                let clients = self.clone();
                tokio::spawn(async move {
                    if let Ok(stream) = offer.accept().await {
                        clients.serve(stream, peer).await;
                    }
                    drop(place);
                });
            }
        }
    }

    async fn route(&self, stream: TcpStream, peer: SocketAddr, relay: &Relay) {
        let client = Client { address: peer, protocol: OPENWIRE.to_owned() };
        match self.stop.run_until_cancelled(relay.route(&client, self.until_serving(true))).await {
            Some(Ok(Route::Local(()))) => self.serve(stream, peer).await,
            Some(Ok(Route::Master(upstream))) => {
                if let Some(Err(error)) = self.stop.run_until_cancelled(upstream.carry(stream)).await {
                    debug!(%peer, "a relay ended: {error}");
                }
            }
            Some(Err(error)) => warn!(%peer, "closed a connection: {error}"),
            None => {}
        }
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Send, peer: SocketAddr) {
        if let Err(error) = ferrymq_openwire::serve(stream, peer, &self.broker, &self.openwire).await {
            warn!(%peer, "closed an OpenWire connection: {error}");
        }
    }

    async fn until_serving(&self, wanted: bool) {
        if self.broker.serving().wait_for(|epoch| epoch.is_some() == wanted).await.is_err() {
            // The broker has ended, and the node is about to.
            std::future::pending().await
        }
    }
}
