//! A gateway that holds buffered records is not stopped.

use std::time::{Duration, Instant};

use ringgate_testkit::kafka::Kafka;

use super::load::post;
use super::rig::{Fleet, each};

/// A batch leaves with its second record, and not before.
const SETTINGS: &str = "
    producer = { batch_records = 2, linger = '5m', delivery_timeout = '10m' }
    agent.interval = '100ms'
    agent.gateways.drain_timeout = '100ms'
";

#[test]
fn a_surplus_gateway_stays_until_its_buffer_is_empty() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("leaving", 1);
    let fleet = Fleet::new();
    fleet.configure(&kafka.brokers(), SETTINGS);
    let of = |size| {
        fleet.agent(
            &[],
            &[
                ("RINGGATE_AGENT_SCALE_MIN", size),
                ("RINGGATE_AGENT_SCALE_MAX", size),
            ],
        )
    };
    let last = each::<String>(&of("2").settled_at(2), "listen").remove(1);
    let buffer = |value| {
        post(
            &last,
            &format!("{topic}?async=true"),
            "X-Producer-Id: one",
            value,
        )
        .unwrap()
    };
    assert_eq!(buffer("1"), 202);

    let agent = of("1");
    agent.until("it is leaving", |status| {
        status["gateways"][1]["state"] == "leaving"
    });
    let began = Instant::now();
    agent.until("the time to drain is long past", |status| {
        assert_eq!(status["gateways"][1]["state"], "leaving");
        began.elapsed() > Duration::from_secs(1) && status["buffered_records"] == 1
    });
    assert_eq!(buffer("2"), 202);
    agent.settled_at(1);
    let stored = kafka.read(&topic);
    assert_eq!(
        stored
            .iter()
            .map(|record| record.text())
            .collect::<Vec<_>>(),
        ["1", "2"]
    );
}
