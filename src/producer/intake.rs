//! The hot path: a share's records are encoded straight into their partitions' batches.

use std::time::Instant;

use super::batch::{Batch, Moment, RUN_BYTES, Run};
use super::ledger::Entry;
use super::machine::{Common, Producer};
use super::partition::{Partition, Place};
use super::wire::record::{Fresh, MOST_HEADER_FRAMING, MOST_RECORD_FRAMING};
use super::{Pick, Receipt, Share, no_later};
use crate::outcome::{Cause, Outcome};
use crate::records::{Record, RecordSet};

/// A broker hangs up on a request of over 100 MiB, which would put other batches in doubt.
pub const LARGEST_RECORD: usize = 64 << 20;

const RECORD_COST: usize =
    MOST_RECORD_FRAMING + RUN_BYTES + size_of::<Pick>() + size_of::<Outcome>();
/// Its entry, in a table that may be half empty, and two allocations' own overhead.
const SHARE_COST: usize = 2 * size_of::<Entry>() + 64;

/// The most memory that a producer holds for these records.
pub fn share_cost(set: &RecordSet, picks: &[Pick]) -> usize {
    let cost = |pick: &Pick| {
        let record = &set.records[pick.record as usize];
        match record.header_count as usize {
            0 => record.key.size() + record.value.size(),
            headers => set.payload_size(record) + headers * MOST_HEADER_FRAMING,
        }
    };
    SHARE_COST + picks.len() * RECORD_COST + picks.iter().map(cost).sum::<usize>()
}

/// A share while it is being taken in.
struct Arrival<'a> {
    set: &'a RecordSet,
    key: usize,
    moment: Moment,
}

impl Producer {
    pub fn handle_share(&mut self, share: Share, now: Instant) {
        let Share {
            ticket,
            topic,
            set,
            picks,
            timestamp_ms,
            deadline,
            charge,
        } = share;
        let outcomes = vec![Outcome::NotWritten(Cause::ShuttingDown); picks.len()];
        if self.abandoned || picks.is_empty() {
            let receipt = Receipt {
                ticket,
                picks,
                outcomes,
            };
            return self.common.ledger.receipts.push_back(receipt);
        }
        let budget = self.common.budget.limit();
        let account = charge.account().limit().min(budget);
        let nearly_full = charge.account().room() < account / 4;
        // One more than there are, so that the entry outlives the loop below.
        let unresolved = picks.len() + 1;
        let receipt = Receipt {
            ticket,
            picks: Vec::new(),
            outcomes,
        };
        let entry = Entry {
            receipt,
            unresolved,
            deadline,
            charge,
        };
        let arrival = Arrival {
            set: &set,
            key: self.common.ledger.open.insert(entry),
            moment: Moment {
                instant: now,
                unix_ms: timestamp_ms,
            },
        };
        self.shares_taken += 1;

        let held = match self.topics.get(&topic.name) {
            Some(held) if held.topic.generation >= topic.generation => held,
            _ => {
                self.meet(&topic, now);
                &self.topics[&topic.name]
            }
        };
        let keys = &held.partitions[..held.topic.partitions.len()];
        let maybe_huge = set.body.len() + set.decoded.len() > LARGEST_RECORD;
        let mut first_pick = 0;
        for group in picks.chunk_by(|a, b| a.partition == b.partition && !maybe_huge) {
            let places = first_pick..first_pick + group.len();
            first_pick = places.end;
            let mut refuse = |cause| {
                let ledger = &mut self.common.ledger;
                ledger.resolve(arrival.key, places.clone(), Outcome::NotWritten(cause));
            };
            let Some(&key) = keys.get(group[0].partition as usize) else {
                refuse(Cause::UnknownPartition);
                let refresh = self.refresh.get_or_insert_default();
                refresh.topics.insert(topic.name.clone());
                continue;
            };
            if maybe_huge
                && set.payload_size(&set.records[group[0].record as usize]) > LARGEST_RECORD
            {
                refuse(Cause::TooLarge);
                continue;
            }
            let partition = &mut self.partitions[key];
            // Decided once a share, so that no record passes one that was refused.
            if partition.admission.0 != self.shares_taken {
                let has_room = match partition.stall {
                    Some(_) => partition.bytes < account / 8 && self.stalled_bytes < budget / 4,
                    None => partition.bytes < account / 2 || keys.len() == 1,
                };
                partition.admission = (self.shares_taken, has_room || deadline.is_none());
            }
            if !partition.admission.1 {
                refuse(Cause::Backlog);
                continue;
            }
            let before = partition.bytes;
            let filled = partition.append(&mut self.common, &arrival, group, places.start);
            if partition.stall.is_some() {
                self.stalled_bytes += partition.bytes - before;
            }
            if partition.place == Place::Idle || filled || nearly_full {
                let settings = &self.common.settings;
                let due = partition.schedule(key, &mut self.lanes, settings, nearly_full, now);
                self.wake_at = self.wake_at.into_iter().chain(due).min();
            }
        }

        let entry = &mut self.common.ledger.open[arrival.key];
        entry.receipt.picks = picks;
        entry.unresolved -= 1;
        let nothing = Outcome::NotWritten(Cause::ShuttingDown);
        self.common.ledger.resolve(arrival.key, 0..0, nothing);
        if let Some(deadline) = deadline {
            no_later(&mut self.expire_at, deadline);
            no_later(&mut self.wake_at, deadline);
        }
        self.keep_watch(now);
    }
}

impl Partition {
    /// `true` if that filled a batch.
    #[inline(always)]
    fn append(
        &mut self,
        common: &mut Common,
        arrival: &Arrival,
        mut picks: &[Pick],
        mut first_pick: usize,
    ) -> bool {
        let mut filled = false;
        while !picks.is_empty() {
            let Some(batch) = self.batches.back_mut().filter(|batch| !batch.sealed) else {
                let last = self.batches.back().filter(|_| filled);
                let expected = last.map_or(self.usual_bytes, |full| full.bytes);
                self.batches
                    .push_back(Batch::open(common, expected, arrival.moment));
                continue;
            };
            let (before, mut count) = (batch.bytes, 0);
            loop {
                count += batch.push_small(
                    arrival.set,
                    &picks[count..],
                    arrival.moment.unix_ms,
                    self.limits,
                );
                let Some(pick) = picks.get(count) else { break };
                let record = &arrival.set.records[pick.record as usize];
                let timestamp_ms = match record.timestamp_ms {
                    Record::NOW => arrival.moment.unix_ms,
                    given => given,
                };
                let content = Fresh::new(arrival.set, record);
                if !batch.push(&mut common.pool, content, timestamp_ms, self.limits) {
                    break;
                }
                count += 1;
            }
            if count > 0 {
                let run = Run {
                    share: arrival.key as u32,
                    first_pick: first_pick as u32,
                    count: count as u32,
                    repeated: false,
                    resolved: false,
                };
                let entry = &mut common.ledger.open[arrival.key];
                batch.claim(run, entry.deadline, &mut entry.charge, batch.bytes - before);
                self.bytes += batch.bytes - before;
                (picks, first_pick) = (&picks[count..], first_pick + count);
            }
            batch.sealed |=
                batch.count() >= self.limits.records || batch.bytes >= self.limits.bytes;
            filled |= batch.sealed;
        }
        filled
    }
}
