//! `ringgate tail`: reads a topic back.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use base64::prelude::*;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Message};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::config::Source;
use crate::pipeline::client::Client;
use crate::role::read_headers;

const PATIENCE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    topic: String,

    #[command(flatten)]
    source: Source,

    /// Go on printing new records instead of stopping at the end
    #[arg(short, long)]
    follow: bool,

    /// Start this many records before the end of each partition [default: at the beginning]
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<u32>,

    /// Read only this partition
    #[arg(short, long, value_name = "N")]
    partition: Option<i32>,

    /// Print each record as a JSON object with its partition, offset, timestamp, key and headers,
    /// instead of its bare value. Bytes that are not UTF-8 become {"base64": ..}
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = args.source.load(&[])?;
    config.kafka.check()?;
    let consumer: BaseConsumer = config
        .kafka
        .rdkafka()?
        // librdkafka wants a group even to assign partitions; it is never joined or committed to.
        .set("group.id", "ringgate-tail")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("isolation.level", "read_committed")
        .set("auto.offset.reset", "earliest")
        .set("fetch.wait.max.ms", "100")
        .create()?;
    let consumer = Client::new(consumer);
    let mut unfinished = partitions(&consumer, &args)?;
    let start = args.last.map_or(Offset::Beginning, |last| match last {
        0 => Offset::End,
        _ => Offset::OffsetTail(last.into()),
    });
    let mut assignment = TopicPartitionList::new();
    for partition in &unfinished {
        assignment.add_partition_offset(&args.topic, *partition, start)?;
    }
    consumer.assign(&assignment)?;

    let mut out = BufWriter::new(io::stdout().lock());
    let mut progress = Instant::now();
    while args.follow || !unfinished.is_empty() {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(record)) if args.follow || unfinished.contains(&record.partition()) => {
                print(&record, args.json, &mut out)?;
                progress = Instant::now();
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => {
                unfinished.remove(&partition);
                out.flush()?;
            }
            Some(Err(KafkaError::MessageConsumption(
                code @ RDKafkaErrorCode::TopicAuthorizationFailed,
            ))) => {
                bail!("cannot read {:?}: {code}", args.topic)
            }
            _ if !args.follow && progress.elapsed() > PATIENCE => {
                bail!("partitions {unfinished:?} did not answer, so the output is incomplete")
            }
            _ => out.flush()?,
        }
    }
    Ok(out.flush()?)
}

fn partitions(consumer: &BaseConsumer, args: &Args) -> anyhow::Result<BTreeSet<i32>> {
    let metadata = consumer.fetch_metadata(Some(&args.topic), PATIENCE);
    let metadata =
        metadata.context("cannot reach Kafka; check --brokers and the [kafka] settings")?;
    let topic = metadata
        .topics()
        .first()
        .context("Kafka did not describe the topic")?;
    if let Some(error) = topic.error() {
        bail!(
            "cannot read {:?}: {}",
            args.topic,
            RDKafkaErrorCode::from(error)
        );
    }
    let all: BTreeSet<_> = topic
        .partitions()
        .iter()
        .map(|partition| partition.id())
        .collect();
    match args.partition {
        None => Ok(all),
        Some(one) if all.contains(&one) => Ok([one].into()),
        Some(one) => bail!(
            "{:?} has no partition {one}; it has {}",
            args.topic,
            all.len()
        ),
    }
}

fn print(record: &BorrowedMessage<'_>, as_json: bool, out: &mut impl Write) -> io::Result<()> {
    if !as_json {
        out.write_all(record.payload().unwrap_or_default())?;
        return out.write_all(b"\n");
    }
    let headers = read_headers(record).into_iter();
    let headers = headers.map(|(key, value)| json!({"key": key, "value": spell(value.as_deref())}));
    let line = json!({
        "partition": record.partition(),
        "offset": record.offset(),
        "timestamp": record.timestamp().to_millis(),
        "key": spell(record.key()),
        "value": spell(record.payload()),
        "headers": headers.collect::<Value>(),
    });
    writeln!(out, "{line}")
}

fn spell(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Null, |bytes| match std::str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => json!({"base64": BASE64_STANDARD.encode(bytes)}),
    })
}
