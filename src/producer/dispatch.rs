//! Puts batches into requests, and replies back into partitions.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::batch::Doubt;
use super::identity::Identity;
use super::lane::{Errand, Lane};
use super::link::{Fault, Link, Reply};
use super::machine::Producer;
use super::partition::{Partition, Place};
use super::verdict::Verdict;
use super::wire::{Api, produce};
use super::{Settings, is_due, no_later};

/// A broker works on one request of a connection at a time; a second hides the network's delay.
const MOST_IN_FLIGHT: usize = 2;
/// A request takes no further batch once it holds this much.
const FULL_REQUEST: usize = 4 << 20;
/// A refused batch is not tried again this close to its deadline: time running out in mid-flight
/// would turn a plain "not written" into "unknown".
const LAST_CHANCE: Duration = Duration::from_millis(250);
/// Before a broker (10 minutes) or a load balancer (often 4) would close it under a request.
const IDLE_LINK: Duration = Duration::from_secs(200);

impl Partition {
    /// Joins its lane's queue if it has something to send. Returns when that lane needs attention.
    pub(super) fn schedule(
        &mut self,
        key: usize,
        lanes: &mut [Lane],
        settings: &Settings,
        hurry: bool,
        now: Instant,
    ) -> Option<Instant> {
        let head = self.batches.front()?;
        if !matches!(self.place, Place::Idle | Place::Queued) {
            return None;
        }
        let Some(leader_lane) = self.leader_lane else {
            self.place = Place::Resting { until: now };
            return None;
        };
        // A batch that cannot be repeated must be given longer, where that delays nobody.
        self.lagging |= self.place == Place::Idle && head.age().is_forgettable(settings, now);
        let lane = &mut lanes[leader_lane + usize::from(self.lagging)];
        if self.place == Place::Idle {
            self.place = Place::Queued;
            lane.queue.push_back(key);
        }
        let at_once = hurry || head.sealed;
        let due = if at_once {
            now
        } else {
            head.opened.instant + settings.linger
        };
        no_later(&mut lane.due, due);
        Some(if lane.link.is_some() { due } else { now })
    }
}

impl Producer {
    /// Does what a lane can do now, and returns when it should be driven again.
    pub(super) fn drive(&mut self, at: usize, now: Instant) -> Option<Instant> {
        let lane = &mut self.lanes[at];
        if let Some(link) = &mut lane.link
            && let Err(fault) = link.run_timers(&mut self.network, now)
        {
            self.fail_lane(at, &fault, now);
        }
        let search = &mut self.id_search;
        let wants_id =
            self.common.identity.first().is_none() && !search.asking && search.retry_at.is_none();
        let asked_for_id = wants_id && at == search.broker % (self.lanes.len() / 2) * 2;
        let lane = &mut self.lanes[at];
        let Some(link) = &mut lane.link else {
            // Reconnecting is how we learn that a failed broker is back.
            let probing = lane.failures > 0 && !lane.for_laggards;
            lane.reconnect_at.take_if(|at| *at <= now);
            if lane.reconnect_at.is_some() || !(asked_for_id || probing || !lane.queue.is_empty()) {
                return lane.reconnect_at;
            }
            let address = (&*lane.broker.host, lane.broker.port);
            let patience = self.common.settings.patience();
            let link = Link::open(&mut self.network, address, Api::Produce, patience, now);
            return lane.link.insert(link).timeout();
        };
        if wants_id && !lane.for_laggards && link.can_send(1, now) {
            let body = vec![Identity::request()];
            link.send(
                &mut self.network,
                Api::InitProducerId,
                body,
                Errand::ProducerId,
                now,
            );
            search.asking = true;
        }
        loop {
            let lane = &mut self.lanes[at];
            let link = lane.link.as_ref()?;
            if !link.can_send(MOST_IN_FLIGHT, now) {
                return link.timeout();
            }
            let Some(due) = lane.due else {
                let close_at = link.idle_since().map(|since| since + IDLE_LINK);
                if is_due(close_at, now) {
                    lane.link.take()?.close(&mut self.network);
                    return None;
                }
                return link.timeout().into_iter().chain(close_at).min();
            };
            if due > now && !self.common.settings.linger.is_zero() {
                return link.timeout().into_iter().chain([due]).min();
            }
            self.send_batches(at, now);
        }
    }

