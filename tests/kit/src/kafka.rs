//! Apache Kafka, started by `scripts/kafka` and read with librdkafka.
