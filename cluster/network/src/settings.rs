//! The bridges that a broker dials.

use ferrymq_broker::Password;
use ferrymq_client::tls::Tls;
use ferrymq_client::url::BrokerUrl;
use ferrymq_core::bridge::Rules;
use tokio::sync::watch;

/// The longest name of a bridge or a broker.
pub const NAME_BYTES_MAX: usize = 128;

#[derive(Clone, Debug)]
pub struct Settings {
    pub broker_name: String,
    /// The core's limit.
    pub message_bytes_max: u64,
    pub bridges: Vec<Bridge>,
    /// The current certificates, for the bridges whose URL asks for TLS.
    pub tls: Option<watch::Receiver<Tls>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bridge {
    pub name: String,
    /// Each broker gets a link of its own. A bridge never gives up, so limits on attempts and waiting do not apply.
    pub remotes: Vec<BrokerUrl>,
    pub rules: Rules,
    /// A user of the remote brokers, and its password.
    pub login: Option<(String, Password)>,
    /// A user of this broker, whose permissions limit what the bridge takes and brings here.
    pub local_user: Option<String>,
}
