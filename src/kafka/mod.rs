//! The `[kafka]` section, and the library clients that it configures.

use std::time::Duration;

crate::settings! {
    pub struct Settings {
        /// Brokers to start from, each `host:port`.
        brokers: Vec<String> = "",
        /// The name that brokers see in their logs and quotas.
        client_id: String = "ringgate",
    }
}

impl Settings {
    /// librdkafka's settings for reaching these brokers.
    pub fn rdkafka(&self) -> anyhow::Result<rdkafka::ClientConfig> {
        let mut config = rdkafka::ClientConfig::new();
        config.set("bootstrap.servers", self.brokers.join(","));
        config.set("client.id", &self.client_id);
        Ok(config)
    }

    /// An rskafka client whose retries end at `deadline`.
    pub async fn rskafka(&self, deadline: Duration) -> anyhow::Result<rskafka::client::Client> {
        let backoff = rskafka::BackoffConfig {
            deadline: Some(deadline),
            ..Default::default()
        };
        let builder = rskafka::client::ClientBuilder::new(self.brokers.clone())
            .client_id(self.client_id.as_str())
            .backoff_config(backoff);
        Ok(builder.build().await?)
    }
}
