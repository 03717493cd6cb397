//! The agent, with real gateways, balancers, etcd and Kafka.

mod balancer;
mod costs;
mod etcd;
mod hosts;
mod leaving;
mod load;
mod ramp;
mod rig;
mod seeing;
mod troubles;
