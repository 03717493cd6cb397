//! `ringgate pipeline`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("`ringgate pipeline` is not built yet")
}

crate::settings! {
    pub struct Settings {
        /// The controller's control port: status, metrics and the page.
        listen: std::net::SocketAddr = "127.0.0.1:9084",
    }
}
