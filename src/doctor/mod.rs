//! `ringgate doctor`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("`ringgate doctor` is not built yet")
}
