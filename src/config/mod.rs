//! Settings. One file serves every command; each section is defined beside the code that uses it.

mod load;
mod schema;
mod value;

use std::net::SocketAddr;

pub use load::{Flag, Source, read_toml};
pub use schema::{Key, Section};
pub use value::{Secret, Setting, Size};

crate::settings! {
    pub struct Config {
        /// The data port.
        listen: SocketAddr = "127.0.0.1:8082",
        /// The gateway's admin port: health, metrics and the agent's report.
        admin: SocketAddr = "127.0.0.1:9082",
        /// The bearer token of the control ports (admin, agent, pipeline). Required off loopback.
        admin_token: Option<Secret> = "",
        /// Executors to run, one a CPU. Unset: every CPU that the process may use.
        cores: Option<usize> = "",
        /// The budget for bodies, rings, batches and replies. Unset: 1 % of the machine's or the
        /// cgroup's memory, at least 128MiB.
        memory: Option<Size> = "",
    }
    sections {
        kafka: crate::kafka::Settings,
        producer: crate::producer::Settings,
        log: crate::logging::Settings,
        agent: crate::agent::Settings,
        pipeline: crate::pipeline::Settings,
    }
}

impl Config {
    pub fn keys() -> Vec<Key> {
        let mut keys = Vec::new();
        Self::describe("", &mut keys);
        keys
    }
}
