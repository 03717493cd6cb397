//! The alerts and the dashboard, held against promtool and a running gateway.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use ringgate_testkit::gateway::Launch;
use ringgate_testkit::kafka::{Kafka, output_of};
use serde_json::{Value, json};

use super::{RINGGATE, project};

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("ringgate_")).collect()
}

#[test]
fn alerts_fire_when_they_should() {
    output_of(Command::new("promtool").args(["check", "rules", &project("tuning/alerts.yml")]));
    let cases = project("tests/real/tools/alerts.test.yml");
    output_of(Command::new("promtool").args(["test", "rules", &cases]));
}

#[test]
fn the_dashboards_queries_are_promql() {
    let dashboard = fs::read_to_string(project("tuning/dashboard.json")).unwrap();
    let dashboard: Value =
        serde_json::from_str(&dashboard.replace("$__rate_interval", "1m")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let queries = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules: Vec<_> = (queries.enumerate())
        .map(|(number, query)| json!({"record": format!("query{number}"), "expr": query["expr"]}))
        .collect();
    assert!(!rules.is_empty());
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string(),
    )
    .unwrap();
    output_of(
        Command::new("promtool")
            .args(["check", "rules"])
            .arg(file.path()),
    );
}

#[test]
fn alerts_and_dashboard_name_only_metrics_that_exist() {
    let kafka = Kafka::shared();
    let gateway = Launch::serve(RINGGATE, &kafka.brokers()).start();
    let path = format!("/ingest/{}", kafka.topic("monitoring", 1));
    assert_eq!(gateway.post(&path, 1).status, 200);
    let metrics = gateway.metrics();
    let samples: Vec<_> = metrics
        .lines()
        .filter(|line| !line.starts_with('#'))
        .collect();
    let samples = samples.join("\n");

    for file in ["tuning/alerts.yml", "tuning/dashboard.json"] {
        let text = fs::read_to_string(project(file)).unwrap();
        let (used, served) = (metric_names(&text), metric_names(&samples));
        assert!(!used.is_empty());
        let unknown: Vec<_> = used.difference(&served).collect();
        assert!(unknown.is_empty(), "{file} names {unknown:?}");
    }
    for label in [r#"outcome="written""#, r#"status="200""#, "topic="] {
        assert!(samples.contains(label), "their queries select by {label}");
    }
}
