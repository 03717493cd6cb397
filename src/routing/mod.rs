//! A gateway's side of a pipeline: which topic serves a destination, and what spills over.
//!
//! One background thread follows the control topic and publishes a table. Executors only read it.

mod dispatch;
mod follow;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use arc_swap::ArcSwapOption;

use crate::config::Config;
use crate::control::prometheus::Page;
use crate::pipeline::log::Log;
use crate::records::RecordSet;

pub use dispatch::{Dispatcher, PULSE_INTERVAL, PULSE_LIFETIME, shares};
pub use table::{Routed, Spill, Table};

#[derive(Clone)]
pub struct Router(Arc<ArcSwapOption<Table>>);

impl Router {
    /// `None` unless the gateway follows a pipeline. Kafka being down is not an error.
    pub fn start(config: &Config) -> anyhow::Result<Option<Self>> {
        let Some(pipeline) = &config.pipeline.follow else {
            return Ok(None);
        };
        crate::pipeline::check_name(pipeline).context("setting `pipeline.follow`")?;
        let log = Log::open(&config.kafka, pipeline)?;
        let table = Arc::new(ArcSwapOption::empty());
        let published = Arc::downgrade(&table);
        std::thread::Builder::new()
            .name("routing".into())
            .spawn(move || follow::run(log, &published))?;
        Ok(Some(Self(table)))
    }

    /// Until the table is known, a destination cannot be told from a topic.
    pub fn is_loaded(&self) -> bool {
        self.0.load().is_some()
    }

    pub fn write_metrics(&self, page: &mut Page) {
        let table = self.0.load();
        page.gauge("routing_loaded", "1 once the routing table has been read.")
            .value(u8::from(table.is_some()));
        if let Some(table) = &*table {
            table.write_metrics(page, Instant::now());
        }
    }

    /// `None` if `destination` is not one, and so names a topic.
    pub fn route(
        &self,
        destination: &str,
        set: &RecordSet,
        buffered: bool,
        now: Instant,
    ) -> Option<Routed> {
        let table = self.0.load();
        table.as_ref()?.route(destination, set, buffered, now)
    }

    pub fn topic_of(&self, destination: &str) -> Option<Arc<str>> {
        self.0.load().as_ref()?.topic_of(destination)
    }
}
