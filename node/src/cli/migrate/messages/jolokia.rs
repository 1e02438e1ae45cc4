//! Classic's own counts of waiting messages, from the Jolokia endpoint of its web console.

use std::collections::HashMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrymq_core::admin::QueueName;
use serde_json::{Value, json};

use crate::cli::Failure;
use crate::cli::output::items;

const PATIENCE: Duration = Duration::from_secs(60);
const ANSWER_BYTES_MAX: u64 = 256 << 20;
const BEANS: &str = "org.apache.activemq:type=Broker,brokerName=*,destinationName=*";

#[derive(clap::Args)]
pub struct Jolokia {
    /// For exact counts without reading messages: Classic's http://HOST:8161/api/jolokia.
    #[arg(long, value_name = "URL", value_parser = plain_http)]
    from_jolokia: Option<String>,
    /// The login of Classic's web console.
    #[arg(long, env = "CLASSIC_JOLOKIA_LOGIN", hide_env_values = true, value_name = "USER:PASSWORD")]
    from_jolokia_login: Option<String>,
}

fn plain_http(text: &str) -> Result<String, &'static str> {
    let url = text.trim().trim_end_matches('/');
    let is_usable = url.starts_with("http://") && !url.contains('@');
    is_usable.then(|| format!("{url}/")).ok_or("write http://HOST:8161/api/jolokia, without a login")
}

impl Jolokia {
    /// By the name of each queue and durable subscription. `None` without the flag.
    pub fn sizes(&self) -> Result<Option<HashMap<String, u64>>, Failure> {
        let Some(url) = &self.from_jolokia else { return Ok(None) };
        let failed = |cause: String| Failure::new(format!("no counts from Jolokia at {url}: {cause}"));
        let answers = self.ask(url).map_err(|error| failed(error.to_string()))?;
        let answers: Value = serde_json::from_slice(&answers).map_err(|error| failed(error.to_string()))?;
        // 404 says that no bean matches.
        let is_refusal = |answer: &&Value| answer["status"] != 200 && answer["status"] != 404;
        if let Some(refusal) = answers.is_object().then_some(&answers).or(items(&answers).find(is_refusal)) {
            return Err(failed(refusal["error"].to_string()));
        }
        let beans =
            items(&answers).filter_map(|answer| answer["value"].as_object()).flat_map(|all| all.values());
        Ok(Some(beans.filter_map(size).collect()))
    }

    fn ask(&self, url: &str) -> Result<Vec<u8>, ureq::Error> {
        let reads = json!([
            { "type": "read", "mbean": format!("{BEANS},destinationType=Queue"), "attribute": ["Name", "QueueSize"] },
            {
                "type": "read",
                "mbean": format!("{BEANS},destinationType=Topic,endpoint=Consumer,clientId=*,consumerId=Durable*"),
                "attribute": ["ClientId", "SubscriptionName", "PendingQueueSize", "DispatchedQueueSize"],
            },
        ]);
        let config =
            ureq::config::Config::builder().proxy(None).max_redirects(0).timeout_global(Some(PATIENCE));
        // Classic's access policy wants to see an origin.
        let mut request = config.build().new_agent().post(url).header("origin", "http://localhost");
        if let Some(login) = &self.from_jolokia_login {
            request = request.header("authorization", format!("Basic {}", BASE64_STANDARD.encode(login)));
        }
        let mut response = request.content_type("application/json").send(reads.to_string())?;
        response.body_mut().with_config().limit(ANSWER_BYTES_MAX).read_to_vec()
    }
}

fn size(bean: &Value) -> Option<(String, u64)> {
    let text = |key| bean[key].as_str().map(str::to_owned);
    let name = match text("Name") {
        Some(queue) => QueueName::queue(&queue),
        None => QueueName::Subscription { client_id: text("ClientId")?, name: text("SubscriptionName")? },
    };
    let counts = ["QueueSize", "PendingQueueSize", "DispatchedQueueSize"].map(|key| bean[key].as_u64());
    Some((name.to_string(), counts.into_iter().flatten().sum()))
}
