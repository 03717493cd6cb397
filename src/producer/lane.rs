//! A producer's way to one broker: a connection, and the partitions that wait for it.
//!
//! A broker answers a connection's requests in order, and a request only when all its partitions are
//! replicated. So each broker has two lanes, and partitions whose replicas lag move to the second.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Broker;
use super::link::Link;

/// A broker that owes an answer for this long is taken for stalled.
const STALLED_AFTER: Duration = Duration::from_millis(1500);

/// What a request asked for.
pub enum Errand {
    ProducerId,
    Batches {
        request: u64,
        partitions: Vec<usize>,
    },
}

pub struct Lane {
    pub broker: Broker,
    pub for_laggards: bool,
    pub link: Option<Link<Errand>>,
    pub queue: VecDeque<usize>,
    /// When the first of the queue's batches must leave. The others go with it.
    pub due: Option<Instant>,
    /// Links that failed since one was last ready.
    pub failures: u32,
    pub login_refused: bool,
    pub reconnect_at: Option<Instant>,
}

impl Lane {
    pub fn pair(broker: &Broker) -> [Self; 2] {
        [false, true].map(|for_laggards| Self {
            broker: broker.clone(),
            for_laggards,
            link: None,
            queue: VecDeque::new(),
            due: None,
            failures: 0,
            login_refused: false,
            reconnect_at: None,
        })
    }

    /// How long the broker may wait for replicas, and so hold up the partitions that are healthy.
    pub fn replica_wait(&self) -> Duration {
        Duration::from_millis(if self.for_laggards { 1000 } else { 500 })
    }

    pub fn is_stalled(&self, now: Instant) -> bool {
        let silence = self.link.as_ref().map(|link| link.silence(now));
        self.failures > 0 || silence >= Some(STALLED_AFTER)
    }
}
