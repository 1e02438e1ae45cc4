//! Gets each client to a gateway: this node's if it is master, else the master's by relay.
//!
//! A client is greeted only by a broker that serves it. One that is turned away has been sent nothing, so that it
//! backs off and tries another node instead of reconnecting in a loop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrymq_broker::{Broker, Written};
use ferrymq_cluster::relay::{Client, Incoming, NoMaster, Relay, Route, Standby};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tracing::{debug, warn};

use crate::amqp::Amqp;
use crate::config::{Address, Listen};
use crate::counted::Counted;
use crate::listener::{self, Admission, BindError};
use crate::tls::Tls;

/// A client's own socket or a relayed one, so that each gateway is compiled once.
trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

#[derive(Clone, Copy)]
enum Protocol {
    OpenWire,
    Amqp,
    Grpc,
    Stomp,
    Mqtt,
}

impl Protocol {
    const ALL: [Self; 5] = [Self::OpenWire, Self::Amqp, Self::Grpc, Self::Stomp, Self::Mqtt];

    /// What a relay and `[tls]` call it.
    fn name(self) -> &'static str {
        match self {
            Self::OpenWire => "openwire",
            Self::Amqp => "amqp",
            Self::Grpc => "grpc",
            Self::Stomp => "stomp",
            Self::Mqtt => "mqtt",
        }
    }

    /// Its key in the configuration, and the address there.
    fn listener(self, listen: &Listen) -> (&'static str, Option<&Address>) {
        match self {
            Self::OpenWire => ("listen.openwire", listen.openwire.as_ref()),
            Self::Amqp => ("listen.amqp", listen.amqp.as_ref()),
            Self::Grpc => ("listen.grpc", listen.grpc.as_ref()),
            Self::Stomp => ("listen.stomp", listen.stomp.as_ref()),
            Self::Mqtt => ("listen.mqtt", listen.mqtt.as_ref()),
        }
    }
}

/// A client port that has been taken, and is not served yet.
pub struct Port {
    protocol: Protocol,
    key: &'static str,
    address: Address,
    bound: TcpListener,
}

pub struct Clients {
    pub admission: Admission,
    broker: Broker,
    openwire: ferrymq_openwire::Settings,
    amqp: Amqp,
    grpc: ferrymq_grpc::Gateway,
    /// For STOMP and MQTT.
    socket: ferrymq_socket::Settings,
    tls: Arc<Tls>,
    stop: CancellationToken,
    accepting: AtomicBool,
}

impl Clients {
    /// `services` share the gRPC port with the native API. `stop` ends the relays; the clients served here end with
    /// the broker's epoch.
    pub async fn new(
        broker: Broker,
        openwire: ferrymq_openwire::Settings,
        socket: ferrymq_socket::Settings,
        services: Routes,
        tls: Arc<Tls>,
        limit: u32,
        stop: CancellationToken,
    ) -> Self {
        let admission =
            Admission::new("the most that limits.connections and the limit on open files allow", limit);
        let ferrymq_openwire::Settings { broker_name, message_bytes_max, login_timeout, keep_alive } =
            openwire.clone();
        let amqp = Amqp::new(broker_name.clone(), message_bytes_max, login_timeout, keep_alive);
        let settings = ferrymq_grpc::Settings { broker_name, message_bytes_max, login_timeout };
        let grpc = ferrymq_grpc::Gateway::new(settings, services).await;
        Self { admission, broker, openwire, amqp, grpc, socket, tls, stop, accepting: false.into() }
    }

    pub async fn bind(listen: &Listen) -> Result<Vec<Port>, BindError> {
        let mut ports = Vec::new();
        for protocol in Protocol::ALL {
            if let (key, Some(address)) = protocol.listener(listen) {
                let bound = listener::bind(key, address).await?;
                ports.push(Port { protocol, key, address: address.clone(), bound });
            }
        }
        Ok(ports)
    }

    /// Whether connections are being taken.
    pub fn is_accepting(&self) -> bool {
        self.accepting.load(Ordering::Relaxed) && !self.stop.is_cancelled()
    }

    /// Takes clients until it is dropped, which closes the ports.
    ///
    /// Without a `relay` they are open only while this node is master, so that clients and load balancers are
    /// refused at once. It fails if another program takes one meanwhile.
    pub async fn listen(self: &Arc<Self>, ports: Vec<Port>, relay: Option<Relay>) -> BindError {
        let mut listening =
            FuturesUnordered::from_iter(ports.into_iter().map(|port| self.listen_on(port, &relay)));
        match listening.next().await {
            Some(error) => error,
            None => std::future::pending().await,
        }
    }

