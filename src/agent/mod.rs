//! `ringgate agent`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("`ringgate agent` is not built yet")
}

crate::settings! {
    pub struct Settings {
        /// The agent's control port: status, metrics and the page.
        listen: std::net::SocketAddr = "127.0.0.1:9083",
    }
}
