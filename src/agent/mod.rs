//! `ringgate agent`: sizes the gateway fleet by its producers, and keeps the balancers in step.
//!
//! Each round asks the gateways for their reports (`site`), adds them up (`meter`), decides a size
//! (`policy`), works out who joins and leaves (`roster`) and tells the balancers. `meter`, `policy`
//! and `roster` open no socket and read no clock.

mod balancer;
mod etcd;
mod leadership;
mod meter;
mod policy;
mod roster;
mod rounds;
mod settings;
mod site;
mod slots;
mod status;
mod warnings;
mod web;

use tokio::signal::unix::{SignalKind, signal};

use crate::config::{Config, Source};
use crate::{control, logging};
pub use etcd::register;
use rounds::Agent;
pub use settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,

    /// The port of the status page, /status and /metrics [setting: agent.listen]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,

    /// Report what would be done, and touch no gateway, balancer or etcd key
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let listen = ("--listen", "agent.listen", args.listen.as_deref());
    let config = args.source.load(&[listen])?;
    logging::init(&config.log);
    config.agent.check()?;
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime
        .enable_all()
        .build()?
        .block_on(serve(&config, &args))
}

async fn serve(config: &Config, args: &Args) -> anyhow::Result<()> {
    let token = config.admin_token.as_ref();
    let port = control::Port::bind("agent.listen", config.agent.listen, token)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut agent = Agent::new(config, &args.source, args.dry_run).await?;
    let routes = web::routes(agent.status());
    tracing::info!("the fleet's status is at http://{}/", port.address()?);
    let result = tokio::select! {
        result = port.serve(routes) => result,
        never = agent.run() => match never {},
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    agent.resign().await;
    tracing::info!("the agent is ending; its gateways keep serving");
    result
}

/// A client for control ports. It ignores proxy variables and redirects, since tokens may go only
/// to the hosts that the configuration names.
fn http_client(timeout: std::time::Duration) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(timeout)
}

/// Sends a request, with the token if there is one, and reads a successful reply's body.
async fn fetch(
    request: reqwest::RequestBuilder,
    token: Option<&crate::config::Secret>,
) -> anyhow::Result<Vec<u8>> {
    const LARGEST_REPLY: usize = 1 << 20;
    let request = match token {
        Some(token) => request.bearer_auth(token.expose()),
        None => request,
    };
    let sent = request
        .send()
        .await
        .and_then(|sent| sent.error_for_status());
    let mut reply = sent.map_err(reqwest::Error::without_url)?;
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await? {
        body.extend_from_slice(&chunk);
        anyhow::ensure!(body.len() <= LARGEST_REPLY, "the reply is over 1 MiB");
    }
    Ok(body)
}
