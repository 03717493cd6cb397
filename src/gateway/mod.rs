//! From a request's records to their outcomes: topics, the budget, the rings and the producers.
//! Nothing here knows HTTP.

mod core;
mod delivery;
mod flights;
mod links;
pub mod mesh;
pub mod metrics;
mod pump;
mod shared;
mod topics;

pub use self::core::Core;
pub use delivery::{Delivered, Mode, Refused, Request};
pub use shared::{Gateway, Phase, memory_budget};

crate::settings! {
    pub struct CensusSettings {
        /// How far back producers are counted.
        window: std::time::Duration = "1m",
    }
}
