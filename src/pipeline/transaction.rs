//! A transactional producer, as the controller and the workers use it.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::{ClientConfig, TopicPartitionList};

pub struct Transactor {
    pub producer: Arc<BaseProducer>,
    limit: Duration,
}

impl Transactor {
    /// Fences off any earlier producer of this `id`, and aborts what it left open. Kafka aborts
    /// a transaction that stays open for `limit`.
    pub fn open(mut config: ClientConfig, id: &str, limit: Duration) -> anyhow::Result<Self> {
        let producer: BaseProducer = config
            .set("transactional.id", id)
            .set("transaction.timeout.ms", limit.as_millis().to_string())
            .set("allow.auto.create.topics", "false")
            .set("delivery.report.only.error", "true")
            .set("socket.nagle.disable", "true")
            .set("retry.backoff.ms", "20")
            .create()?;
        let started = producer.init_transactions(limit * 2);
        started.context("cannot start Kafka transactions")?;
        let producer = producer.into();
        Ok(Self { producer, limit })
    }

    /// Commits what `write` sends. After an error the outcome is unknown: drop the transactor.
    pub fn run(&self, write: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.producer.begin_transaction()?;
        let result = write().and_then(|()| {
            self.flush()?;
            Ok(self.producer.commit_transaction(self.limit)?)
        });
        if result.is_err() {
            // Left open, it would hold up readers until it timed out.
            let _ = self.producer.abort_transaction(self.limit);
        }
        result
    }

    /// Adds a group's offsets to the open transaction.
    ///
    /// librdkafka ignores the limit while it looks for the group's coordinator, and after a broker's
    /// crash it may never look again. So the call has a thread, which can be left behind: what it
    /// does later belongs to a transaction that nobody commits.
    pub fn add_offsets(
        &self,
        offsets: TopicPartitionList,
        membership: Arc<ConsumerGroupMetadata>,
    ) -> anyhow::Result<()> {
        let (producer, limit) = (self.producer.clone(), self.limit);
        let (report, result) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            report.send(producer.send_offsets_to_transaction(&offsets, &membership, limit))
        })?;
        let result = result.recv_timeout(limit);
        Ok(result.context("the group's coordinator did not answer")??)
    }

    /// The library's own flush looks only every 100 ms, which every batch would have to wait.
    pub fn flush(&self) -> anyhow::Result<()> {
        let until = Instant::now() + self.limit;
        while self.producer.flush(Duration::ZERO).is_err() {
            ensure!(Instant::now() < until, "timed out writing to Kafka");
            std::thread::sleep(Duration::from_millis(2));
            self.producer.poll(Duration::ZERO);
        }
        Ok(())
    }
}
