//! Reads Kafka back with rskafka: the count of all new records, and the content of the latest.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use rskafka::client::Client;
use rskafka::client::partition::{OffsetAt, PartitionClient, UnknownTopicHandling};
use tokio::runtime::Runtime;

use super::tally::Tally;
use crate::kafka;

const DEADLINE: Duration = Duration::from_secs(60);
const SAMPLE_PER_PARTITION: i64 = 20;
/// rskafka opens a connection for each.
const PARTITIONS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, serde::Serialize)]
pub struct ReadBack {
    /// Over the whole run, warm-up included.
    pub acknowledged: u64,
    pub uncertain: u64,
    pub in_kafka: u64,
    pub compared: u64,
    /// Compared records that are none of those sent.
    pub foreign: u64,
    pub agrees: bool,
}

/// A topic's end offsets from before the run.
pub struct Ledger {
    client: Client,
    runtime: Runtime,
    topic: String,
    starts: Vec<(i32, i64)>,
}

impl Ledger {
    pub fn open(kafka: &kafka::Settings, topic: &str) -> anyhow::Result<Self> {
        ensure!(
            !kafka.brokers.is_empty(),
            "--verify needs --brokers or --config"
        );
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let opened = within_deadline(&runtime, async {
            let client = kafka.rskafka(Duration::from_secs(10)).await?;
            let topics = client.list_topics().await?;
            let found = topics.into_iter().find(|found| found.name == topic);
            let found =
                found.with_context(|| format!("there is no topic {topic:?}: create it first"))?;
            let starts = stream::iter(found.partitions)
                .map(async |partition| {
                    let (_, end) = open_partition(&client, topic, partition).await?;
                    anyhow::Ok((partition, end))
                })
                .buffered(PARTITIONS_AT_ONCE)
                .try_collect()
                .await?;
            Ok((client, starts))
        });
        let (client, starts) = opened.context("cannot read Kafka for --verify")?;
        Ok(Self {
            client,
            runtime,
            topic: topic.to_owned(),
            starts,
        })
    }

    pub fn close(self, sent: &Tally, values: &[String]) -> anyhow::Result<ReadBack> {
        let growth = stream::iter(&self.starts)
            .map(|&(partition, start)| self.growth(partition, start))
            .buffered(PARTITIONS_AT_ONCE);
        let growth: Vec<_> = within_deadline(&self.runtime, growth.try_collect())?;
        let in_kafka = growth.iter().map(|(count, _)| count).sum();
        let sample: Vec<_> = growth.iter().flat_map(|(_, sample)| sample).collect();
        let known: HashSet<_> = values
            .iter()
            .map(|value| canonical(value.as_bytes()))
            .collect();
        let foreign = sample
            .iter()
            .filter(|value| !known.contains(&canonical(value)))
            .count();
        Ok(ReadBack {
            acknowledged: sent.records,
            uncertain: sent.uncertain,
            in_kafka,
            compared: sample.len() as u64,
            foreign: foreign as u64,
            agrees: foreign == 0
                && (sent.records..=sent.records + sent.uncertain).contains(&in_kafka),
        })
    }

    /// How many records a partition has gained, and the values of the last few.
    async fn growth(&self, partition: i32, start: i64) -> anyhow::Result<(u64, Vec<Vec<u8>>)> {
        let (reader, end) = open_partition(&self.client, &self.topic, partition).await?;
        if end <= start {
            return Ok((0, Vec::new()));
        }
        let from = start.max(end - SAMPLE_PER_PARTITION);
        let (records, _) = reader.fetch_records(from, 1..1 << 20, 1000).await?;
        let values = records
            .into_iter()
            .map(|read| read.record.value.unwrap_or(b"null".into()));
        Ok(((end - start) as u64, values.collect()))
    }
}

async fn open_partition(
    client: &Client,
    topic: &str,
    partition: i32,
) -> anyhow::Result<(PartitionClient, i64)> {
    let reader = client
        .partition_client(topic, partition, UnknownTopicHandling::Retry)
        .await?;
    let end = reader.get_offset(OffsetAt::Latest).await?;
    Ok((reader, end))
}

fn within_deadline<T>(
    runtime: &Runtime,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let result = runtime.block_on(async { tokio::time::timeout(DEADLINE, work).await });
    result.context("Kafka did not answer within a minute")?
}

/// Some gateways reprint JSON, so values are compared by meaning.
fn canonical(value: &[u8]) -> Vec<u8> {
    match serde_json::from_slice::<serde_json::Value>(value) {
        Ok(parsed) => parsed.to_string().into_bytes(),
        Err(_) => value.to_vec(),
    }
}
