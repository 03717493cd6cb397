//! The long run of `scripts/soak`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use ringgate_testkit::gateway::Launch;
use ringgate_testkit::kafka::Kafka;

use super::cluster::{BROKERS, replicated_topic, wait_until_in_sync};
use super::load::{Load, Plan};

const CLIENTS: usize = 10;
const RECORDS_PER_REQUEST: usize = 500;
/// 10,000 records a second in all.
const PERIOD: Duration = Duration::from_millis(500);
const LEAST_WRITTEN_PER_SECOND: f64 = 5e6 / 600.0;

#[test]
#[ignore = "takes over ten minutes; run scripts/soak"]
fn soak() {
    let variable = |name| std::env::var(name).expect("run scripts/soak");
    let length = Duration::from_secs(variable("SOAK_SECONDS").parse().unwrap());
    let mut random = fastrand::Rng::with_seed(variable("SOAK_SEED").parse().unwrap());
    let kafka = Kafka::private(3);
    // Several topics, so that each can be read back on its own.
    let topics: Vec<String> = (0..5).map(|_| replicated_topic(&kafka, 6)).collect();
    let launch = Launch::serve(&variable("SOAK_BINARY"), &kafka.brokers());
    let mut gateway = launch.set("producer.delivery_timeout", "10s").start();
    let plans = (0..CLIENTS).map(|client| Plan {
        topic: topics[client % topics.len()].clone(),
        records_per_request: RECORDS_PER_REQUEST,
        period: PERIOD,
        buffered: client == 0,
    });
    let load = Load::start(&gateway, plans);

    let (started, mut faults) = (Instant::now(), 0);
    while started.elapsed() < length {
        load.wait_for_progress("between faults");
        let first = random.usize(..BROKERS.len());
        let [one, another] = [first, first + 1].map(|at| kafka.broker(BROKERS[at % BROKERS.len()]));
        let outage = Duration::from_millis(random.u64(1000..15_000));
        let fault = ["kill", "freeze", "restart", "freeze two"][faults % 4];
        println!(
            "{:>4} s: {fault}, broker {}, {outage:.1?}",
            started.elapsed().as_secs(),
            one.id()
        );
        match fault {
            "kill" => one.kill(),
            "restart" => one.stop(),
            "freeze" => one.freeze(),
            _ => [one, another].iter().for_each(|broker| broker.freeze()),
        }
        sleep(outage);
        match fault {
            "kill" | "restart" => one.restart(),
            _ => [one, another].iter().for_each(|broker| broker.thaw()),
        }
        topics
            .iter()
            .for_each(|topic| wait_until_in_sync(&kafka, topic));
        faults += 1;
    }
    load.wait_for_progress("at the end");
    let seconds = started.elapsed().as_secs();
    let (retries, peak) = (
        gateway.metric("batch_retries_total"),
        gateway.memory("VmHWM") >> 20,
    );
    let tally = load.audit(&mut gateway, &kafka);
    println!(
        "{seconds} s, {faults} faults, {retries} batches repeated, peak memory {peak} MiB\n{tally:#?}"
    );
    let least = LEAST_WRITTEN_PER_SECOND * length.as_secs_f64();
    assert!(
        (tally.written + tally.buffered) as f64 >= least,
        "true answers, but too few records"
    );
}
