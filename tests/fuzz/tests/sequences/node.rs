//! A standalone broker in a temporary directory, with every gateway on a stream in memory.

use std::time::Duration;

use bytes::BytesMut;
use ferrymq_broker::Broker;
use ferrymq_core::Destination;
use ferrymq_core::settings::{PolicyRule, Settings, WhenFull};
use ferrymq_socket::Origins;
use ferrymq_store::{LocalLog, Mode, Scratch, ScratchLimits, StoreConfig};
use tokio::io::DuplexStream;
use tokio::time::Instant;

const NAME: &str = "test";
const MESSAGE_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum Protocol {
    OpenWire,
    Amqp091,
    Amqp10,
    Stomp,
    Mqtt,
    Grpc,
}

pub struct Node {
    broker: Broker,
    grpc: std::sync::Arc<ferrymq_grpc::Gateway>,
    log: LocalLog,
    _dir: tempfile::TempDir,
}

impl Node {
    pub async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut settings = Settings::new(NAME);
        settings.limits.message_bytes = MESSAGE_BYTES as u64;
        settings.policies.push(PolicyRule {
            pattern: Destination::queue("b"),
            max_messages: Some(20),
            when_full: Some(WhenFull::Block),
            max_deliveries: Some(2),
            ..PolicyRule::default()
        });
        let limits = ScratchLimits { memory_bytes: 16 << 20, disk_bytes: 16 << 20 };
        let (events, incoming) = ferrymq_log::channel();
        let (broker, core) = Broker::new(settings, Scratch::open(dir.path(), limits).unwrap(), incoming);
        tokio::spawn(core);
        let config = StoreConfig::new(dir.path(), NAME, Mode::Standalone);
        let config = StoreConfig { segment_bytes: 1 << 20, min_free_bytes: 0, ..config };
        let log = LocalLog::open(config, events).await.unwrap();
        broker.serving().wait_for(Option::is_some).await.unwrap();
        let grpc = ferrymq_grpc::Settings {
            broker_name: NAME.into(),
            message_bytes_max: MESSAGE_BYTES,
            login_timeout: TIMEOUT,
        };
        let grpc = ferrymq_grpc::Gateway::new(grpc, Default::default()).await.into();
        Self { broker, grpc, log, _dir: dir }
    }

    pub fn connect(&self, protocol: Protocol) -> DuplexStream {
        let (ours, stream) = tokio::io::duplex(1 << 20);
        let (broker, grpc) = (self.broker.clone(), self.grpc.clone());
        // Only a label: no socket is opened.
        let peer = "127.0.0.1:1".parse().unwrap();
        let (broker_name, message_bytes_max) = (NAME.to_owned(), MESSAGE_BYTES);
        let (login_timeout, keep_alive) = (TIMEOUT, TIMEOUT);
        let socket = ferrymq_socket::Settings { message_bytes_max, login_timeout, origins: Origins::Any };
        let (input, login_ends) = (BytesMut::new(), Instant::now() + TIMEOUT);
        tokio::spawn(async move {
            match protocol {
                Protocol::OpenWire => {
                    let settings =
                        ferrymq_openwire::Settings { broker_name, message_bytes_max, ..Default::default() };
                    drop(ferrymq_openwire::serve(stream, peer, &broker, &settings).await);
                }
                Protocol::Amqp091 => {
                    let settings = ferrymq_amqp091::Settings {
                        broker_name,
                        message_bytes_max,
                        login_timeout,
                        keep_alive,
                    };
                    drop(ferrymq_amqp091::serve(stream, input, login_ends, peer, &broker, &settings).await);
                }
                Protocol::Amqp10 => {
                    let settings = ferrymq_amqp10::Settings {
                        broker_name,
                        message_bytes_max,
                        login_timeout,
                        keep_alive,
                    };
                    drop(ferrymq_amqp10::serve(stream, input, login_ends, peer, &broker, &settings).await);
                }
                Protocol::Stomp => drop(ferrymq_stomp::serve(stream, peer, &broker, &socket).await),
                Protocol::Mqtt => drop(ferrymq_mqtt::serve(stream, peer, &broker, &socket).await),
                Protocol::Grpc => drop(grpc.serve(stream, peer, &broker).await),
            }
        });
        ours
    }

    /// Whether the broker ran until now.
    pub async fn stop(self) -> bool {
        let is_running = self.broker.connect().await.is_some();
        self.broker.retire().await;
        self.log.shutdown().await.unwrap();
        is_running
    }
}