    async fn listen_on(self: &Arc<Self>, port: Port, relay: &Option<Relay>) -> BindError {
        let Port { protocol, key, address, bound } = port;
        if relay.is_some() {
            return self.accept(protocol, &bound, relay).await;
        }
        let mut bound = self.broker.serving().borrow().map(|_| bound);
        loop {
            self.until_serving(true).await;
            let listener = match bound.take() {
                Some(listener) => listener,
                None => match listener::bind(key, &address).await {
                    Ok(listener) => listener,
                    Err(error) => return error,
                },
            };
            tokio::select! {
                () = self.accept(protocol, &listener, relay) => {}
                () = self.until_serving(false) => self.accepting.store(false, Ordering::Relaxed),
            }
        }
    }

    /// Never returns.
    async fn accept<T>(
        self: &Arc<Self>,
        protocol: Protocol,
        listener: &TcpListener,
        relay: &Option<Relay>,
    ) -> T {
        self.accepting.store(true, Ordering::Relaxed);
        loop {
            let (stream, peer, place) = self.admission.accept(listener).await;
            let (clients, relay) = (self.clone(), relay.clone());
            tokio::spawn(async move {
                clients.take(protocol, stream, peer, relay).await;
                drop(place);
            });
        }
    }

    /// Takes the clients that standbys offer. One that is dropped here stays with its standby, which offers it again.
    pub async fn take_relayed(self: Arc<Self>, mut offers: mpsc::Receiver<Incoming>) {
        while let Some(offer) = offers.recv().await {
            self.admission.pace().await;
            let peer = offer.client().address;
            let serving = *self.broker.serving().borrow() == Some(offer.epoch()) && !self.stop.is_cancelled();
            if serving
                && let Some(protocol) =
                    Protocol::ALL.into_iter().find(|it| it.name() == offer.client().protocol)
                && let Some(place) = self.admission.admit(peer)
            {
                let (clients, client) = (self.clone(), offer.client().clone());
                tokio::spawn(async move {
                    if let Ok(stream) = offer.accept().await {
                        let standby = stream.standby();
                        clients.serve(protocol, Box::new(stream), client, standby).await;
                    }
                    drop(place);
                });
            }
        }
    }

    async fn take(&self, protocol: Protocol, stream: TcpStream, peer: SocketAddr, relay: Option<Relay>) {
        let accepting = self.tls.accept(protocol.name(), stream, peer, self.openwire.login_timeout);
        let Some(Some((stream, client))) = self.stop.run_until_cancelled(accepting).await else { return };
        let Some(relay) = relay else { return self.serve(protocol, Box::new(stream), client, None).await };
        match self.stop.run_until_cancelled(relay.route(&client, self.until_serving(true))).await {
            Some(Ok(Route::Local(()))) => self.serve(protocol, Box::new(stream), client, None).await,
            Some(Ok(Route::Master(upstream))) => {
                if let Some(Err(error)) = self.stop.run_until_cancelled(upstream.carry(stream)).await {
                    debug!(%peer, "a relay ended: {error}");
                }
            }
            Some(Err(NoMaster::CutOff)) | None => {}
            Some(Err(error)) => warn!(%peer, "closed a connection: {error}"),
        }
    }

    async fn serve(&self, protocol: Protocol, stream: Box<dyn Stream>, client: Client, via: Option<Standby>) {
        let peer = client.address;
        let written = Written::default();
        let stream = Counted::new(stream, written.clone());
        let mut broker = self.broker.certified(client.certified).counting(written);
        if let Some(standby) = via {
            broker = broker.relayed(Arc::new(move || standby.is_lost()));
        }
        let broker = &broker;
        match protocol {
            Protocol::OpenWire => {
                if let Err(error) = ferrymq_openwire::serve(stream, peer, broker, &self.openwire).await {
                    warn!(%peer, "closed an OpenWire connection: {error}");
                }
            }
            Protocol::Amqp => self.amqp.serve(stream, peer, broker).await,
            Protocol::Grpc => {
                if let Err(error) = self.grpc.serve(stream, peer, broker).await {
                    warn!(%peer, "closed a gRPC connection: {error}");
                }
            }
            Protocol::Stomp => {
                if let Err(error) = ferrymq_stomp::serve(stream, peer, broker, &self.socket).await {
                    warn!(%peer, "closed a STOMP connection: {error}");
                }
            }
            Protocol::Mqtt => {
                if let Err(error) = ferrymq_mqtt::serve(stream, peer, broker, &self.socket).await {
                    warn!(%peer, "closed an MQTT connection: {error}");
                }
            }
        }
    }

    async fn until_serving(&self, wanted: bool) {
        if self.broker.serving().wait_for(|epoch| epoch.is_some() == wanted).await.is_err() {
            // The broker has ended, and the node is about to.
            std::future::pending().await
        }
    }
}
