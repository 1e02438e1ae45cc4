//! Turns each order into exactly one invoice, through any failover:
//! `cargo run -p ferrymq-client --example invoices [URL]`. Feed it with `ferrymq producer --destination orders`.

use ferrymq_client::{Client, Delivery, Error, Message, Subscription};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let url = std::env::args().nth(1).unwrap_or("failover:(grpc://127.0.0.1:61620)".to_owned());
    let client = Client::connect(&url).await?;
    let mut orders = client.subscribe(Subscription::new("queue://orders")).await?;
    loop {
        match invoice(&client, orders.recv().await?).await {
            Ok(()) => println!("invoiced"),
            // The order comes again unless its invoice was stored.
            Err(error @ (Error::RolledBack(_) | Error::OutcomeUnknown)) => eprintln!("{error}"),
            Err(error) => return Err(error),
        }
    }
}

async fn invoice(client: &Client, order: Delivery) -> Result<(), Error> {
    let invoice = Message::new("queue://invoices", format!("invoice for {}", order.message.id));
    let mut transaction = client.begin().await?;
    transaction.ack(order);
    transaction.send(invoice).await?;
    transaction.commit().await
}
