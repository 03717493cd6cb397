//! `ringgate agent`.

use std::net::SocketAddr;

use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("`ringgate agent` is not built yet")
}

/// Keeps a gateway in etcd's member list until `stop`. Returns at once without etcd.
pub async fn register(
    _config: &Config,
    _listen: SocketAddr,
    _admin: SocketAddr,
    _stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    Ok(())
}

crate::settings! {
    pub struct Settings {
        /// The agent's control port: status, metrics and the page.
        listen: SocketAddr = "127.0.0.1:9083",
    }
}
