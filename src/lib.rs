//! ringgate: an HTTP-to-Kafka gateway. ARCHITECTURE.md is the map of these modules.

pub mod agent;
pub mod bench;
pub mod budget;
pub mod census;
pub mod cli;
pub mod config;
pub mod control;
pub mod doctor;
pub mod formats;
pub mod json;
pub mod kafka;
pub mod launch;
pub mod logging;
pub mod outcome;
pub mod pipeline;
pub mod producer;
pub mod records;
pub mod report;
pub mod role;
pub mod routing;
pub mod send;
