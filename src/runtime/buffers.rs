//! Receive buffers that the kernel picks from when data arrives, so a waiting socket holds none.
//!
//! The memory is never freed: the kernel may write to it for as long as the ring exists.

use std::io;

use bytes::Bytes;
use crossbeam_queue::ArrayQueue;
use io_uring::IoUring;
use io_uring::types::BufRingEntry;

pub const GROUP: u16 = 0;
pub const BUFFER_SIZE: usize = 32 * 1024;
const COUNT: u16 = 128;

/// Half the buffers may be away as `Bytes`; the rest keep sockets receiving whatever those do.
const MOST_LENT: u32 = COUNT as u32 / 2;
pub const ALWAYS_FREE: u32 = COUNT as u32 - MOST_LENT;

pub struct Buffers {
    lent: u32,
    /// The ids of lent buffers that have been dropped, on any thread.
    dropped: &'static ArrayQueue<u16>,
    entries: *mut BufRingEntry,
    memory: *mut u8,
    tail: u16,
}

/// A buffer that the kernel filled and will not touch until it is given back.
pub struct Lease {
    id: u16,
    pub start: usize,
    end: usize,
}

struct Loan {
    /// Raw, since the kernel may write here again as soon as `drop` has pushed the id.
    bytes: *const [u8],
    id: u16,
    dropped: &'static ArrayQueue<u16>,
}

// SAFETY: a loan only reads its bytes, which nothing writes while it lives.
unsafe impl Send for Loan {}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the memory is never freed, and the kernel is not offered it while the loan lives.
        unsafe { &*self.bytes }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // The queue has a place for every buffer.
        let _ = self.dropped.push(self.id);
    }
}

impl Buffers {
    pub fn register(ring: &IoUring) -> io::Result<Self> {
        let mut buffers = Self {
            lent: 0,
            dropped: Box::leak(Box::new(ArrayQueue::new(COUNT.into()))),
            entries: pages(COUNT as usize * size_of::<BufRingEntry>())?.cast(),
            memory: pages(COUNT as usize * BUFFER_SIZE)?,
            tail: 0,
        };
        let submitter = ring.submitter();
        // SAFETY: `entries` is page-aligned, holds COUNT zeroed entries and is never freed.
        unsafe { submitter.register_buf_ring_with_flags(buffers.entries as u64, COUNT, GROUP, 0) }?;
        (0..COUNT).for_each(|id| buffers.offer(id));
        Ok(buffers)
    }

    /// # Safety
    /// A completion must have just reported `filled` bytes in buffer `id`.
    pub unsafe fn lease(id: u16, filled: usize) -> Lease {
        Lease {
            id,
            start: 0,
            end: filled,
        }
    }

    pub fn unread(&self, lease: &Lease) -> &[u8] {
        // SAFETY: a lease names one of our buffers, which the kernel filled up to `end` and leaves
        // alone until `give_back`, which consumes the lease and needs `self` mutably.
        let filled = unsafe { std::slice::from_raw_parts(self.address(lease.id), lease.end) };
        &filled[lease.start..]
    }

    pub fn give_back(&mut self, lease: Lease) {
        self.offer(lease.id);
    }

    /// The lease's unread bytes without a copy, unless too many buffers are away already.
    pub fn lend(&mut self, lease: Lease) -> Result<Bytes, Lease> {
        self.collect_dropped();
        if self.lent == MOST_LENT {
            return Err(lease);
        }
        self.lent += 1;
        let bytes = std::ptr::from_ref(self.unread(&lease));
        Ok(Bytes::from_owner(Loan {
            bytes,
            id: lease.id,
            dropped: self.dropped,
        }))
    }

    pub fn collect_dropped(&mut self) {
        while self.lent > 0
            && let Some(id) = self.dropped.pop()
        {
            self.lent -= 1;
            self.offer(id);
        }
    }

    fn address(&self, id: u16) -> *mut u8 {
        self.memory.wrapping_add(id as usize * BUFFER_SIZE)
    }

    fn offer(&mut self, id: u16) {
        // SAFETY: the index is within the ring, and the kernel has consumed that entry, since
        // there are only COUNT buffers and this one is not on the ring.
        let entry = unsafe { &mut *self.entries.add((self.tail % COUNT) as usize) };
        entry.set_addr(self.address(id) as u64);
        entry.set_len(BUFFER_SIZE as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `entries` is the base of the registered ring.
        unsafe { BufRingEntry::publish_tail(self.entries, self.tail) };
    }
}

/// Zeroed pages that take no memory until they are used.
fn pages(size: usize) -> io::Result<*mut u8> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new anonymous mapping overlaps nothing.
    match unsafe { libc::mmap(std::ptr::null_mut(), size, access, kind, -1, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        memory => Ok(memory.cast()),
    }
}
