//! Produce, versions 3 to 8.

use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};

use super::{Malformed, Reader, put_null_string, put_string};

const ALL_IN_SYNC_REPLICAS: i16 = -1;
/// Copying a block this small costs less than another entry in a vectored write.
const COPIED_BYTES: usize = 1024;

/// A request's body: its framing, interleaved with the batches' own blocks.
pub struct Request {
    framing: BytesMut,
    chunks: Vec<Bytes>,
}

impl Request {
    pub fn new(replica_wait: Duration, topics: usize, batches: usize) -> Self {
        let mut framing = BytesMut::with_capacity(512 + batches * 128);
        put_null_string(&mut framing); // transactional id
        framing.put_i16(ALL_IN_SYNC_REPLICAS);
        framing.put_i32(replica_wait.as_millis() as i32);
        framing.put_i32(topics as i32);
        let chunks = Vec::with_capacity(2 + batches * 2);
        Self { framing, chunks }
    }

    pub fn topic(&mut self, name: &str, batches: usize) {
        put_string(&mut self.framing, name);
        self.framing.put_i32(batches as i32);
    }

    pub fn batch(&mut self, partition: i32, header: &[u8], records: &[Bytes]) {
        let size = header.len() + records.iter().map(Bytes::len).sum::<usize>();
        self.framing.put_i32(partition);
        self.framing.put_i32(size as i32);
        self.framing.put_slice(header);
        for block in records {
            if block.len() <= COPIED_BYTES {
                self.framing.put_slice(block);
            } else {
                self.cut();
                self.chunks.push(block.clone());
            }
        }
    }

    pub fn finish(mut self) -> Vec<Bytes> {
        self.cut();
        self.chunks
    }

    fn cut(&mut self) {
        if !self.framing.is_empty() {
            self.chunks.push(self.framing.split().freeze());
        }
    }
}

pub struct Reply<'a> {
    pub topics: Vec<(&'a str, Vec<BatchReply<'a>>)>,
    pub throttle_ms: i32,
}

pub struct BatchReply<'a> {
    pub partition: i32,
    pub error: i16,
    pub base_offset: i64,
    /// The records that made the broker refuse the batch, by their place in it.
    pub culprits: Vec<i32>,
    pub message: Option<&'a str>,
}

impl<'a> Reply<'a> {
    pub fn read(body: &'a [u8], version: i16) -> Result<Self, Malformed> {
        let mut body = Reader(body);
        Ok(Self {
            topics: body
                .list(|topic| Ok((topic.string()?, topic.list(|entry| batch(entry, version))?)))?,
            throttle_ms: body.i32()?,
        })
    }
}

fn batch<'a>(entry: &mut Reader<'a>, version: i16) -> Result<BatchReply<'a>, Malformed> {
    let mut reply = BatchReply {
        partition: entry.i32()?,
        error: entry.i16()?,
        base_offset: entry.i64()?,
        culprits: Vec::new(),
        message: None,
    };
    entry.i64()?; // append time
    if version >= 5 {
        entry.i64()?; // log start offset
    }
    if version >= 8 {
        reply.culprits = entry.list(|culprit| {
            let place = culprit.i32()?;
            culprit.nullable_string().map(|_| place)
        })?;
        reply.culprits.sort_unstable();
        reply.message = entry.nullable_string()?;
    }
    Ok(reply)
}
