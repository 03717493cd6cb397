//! Criterion benchmarks of the hot path's parts.

mod gateway;
mod producer;
mod splitting;

criterion::criterion_main!(splitting::benches, producer::benches, gateway::benches);
