//! `ringgate bench`, against the gateway and against servers that misbehave.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use axum::routing::post;
use ringgate_testkit::gateway::Launch;
use ringgate_testkit::kafka::{Kafka, free_port};
use serde_json::Value;
use tokio::runtime::Runtime;

use super::{RINGGATE, assert_says, failure_of};

fn bench(url: &str, topic: &str, flags: &str) -> Command {
    let mut command = Command::new(RINGGATE);
    command.args(["bench", topic, "--url", url, "--warm-up", "0s"]);
    command.args(flags.split_whitespace());
    command
}

/// The JSON report. A machine may stall for a whole short run, so the exit status is left aside.
fn report_of(command: &mut Command) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = command.arg("--json").arg(file.path()).output().unwrap();
    serde_json::from_slice(&fs::read(&file).unwrap()).unwrap_or_else(|_| panic!("{output:?}"))
}

/// A server that gives request number `n` the answer and the delay of `script(n)`.
fn pretender(script: fn(u64) -> (&'static str, Duration)) -> (Runtime, String) {
    let count = Arc::new(AtomicU64::new(0));
    let answer = async move |_body: String| {
        let (answer, delay) = script(count.fetch_add(1, Ordering::Relaxed));
        tokio::time::sleep(delay).await;
        answer
    };
    let runtime = Runtime::new().unwrap();
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes = Router::new().route("/topics/{topic}", post(answer));
    runtime.spawn(axum::serve(listener, routes).into_future());
    (runtime, url)
}

const WRITTEN: &str = r#"{"offsets": [{"partition": 0, "offset": 7}]}"#;

#[test]
fn what_it_counts_is_what_another_client_reads() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("bench", 3);
    let gateway = Launch::serve(RINGGATE, &kafka.brokers()).start();
    let page = tempfile::NamedTempFile::new().unwrap();
    let flags = format!(
        "--duration 2s --rate 50 --batch 5 --keys 7 --record-size 90 --producers 3 --short --threads 2 \
         --connections 4 --verify --brokers {} --pid {} --html {}",
        kafka.brokers(),
        gateway.pid(),
        page.path().display()
    );
    let report = report_of(&mut bench(&gateway.url(""), &topic, &flags));

    let records = kafka.read(&topic);
    assert_eq!(report["read_back"]["agrees"], true, "{report}");
    assert_eq!(report["read_back"]["acknowledged"], records.len());
    assert!(
        records.len() <= 5 * 110,
        "the rate was exceeded: {}",
        records.len()
    );
    assert!(records.iter().all(|record| record.text().len() == 90));
    let keys: BTreeSet<_> = records.iter().map(|record| &record.key).collect();
    assert_eq!(keys.len(), 7);
    assert_eq!(
        gateway.metric("connections_accepted_total"),
        gateway.metric("requests_total")
    );
    gateway.wait_for_metric("producers", 3.0);
    assert!(report["records"] == 0 || report["cpu"]["ns_per_record"].as_f64() > Some(0.0));
    let page = fs::read_to_string(&page).unwrap();
    assert_eq!(page.matches("<svg").count(), 3);
    assert!(!page.contains("NaN"));
}

#[test]
fn varied_records_arrive_as_compressed_ndjson_over_tls() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("bench", 2);
    let folder = tempfile::tempdir().unwrap();
    let (certificate, key) = (folder.path().join("crt"), folder.path().join("key"));
    let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    fs::write(&certificate, issued.cert.pem()).unwrap();
    fs::write(&key, issued.signing_key.serialize_pem()).unwrap();
    let gateway = Launch::serve(RINGGATE, &kafka.brokers())
        .set("tls.certificate", certificate.display())
        .set("tls.key", key.display())
        .start();
    let url = format!(
        "https://{}",
        gateway.listen.replace("127.0.0.1", "localhost")
    );
    let flags = format!(
        "--duration 300ms --connections 2 --batch 10 --varied --ndjson --gzip --ca {} --verify --brokers {}",
        certificate.display(),
        kafka.brokers()
    );
    let report = report_of(&mut bench(&url, &topic, &flags));
    assert_eq!(report["read_back"]["agrees"], true, "{report}");
    assert!(report["read_back"]["compared"].as_u64() >= Some(10));
    assert_eq!(report["failures"], serde_json::json!({}));
}

#[test]
fn a_wrong_topic_or_address_is_told_at_once() {
    let gateway = Launch::serve(RINGGATE, &Kafka::shared().brokers()).start();
    let said = failure_of(&mut bench(
        &gateway.url(""),
        "no-such-topic",
        "--duration 1h",
    ));
    assert_says(&said, &["HTTP 404", "40401"]);
    let nobody = format!("http://127.0.0.1:{}", free_port());
    assert_says(
        &failure_of(&mut bench(&nobody, "t", "--duration 1h")),
        &[&nobody, "refused"],
    );
}

#[test]
fn a_gateway_that_acknowledges_without_writing_is_caught() {
    let kafka = Kafka::shared();
    let (_server, url) = pretender(|_| (WRITTEN, Duration::ZERO));
    let flags = format!(
        "--duration 200ms --batch 1 --rate 50 --verify --brokers {}",
        kafka.brokers()
    );
    let said = failure_of(&mut bench(&url, &kafka.topic("bench", 1), &flags));
    assert_says(&said, &["DISAGREES: 0 records in Kafka"]);
}

#[test]
fn a_200_without_offsets_is_a_failure() {
    let (_server, url) = pretender(|number| match number {
        0 => (WRITTEN, Duration::ZERO),
        _ => (
            r#"{"offsets":[{"offset":null,"error_code":50003}]}"#,
            Duration::ZERO,
        ),
    });
    let said = failure_of(&mut bench(
        &url,
        "t",
        "--duration 1s --batch 1 --connections 2",
    ));
    assert_says(
        &said,
        &["HTTP 200 without an offset", "no request succeeded"],
    );
}

#[test]
fn a_stall_counts_against_every_request_that_was_due() {
    // One request takes a second. Timed from when they left, all the others would look quick.
    let (_server, url) = pretender(|number| (WRITTEN, Duration::from_secs((number == 1).into())));
    let report = report_of(&mut bench(
        &url,
        "t",
        "--duration 2s --rate 50 --batch 1 --connections 1",
    ));
    assert!(
        report["latency_ms"]["p90"].as_f64() > Some(500.0),
        "{report}"
    );
}
