//! Settings. One file serves every command; each section is defined beside the code that uses it.

mod load;
mod reference;
mod schema;
mod value;

use std::net::SocketAddr;
use std::path::PathBuf;

pub use load::{Flag, Source, nearest, read_toml};
pub use reference::reference;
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
        /// How clients of the data port prove themselves: `credentials`, `certificate` or `none`.
        /// Unset: by whichever of `credentials` and `tls.client_ca` is set; with neither, the port
        /// must be on loopback.
        auth: Option<crate::access::Auth> = "",
        /// The file of principals that `ringgate credential` helps to write.
        credentials: Option<PathBuf> = "",
        /// If a gateway of the same user runs on the data port, take its sockets over and let it drain.
        takeover: bool = "false",
        /// Executors to run, one a CPU. Unset: every CPU that the process may use.
        cores: Option<usize> = "",
        /// The budget for bodies, rings, batches and replies. Unset: 1 % of the machine's or the
        /// cgroup's memory, at least 128MiB.
        memory: Option<Size> = "",
    }
    sections {
        kafka: crate::kafka::Settings,
        producer: crate::producer::Settings,
        http: crate::http::Settings,
        limits: crate::http::Limits,
        tls: crate::http::TlsSettings,
        shutdown: crate::serve::ShutdownSettings,
        census: crate::gateway::CensusSettings,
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

#[cfg(test)]
mod tests;
