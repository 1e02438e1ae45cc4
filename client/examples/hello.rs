//! Sends a message and receives it: `cargo run -p ferrymq-client --example hello [URL]`.

use ferrymq_client::{Client, Error, Message, Subscription};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let url = std::env::args().nth(1).unwrap_or("grpc://127.0.0.1:61620".to_owned());
    let client = Client::connect(&url).await?;
    client.send(Message::new("queue://hello", "Hello, ferry").with_property("language", "en")).await?;

    let mut greetings = client.subscribe(Subscription::new("queue://hello")).await?;
    let delivery = greetings.recv().await?;
    println!("{:?} with {:?}", delivery.message.body, delivery.message.properties);
    delivery.ack();
    client.close().await
}