    fn send_batches(&mut self, at: usize, now: Instant) {
        let lane = &mut self.lanes[at];
        self.requests_made += 1;
        let (mut chosen, mut bytes) = (Vec::with_capacity(lane.queue.len()), 0);
        let mut replica_wait = lane.replica_wait();
        while bytes < FULL_REQUEST
            && let Some(key) = lane.queue.pop_front()
        {
            let partition = &mut self.partitions[key];
            if let Some(batch) = partition.prepare(&mut self.common, now) {
                bytes += batch.bytes;
                if lane.for_laggards && batch.age().is_forgettable(&self.common.settings, now) {
                    replica_wait = self.common.settings.patience() * 3 / 4;
                }
                partition.place = Place::InFlight(self.requests_made);
                chosen.push(key);
            } else if partition.batches.is_empty() {
                partition.place = Place::Idle;
            } else {
                partition.place = Place::Resting { until: now };
                self.stirred = true;
            }
        }
        if lane.queue.is_empty() {
            lane.due = None;
        }
        if chosen.is_empty() {
            return;
        }

        let topic_of = |key: &usize| &self.partitions[*key].topic;
        let same_topic = |a: &usize, b: &usize| topic_of(a) == topic_of(b);
        if !chosen.is_sorted_by(same_topic) {
            chosen.sort_by_key(topic_of);
        }
        let groups: Vec<&[usize]> = chosen.chunk_by(same_topic).collect();
        let mut request = produce::Request::new(replica_wait, groups.len(), chosen.len());
        let mut sizes = Vec::with_capacity(chosen.len());
        for group in groups {
            request.topic(&self.partitions[group[0]].topic, group.len());
            for &key in group {
                let partition = &mut self.partitions[key];
                sizes.push(partition.batches[0].write(&mut request, partition.index) as u64);
            }
        }
        let stats = &self.common.stats;
        stats.produce_requests.fetch_add(1, Relaxed);
        stats.batches.fetch_add(sizes.len() as u64, Relaxed);
        stats.batch_bytes.record(sizes);
        if let Some(link) = &mut lane.link {
            let errand = Errand::Batches {
                request: self.requests_made,
                partitions: chosen,
            };
            link.send(
                &mut self.network,
                Api::Produce,
                request.finish(),
                errand,
                now,
            );
        }
    }

    pub(super) fn receive(
        &mut self,
        at: usize,
        mut bytes: &[u8],
        now: Instant,
    ) -> Result<(), Fault> {
        while let Some(link) = &mut self.lanes[at].link {
            link.receive(std::mem::take(&mut bytes));
            let reply = link.next_reply(&mut self.network, now)?;
            let version = link.version();
            if link.is_ready() {
                (self.lanes[at].failures, self.lanes[at].login_refused) = (0, false);
            }
            let Some(Reply { tag, body, sent }) = reply else {
                break;
            };
            let read = match tag {
                Errand::ProducerId => self.read_id(&body, now),
                Errand::Batches { request, .. } => {
                    let micros = (now - sent).as_micros() as u64;
                    self.common.stats.latency_micros.record([micros]);
                    self.read_verdicts(at, request, &body, version, now)
                }
            };
            self.write_off(tag, now);
            read?;
        }
        Ok(())
    }

    fn read_id(&mut self, body: &[u8], now: Instant) -> Result<(), Fault> {
        match self.common.identity.read(body)? {
            0 if self.common.identity.first().is_some() => {
                let search = &mut self.id_search;
                (search.asking, search.failures, search.ever_found) = (false, 0, true);
                self.regroup(now);
            }
            // CLUSTER_AUTHORIZATION_FAILED
            31 => tracing::warn!(
                "Kafka's ACLs deny a producer id; allow this user to write some topic"
            ),
            error => tracing::debug!(error, "no producer id yet"),
        }
        Ok(())
    }

