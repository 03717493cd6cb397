//! The test kit itself. Other tests use all of it, so this one runs only on demand.

use std::time::Duration;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use ringgate_testkit::kafka::{Cluster, Kafka, eventually};

fn write(kafka: &Kafka, topic: &str, value: &str) {
    let producer: BaseProducer = kafka.client_config().create().unwrap();
    let record = BaseRecord::to(topic).key("k").payload(value).partition(0);
    producer.send(record).unwrap();
    producer.flush(Duration::from_secs(60)).unwrap();
}

#[test]
#[ignore = "starts four JVMs; run it after changing the kit"]
fn a_private_cluster_survives_what_the_kit_does_to_it() {
    let cluster =
        Cluster::new(3)
            .proxied_listener("PROXIED")
            .scram_user("SCRAM-SHA-256", "ann", "secret");
    let kafka = Kafka::private(cluster);
    let topic = kafka.topic_with("kit", 3, 3, &[("min.insync.replicas", "2")]);
    write(&kafka, &topic, "before");

    let leader = kafka.broker(kafka.leaders(&topic)[0]);
    assert_ne!(leader.bound("PROXIED"), leader.advertised("PROXIED"));
    leader.freeze();
    leader.thaw();
    leader.kill();
    eventually("another broker leads", Duration::from_secs(60), || {
        kafka.leaders(&topic)[0] != leader.id()
    });
    write(&kafka, &topic, "after");
    let old_address = leader.address();
    leader.restart_at_new_port();
    assert_ne!(leader.address(), old_address);

    kafka.add_partitions(&topic, 4);
    assert_eq!(kafka.end_offsets(&topic), [2, 0, 0, 0]);
    let records = kafka.read(&topic);
    let values: Vec<_> = records.iter().map(|record| record.text()).collect();
    assert_eq!(values, ["before", "after"]);
    assert!(kafka.tool("TopicCommand", &["--list"]).contains(&topic));
    kafka.delete_topic(&topic);
}
