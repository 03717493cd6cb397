//! The idempotent producer: state machines that open no socket and read no clock.

crate::settings! {
    pub struct Settings {
        /// How long a batch waits for more records.
        linger: std::time::Duration = "5ms",
    }
}
