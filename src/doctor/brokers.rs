//! The way to Kafka, step by step: each address, TLS, the login, and the brokers that it names.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer, ProducerContext};

use super::{Finding, Level};
use crate::kafka;

const PATIENCE: Duration = Duration::from_secs(5);
/// Between tries, a refused login is noticed.
const METADATA_TRIES_MS: [u64; 5] = [250, 750, 1000, 3000, 5000];

type Address = (String, u16);
type Tls = Option<Arc<rustls::ClientConfig>>;

pub fn check(kafka: &kafka::Settings, topics: &[String]) -> anyhow::Result<Vec<Finding>> {
    let tls = kafka.tls_client()?;
    let seeds: Vec<_> = kafka.addresses().flatten().collect();
    let advice = "check kafka.brokers, the firewall, and that the broker runs";
    let mut findings = reach_all("broker", &seeds, &tls, advice);
    if findings.iter().all(|finding| finding.level == Level::Fault) {
        return Ok(findings);
    }
    // One good address is enough to start from.
    for finding in findings
        .iter_mut()
        .filter(|finding| finding.level == Level::Fault)
    {
        finding.level = Level::Warning;
    }

    let metadata = match ask(kafka)? {
        Ok(metadata) => metadata,
        Err(finding) => {
            findings.push(finding);
            return Ok(findings);
        }
    };
    let user = kafka
        .sasl
        .login()
        .map(|login| format!(" to {}", login.username));
    let (brokers, shown) = (metadata.brokers().len(), metadata.topics().len());
    let found = format!(
        "brokers: {brokers}; topics shown{}: {shown}",
        user.unwrap_or_default()
    );
    findings.push(Finding::new("Kafka", found));

    let advertised: Vec<_> = (metadata.brokers().iter())
        .map(|broker| (broker.host().to_owned(), broker.port() as u16))
        .filter(|address| !seeds.contains(address))
        .collect();
    let advice = "Kafka sends clients there: make it reachable, or change that broker's advertised.listeners";
    findings.extend(reach_all("advertised", &advertised, &tls, advice));
    findings.extend(topics.iter().map(|name| topic(&metadata, name.trim())));
    Ok(findings)
}

fn reach_all(
    subject: &'static str,
    addresses: &[Address],
    tls: &Tls,
    advice: &str,
) -> Vec<Finding> {
    let reach = |(host, port): &Address| {
        let finding = |what: String| Finding::new(subject, format!("{host}:{port}{what}"));
        match connect(host, *port).map(|socket| handshake(socket, host, tls)) {
            Ok(Ok(())) => finding(format!(" accepts {}", if tls.is_some() { "TLS" } else { "connections" })),
            Ok(Err(error)) => finding(format!(": TLS failed: {error}")).fault(
                "the port must speak TLS, with a certificate that names this host and that kafka.tls.ca signed",
            ),
            Err(error) => finding(format!(": {error}")).fault(advice),
        }
    };
    thread::scope(|scope| {
        let tries: Vec<_> = addresses
            .iter()
            .map(|address| scope.spawn(|| reach(address)))
            .collect();
        tries.into_iter().flat_map(|thread| thread.join()).collect()
    })
}

fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut result = Err(io::Error::other("the name has no address"));
    for address in (host, port).to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, PATIENCE));
    }
    result
}

/// With the gateway's own TLS client, which is stricter than librdkafka's.
fn handshake(mut socket: TcpStream, host: &str, tls: &Tls) -> anyhow::Result<()> {
    if let Some(config) = tls {
        socket.set_read_timeout(Some(PATIENCE))?;
        let mut session =
            rustls::ClientConnection::new(config.clone(), host.to_owned().try_into()?)?;
        session.complete_io(&mut socket)?;
        anyhow::ensure!(!session.is_handshaking(), "no answer");
    }
    Ok(())
}

/// Lists all topics, since asking about one by name could create it.
fn ask(kafka: &kafka::Settings) -> anyhow::Result<Result<Metadata, Finding>> {
    let client: BaseProducer<Complaints> = kafka
        .rdkafka()?
        .create_with_context(Complaints::default())?;
    let mut heard = Vec::new();
    for timeout in METADATA_TRIES_MS.map(Duration::from_millis) {
        if let Ok(metadata) = client.client().fetch_metadata(None, timeout) {
            return Ok(Ok(metadata));
        }
        client.poll(Duration::from_millis(20));
        heard.append(
            &mut client
                .context()
                .0
                .lock()
                .unwrap_or_else(PoisonError::into_inner),
        );
        for (code, reason) in &heard {
            let fix = match code {
                RDKafkaErrorCode::Authentication => {
                    "check the mechanism, username and password of [kafka.sasl]"
                }
                RDKafkaErrorCode::SSL => {
                    "if the broker asks for a certificate, set kafka.tls.certificate and key"
                }
                _ => continue,
            };
            return Ok(Err(Finding::new("login", reason).fault(fix)));
        }
    }
    let reason = heard
        .pop()
        .map_or_else(|| "no answer in 10 s".to_owned(), |(_, reason)| reason);
    let fix = "the port must be a broker's, and [kafka.tls] and [kafka.sasl] must match its listener's protocol";
    Ok(Err(Finding::new("Kafka", reason).fault(fix)))
}

fn topic(metadata: &Metadata, name: &str) -> Finding {
    let finding = |what: String| Finding::new("topic", format!("{name} {what}"));
    let Some(topic) = metadata.topics().iter().find(|topic| topic.name() == name) else {
        return finding("does not exist, or is hidden from this login".into())
            .fault("create it, and allow this login to write to it");
    };
    let partitions = topic.partitions();
    let total = partitions.len();
    let leaderless = partitions
        .iter()
        .filter(|partition| partition.leader() < 0)
        .count();
    let behind = partitions
        .iter()
        .filter(|partition| partition.isr().len() < partition.replicas().len());
    match (leaderless, behind.count()) {
        (0, 0) => finding(format!("has leaders for all {total} partitions")),
        (0, behind) => finding(format!(
            "has replicas out of sync in {behind} of {total} partitions"
        ))
        .warn("bring their brokers back: below min.insync.replicas, Kafka refuses records"),
        _ => finding(format!(
            "has no leader for {leaderless} of {total} partitions"
        ))
        .fault("start the brokers that hold them"),
    }
}

/// librdkafka tells why it cannot connect only to a callback.
#[derive(Default)]
struct Complaints(Mutex<Vec<(RDKafkaErrorCode, String)>>);

impl ClientContext for Complaints {
    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        if let Some(code) = code.filter(|code| *code != RDKafkaErrorCode::AllBrokersDown) {
            self.0
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push((code, reason.to_owned()));
        }
    }
}

impl ProducerContext for Complaints {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}
