//! `ringgate role`: one worker, which reads a topic, runs a program and commits the results.
//!
//! The state in Kafka says which role to play and where results go. What that role runs comes only
//! from this machine's pipeline file.

mod batch;
mod duty;
mod outlets;
mod program;
mod protocol;
mod sink;
mod source;
#[cfg(test)]
mod tests;
mod worker;

use anyhow::{Context, ensure};

use crate::config::Source;
use crate::logging;
use crate::pipeline::local::Local;
use crate::pipeline::log::{self, Log};
use crate::pipeline::stop::Stop;
pub use duty::Orders;
pub use source::read_headers;
use worker::Worker;

#[derive(clap::Args)]
pub struct Args {
    /// A role's name, or a cluster's id from `ringgate pipeline status --json`
    #[arg(value_name = "ROLE|ID")]
    cluster: String,

    /// The pipeline file [setting: pipeline.file]
    #[arg(long, value_name = "FILE")]
    pipeline: Option<String>,

    /// A number that no other worker of the cluster has; keeping it makes a restart quicker
    #[arg(long, value_name = "N")]
    slot: Option<u32>,

    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let file = ("--pipeline", "pipeline.file", args.pipeline.as_deref());
    let config = args.source.load(&[file])?;
    config.pipeline.check()?;
    logging::init(&config.log);
    let local = Local::open_or_recall(&config.pipeline)?;
    let name = &local.pipeline.name;
    let never_run = || format!("the pipeline `{name}` has never run: start `ringgate pipeline`");
    let mut log = Log::open(&config.kafka, name)?;
    ensure!(log.load(worker::LIMIT)?, never_run());
    let state = log.state()?.with_context(never_run)?;
    let cluster = duty::find_cluster(&state, &args.cluster)?;
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let mut worker = Worker {
        runtime: runtime.enable_all().build()?.into(),
        stop: Stop::on_signal()?,
        name: args.slot.map_or_else(log::unique_word, |it| it.to_string()),
        orders: (state.clone(), Orders::of(&state, &cluster)),
        last_run: None,
        setbacks: 0,
        fruitless: 0,
        config,
        local,
        log,
        cluster,
    };
    worker.run()
}
