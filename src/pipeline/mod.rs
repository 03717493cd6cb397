//! `ringgate pipeline`.

pub mod graph;
pub mod log;
pub mod state;

const LONGEST_NAME: usize = 48;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> anyhow::Result<()> {
    anyhow::bail!("`ringgate pipeline` is not built yet")
}

crate::settings! {
    pub struct Settings {
        /// For a gateway: the name of the pipeline whose inputs it serves. Unset: none.
        follow: Option<String> = "",
        /// The controller's control port: status, metrics and the page.
        listen: std::net::SocketAddr = "127.0.0.1:9084",
    }
}

/// Names of pipelines and destinations become parts of topics' names, with dots between them.
pub fn check_name(name: &str) -> anyhow::Result<()> {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    anyhow::ensure!(
        name.len() <= LONGEST_NAME
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(allowed),
        "{name:?} is not a name: use up to {LONGEST_NAME} letters, digits, `-` and `_`, \
         starting with a letter or digit"
    );
    Ok(())
}
