//! Tests against real Kafka and its companions. `scripts/test` installs and starts them.

mod clients;
mod faults;
mod fleet;
mod formats;
mod gateway;
mod kafka_security;
mod pipeline;
mod tools;
