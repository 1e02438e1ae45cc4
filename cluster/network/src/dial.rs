//! The end of a link that dials: finds the master of one remote broker, and finds it again whenever the link ends.

use std::time::Duration;

use ferrymq_client::tls::Tls;
use ferrymq_client::url::{Address, BrokerUrl, Scheme};
use ferrymq_host::{Host, Socket};
use ferrymq_proto::bridge::bridge_client::BridgeClient;
use ferrymq_proto::bridge::{Frame, Hello};
use futures_util::future::BoxFuture;
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::Code;
use tonic::transport::Endpoint;

use crate::carrier::Carrier;
use crate::roster::End;
use crate::stream::{Reader, SILENCE_MAX, Writer};
use crate::wire::FRAME_BYTES_MAX;
use crate::{Bridge, Ending, Network};

/// Covers name resolution and the handshakes of TCP and TLS.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// HTTP/2 flow control, and the largest HTTP/2 frame.
const WINDOW_BYTES: u32 = 8 << 20;
const HTTP2_FRAME_BYTES: u32 = 256 << 10;

pub(crate) struct Dialer {
    pub network: Network,
    pub bridge: Bridge,
    pub remote: BrokerUrl,
}

impl Dialer {
    /// Runs until it is dropped.
    pub async fn run(self) {
        let mut nodes: Vec<_> = self.remote.round().into_iter().cloned().collect();
        let end = End::dialed(&self.bridge, &self.remote);
        let mut outage = Instant::now();
        loop {
            if self.wait_while_paused().await {
                outage = Instant::now();
            }
            let mut failures = Vec::new();
            for _ in 0..nodes.len() {
                // Whatever becomes of this node, another is tried before it is tried again.
                let node = nodes[0].clone();
                nodes.rotate_left(1);
                match self.call(&end, &node).await {
                    Ok(was_steady) => {
                        if was_steady {
                            outage = Instant::now();
                        }
                        failures.clear();
                        break;
                    }
                    Err(ending) => failures.push(format!("{node}: {ending}")),
                }
            }
            if !failures.is_empty() {
                failures.sort();
                self.network.roster.failed(&end, &failures.join("; "));
            }
            sleep(delay(&self.remote, outage.elapsed())).await;
        }
    }

    /// Whether it had to wait.
    async fn wait_while_paused(&self) -> bool {
        let mut resumed = self.network.resumed.subscribe();
        let mut waited = false;
        while self
            .network
            .broker
            .network()
            .await
            .is_some_and(|stats| stats.pauses.contains(&self.bridge.name))
        {
            waited = true;
            resumed.changed().await.ok();
        }
        waited
    }

    /// Makes a link through one node and carries it. Returns whether it lasted long enough to end an outage.
    async fn call(&self, end: &End, address: &Address) -> Result<bool, Ending> {
        let node = &address.to_string();
        let tls = match &self.network.settings.tls {
            _ if !self.remote.tls => None,
            Some(tls) => Some(tls.borrow().clone()),
            None => return Err(Ending::Transport("TLS is not set up for bridges".to_owned())),
        };
        let link = match &self.bridge.local_user {
            Some(user) => self.network.broker.connect_as(user).await,
            None => self.network.broker.connect_trusted().await,
        };
        let mut carrier = Carrier::new(&self.network, link)?;
        let Bridge { name, rules, login, .. } = self.bridge.clone();
        let (user, password) = login.map(|(user, password)| (user, password.0)).unzip();
        let (writer, frames) = Writer::new();
        let hello =
            Hello { bridge: name.clone(), rules: Some(rules.clone()), user, password, ..carrier.hello() };
        writer.write(Frame { hello: Some(hello), ..Frame::default() }).await?;
        let tasks = Tasks::default();
        let _hang_up = tasks.0.clone().drop_guard();
        let mut reader = open(self.network.broker.host(), address, tls, frames, tasks).await?;

        let handshake = async {
            let hello = reader.hello().await?;
            let peer = hello.broker.clone();
            carrier.join(hello, node, Some((name, rules))).await?;
            writer.write(Frame::default()).await.map(|()| peer)
        };
        let (ending, was_steady) = match handshake.await {
            Ok(peer) => {
                let up = self.network.roster.up(end, &peer, node);
                let ending = carrier.carry(&peer, &mut reader, &writer).await;
                let was_steady = up.end(&ending);
                (ending, Some(was_steady))
            }
            Err(ending) => (ending, None),
        };
        if ending.is_news_to_the_peer() {
            writer.close(&ending).await;
            reader.drain().await;
        }
        was_steady.ok_or(ending)
    }
}

/// The wait before the next round. It makes an outage at most a quarter longer, so a failover is followed closely.
fn delay(remote: &BrokerUrl, outage: Duration) -> Duration {
    (outage / 4).max(remote.initial_reconnect_delay).min(remote.max_reconnect_delay)
}

/// Starts the call on a connection of its own, resolving the name afresh.
async fn open(
    host: &Host,
    node: &Address,
    tls: Option<Tls>,
    frames: mpsc::Receiver<Frame>,
    tasks: Tasks,
) -> Result<Reader, Ending> {
    let endpoint = Endpoint::from_shared(format!("http://{node}"))
        .map_err(|error| Ending::transport(&error))?
        .executor(tasks)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .max_frame_size(HTTP2_FRAME_BYTES);
    let (host, node) = (host.clone(), node.to_owned());
    let connector = tower::service_fn(move |_| {
        let (host, node, tls) = (host.clone(), node.clone(), tls.clone());
        async move {
            let mut socket: Socket = host.dial(&node.to_string()).await?;
            if let Some(tls) = tls {
                socket = Box::new(tls.secure(socket, &node, Scheme::Grpc).await?);
            }
            std::io::Result::Ok(TokioIo::new(socket))
        }
    });
    let channel = timeout(CONNECT_TIMEOUT, endpoint.connect_with_connector(connector))
        .await
        .map_err(|_| Ending::Transport(format!("no connection within {CONNECT_TIMEOUT:?}")))?
        .map_err(|error| Ending::transport(&error))?;
    let mut client = BridgeClient::new(channel).max_decoding_message_size(FRAME_BYTES_MAX);
    match timeout(SILENCE_MAX, client.carry(ReceiverStream::new(frames))).await.map_err(|_| Ending::Silent)? {
        Ok(response) => Ok(Reader(response.into_inner())),
        Err(status) if status.code() == Code::Unavailable => Err(status.into()),
        Err(status) => Err(Ending::Transport(format!(
            "{} (is this the listen.grpc port of a broker that has a master, and does it want TLS or a certificate?)",
            Ending::from(status)
        ))),
    }
}

/// Runs a connection's tasks until cancelled, so that its socket closes even if the peer reads nothing any more.
#[derive(Clone, Default)]
struct Tasks(CancellationToken);

impl hyper::rt::Executor<BoxFuture<'static, ()>> for Tasks {
    fn execute(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_grows_with_the_outage_between_its_limits() {
        let remote = "failover:(grpc://a)?initialReconnectDelay=20&maxReconnectDelay=5000".parse().unwrap();
        let delays = [0, 1000, 3_600_000].map(|ms| delay(&remote, Duration::from_millis(ms)).as_millis());
        assert_eq!(delays, [20, 250, 5000]);
    }
}
