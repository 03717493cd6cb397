//! Sends records to Kafka through a ringgate gateway.
