use std::time::Duration;

use ringgate_client::{Client, Config, Header, Value};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("usage: orders URL")?;
    let client = Client::new(Config::new([url]))?;

    let order = Value::json(r#"{"item":"tea","price":19.90}"#);
    let delivery = client.send("orders", "user-7", order, &[Header::new("source", "web")])?;
    let written = delivery.wait()?; // or `.await`, or drop it and carry on
    println!("partition {}, offset {}", written.partition, written.offset);

    let report = client.close(Duration::from_secs(10));
    println!("{} not delivered", report.undelivered());
    Ok(())
}