    fn read_verdicts(
        &mut self,
        at: usize,
        request: u64,
        body: &[u8],
        version: i16,
        now: Instant,
    ) -> Result<(), Fault> {
        let reply = produce::Reply::read(body, version)?;
        // Before version 6 a broker has already waited when it replies.
        if let Some(link) = self.lanes[at].link.as_mut().filter(|_| version >= 6) {
            link.throttle(&self.network, reply.throttle_ms, now);
        }
        for (topic, batches) in reply.topics {
            let held = self.topics.get(topic).ok_or(Fault::Malformed)?;
            let keys = batches
                .iter()
                .map(|batch| held.partitions.get(batch.partition as usize).copied());
            let keys: Vec<usize> = keys.collect::<Option<_>>().ok_or(Fault::Malformed)?;
            for (key, batch) in keys.into_iter().zip(batches) {
                if self.partitions[key].place != Place::InFlight(request) {
                    return Err(Fault::Malformed);
                }
                let produce::BatchReply {
                    partition,
                    error,
                    message: detail,
                    ..
                } = batch;
                let verdict = Verdict::of(error, batch.base_offset);
                match verdict {
                    Verdict::Stored { .. } => {}
                    Verdict::Retry { .. } | Verdict::Lagging => {
                        tracing::info!(topic, partition, error, detail, "retrying a batch");
                    }
                    Verdict::OutOfStep => tracing::warn!(
                        topic,
                        partition,
                        error,
                        detail,
                        "the broker lost track of the producer: the topic is new, or its log was cut"
                    ),
                    Verdict::BadRecords(cause) | Verdict::Refused(cause) => {
                        tracing::warn!(
                            topic,
                            partition,
                            error,
                            detail,
                            ?cause,
                            "Kafka refused a batch"
                        );
                    }
                }
                self.conclude(key, verdict, &batch.culprits, now);
            }
        }
        Ok(())
    }

    fn conclude(&mut self, key: usize, verdict: Verdict, culprits: &[i32], now: Instant) {
        let partition = &mut self.partitions[key];
        if partition.judge(&mut self.common, verdict, culprits, now) {
            let attempts = partition.batches.front().map_or(0, |head| head.attempts);
            // The broker has already made a laggard wait.
            let failures = if verdict == Verdict::Lagging {
                0
            } else {
                attempts
            };
            let retry_at = now + self.network.backoff(failures);
            let head = partition
                .batches
                .front()
                .filter(|head| head.doubt == Doubt::None);
            let deadline = head.and_then(|head| head.deadline);
            let too_close = deadline.filter(|at| (retry_at..retry_at + LAST_CHANCE).contains(at));
            partition.place = Place::Resting {
                until: too_close.unwrap_or(retry_at),
            };
            partition.set_stalled(true);
            if attempts <= 1 {
                let refresh = self.refresh.get_or_insert_default();
                refresh.topics.insert(partition.topic.clone());
            }
            self.keep_watch(now);
        } else {
            partition.schedule(key, &mut self.lanes, &self.common.settings, false, now);
        }
    }

    /// Whatever of an errand has no answer by now will get none.
    pub(super) fn write_off(&mut self, errand: Errand, now: Instant) {
        match errand {
            Errand::ProducerId if self.id_search.asking => {
                let search = &mut self.id_search;
                (search.asking, search.failures) = (false, search.failures.saturating_add(1));
                search.broker += 1;
                search.retry_at = Some(now + self.network.backoff(search.failures));
            }
            Errand::ProducerId => {}
            Errand::Batches {
                request,
                partitions,
            } => {
                for key in partitions {
                    if self.partitions[key].place == Place::InFlight(request) {
                        self.conclude(key, Verdict::unanswered(), &[], now);
                    }
                }
            }
        }
    }

    pub(super) fn fail_lane(&mut self, at: usize, fault: &Fault, now: Instant) {
        if at == self.id_search.broker % (self.lanes.len() / 2) * 2 {
            self.id_search.broker += 1;
        }
        let lane = &mut self.lanes[at];
        lane.failures = lane.failures.saturating_add(1);
        lane.login_refused = matches!(fault, Fault::Login(_));
        lane.reconnect_at = Some(now + self.network.backoff(lane.failures));
        self.common.stats.connection_failures.fetch_add(1, Relaxed);
        if lane.failures.is_power_of_two() {
            let (broker, host, port) = (lane.broker.id, &lane.broker.host, lane.broker.port);
            tracing::warn!(
                broker,
                ?host,
                port,
                failures = lane.failures,
                "no connection: {fault}"
            );
        }
        let link = lane.link.take();
        for errand in link
            .map(|link| link.close(&mut self.network))
            .unwrap_or_default()
        {
            self.write_off(errand, now);
        }
        self.stirred = true;
        self.keep_watch(now);
    }
}
