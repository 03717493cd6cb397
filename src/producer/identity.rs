//! The producer id, its epochs, and sequence numbers.
//!
//! A broker takes a batch with a stamp that it has seen for a repeat, whatever it holds. So no stamp
//! may be used twice in a partition: numbering starts only in an epoch that is new to it. The one
//! exception is in [`suspicion`](super::suspicion).

use std::collections::VecDeque;

use bytes::{BufMut, Bytes, BytesMut};

use super::planted::Bug;
use super::wire::{Malformed, Reader, put_null_string};

const REMEMBERED_IDS: usize = 1024;

/// How a batch is numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub id: i64,
    pub epoch: i16,
    pub sequence: i32,
}

impl Stamp {
    /// The stamp that follows a batch of `count` records. Sequences wrap to zero.
    pub fn after(self, count: u32) -> Self {
        let sequence = self.sequence.wrapping_add(count as i32) & i32::MAX;
        Self { sequence, ..self }
    }
}

#[derive(Default)]
pub struct Identity {
    /// Where a partition starts. `None` until Kafka has given an id.
    first: Option<Stamp>,
    /// The latest ids. A cluster that replaces another gives them out again, and may already hold
    /// batches that we numbered with them before we knew.
    given: VecDeque<i64>,
}

impl Identity {
    pub fn request() -> Bytes {
        let mut body = BytesMut::new();
        put_null_string(&mut body); // transactional id
        body.put_i32(i32::MAX); // transaction timeout
        body.freeze()
    }

    /// Takes the id from a reply, unless we have had it before. Returns the reply's error code.
    pub fn read(&mut self, body: &[u8]) -> Result<i16, Malformed> {
        let mut reply = Reader(body);
        let (_throttle, error) = (reply.i32()?, reply.i16()?);
        match (error, reply.i64()?, reply.i16()?) {
            (0, id, _) if self.given.contains(&id) && !Bug::ReuseId.is_planted() => {}
            (0, id @ 0.., epoch @ 0..) => {
                self.given.truncate(REMEMBERED_IDS - 1);
                self.given.push_front(id);
                self.first = Some(Stamp {
                    id,
                    epoch,
                    sequence: 0,
                })
            }
            (0, ..) => return Err(Malformed),
            _ => {}
        }
        Ok(error)
    }

    pub fn first(&self) -> Option<Stamp> {
        self.first
    }

    /// Makes sure that no partition starts in the epoch of `used` again.
    pub fn retire_epoch(&mut self, used: Stamp) {
        if let Some(first) = self.first
            && (first.id, first.epoch) == (used.id, used.epoch)
        {
            let epoch = first.epoch.checked_add(1).filter(|next| *next < i16::MAX);
            self.first = epoch.map(|epoch| Stamp { epoch, ..first });
        }
    }

    pub fn retire_id(&mut self, used: Stamp) {
        self.first.take_if(|first| first.id == used.id);
    }

    pub fn leave_cluster(&mut self) {
        self.first = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequences_wrap_to_zero_and_the_last_epoch_calls_for_a_new_id() {
        let stamp = Stamp {
            id: 7,
            epoch: i16::MAX - 2,
            sequence: i32::MAX - 1,
        };
        assert_eq!(stamp.after(5).sequence, 3);
        let mut identity = Identity {
            first: Some(stamp),
            ..Default::default()
        };
        identity.retire_epoch(stamp);
        identity.retire_epoch(stamp);
        let last = identity.first().unwrap();
        assert_eq!(last.epoch, i16::MAX - 1);
        identity.retire_epoch(last);
        assert_eq!(identity.first(), None);
    }
}
