//! The reactor's side of a TCP connection.
//!
//! A socket outlives its [`Stream`](super::Stream) until every operation on it has completed, so
//! cancelling, timing out or closing never frees memory that the kernel still uses.

use std::collections::VecDeque;
use std::os::fd::RawFd;
use std::task::Waker;
use std::time::Instant;

use bytes::{Buf, Bytes};
use io_uring::types::Fd;
use io_uring::{cqueue, opcode, squeue};

use super::buffers::{self, BUFFER_SIZE, Buffers, Lease};
use super::reactor::{Operation, Reactor, Unwatched};

/// The kernel takes no more pieces in one message.
const MAX_PIECES: usize = 1024;

/// Fewer bytes are cheaper to copy than to lend.
const WORTH_LENDING: usize = 4096;

/// IORING_RECVSEND_POLL_FIRST: wait for data instead of first trying a read that would fail.
const POLL_FIRST: u16 = 1;

#[derive(Default)]
pub(super) struct Socket {
    pub fd: RawFd,
    /// Unread bytes are `kept` followed by `lease`.
    kept: VecDeque<u8>,
    lease: Option<Lease>,
    pub bytes_received: u64,
    /// Set once nothing more will arrive: zero for an orderly end, or an error number.
    pub input_end: Option<i32>,
    found_empty: bool,
    /// It goes first when receive buffers are short.
    pub is_urgent: bool,
    pub outbox: VecDeque<Bytes>,
    pub unsent_since: Option<Instant>,
    message: Option<Box<Message>>,
    pub output_error: Option<i32>,
    /// The close follows what is being sent.
    pub closing: bool,
    receiving: bool,
    sending: bool,
    pub connecting: bool,
    abandoned: bool,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
}

/// Boxed, so that it stays put while the slab of sockets grows.
struct Message {
    header: libc::msghdr,
    pieces: Vec<libc::iovec>,
}

impl Socket {
    pub fn new(fd: RawFd) -> Self {
        Self {
            fd,
            ..Self::default()
        }
    }

    /// Whether the next bytes are in the kernel already, and no receive is after them.
    pub fn has_waiting(&self) -> bool {
        self.kept.is_empty() && self.lease.is_none() && !self.receiving && !self.found_empty
    }

    fn keep_lease(&mut self, buffers: &mut Buffers) {
        if let Some(lease) = self.lease.take() {
            self.kept.extend(buffers.unread(&lease));
            buffers.give_back(lease);
        }
    }
}

impl Reactor {
    /// Shows `reader` all unread bytes, and drops as many as it says it took.
    pub fn read<T>(&mut self, key: usize, reader: impl FnOnce(&[u8]) -> (usize, T)) -> T {
        let socket = &mut self.sockets[key];
        if socket.kept.is_empty()
            && let Some(mut lease) = socket.lease.take()
        {
            let unread = self.buffers.unread(&lease);
            let (taken, result) = reader(unread);
            if taken < unread.len() {
                lease.start += taken;
                socket.lease = Some(lease);
            } else {
                self.buffers.give_back(lease);
            }
            return result;
        }
        socket.keep_lease(&mut self.buffers);
        let (taken, result) = reader(socket.kept.make_contiguous());
        socket.kept.drain(..taken);
        if socket.kept.is_empty() {
            socket.kept = VecDeque::new();
        }
        result
    }

    /// All unread bytes without a copy, if they fill much of one buffer and are `most` at most.
    pub fn lend(&mut self, key: usize, most: usize) -> Option<Bytes> {
        let socket = &mut self.sockets[key];
        let fits =
            |lease: &mut Lease| (WORTH_LENDING..=most).contains(&self.buffers.unread(lease).len());
        let lease = socket
            .lease
            .take_if(|lease| socket.kept.is_empty() && fits(lease))?;
        self.buffers
            .lend(lease)
            .map_err(|lease| socket.lease = Some(lease))
            .ok()
    }

    /// Buffers are few, so bytes that a task left unread move to its socket's own memory.
    pub fn reclaim_buffers(&mut self) {
        self.buffers.collect_dropped();
        for key in self.borrowers.drain(..) {
            if let Some(socket) = self.sockets.get_mut(key) {
                socket.keep_lease(&mut self.buffers);
            }
        }
    }

    /// Lets as many of the sockets that found no buffer try again as are sure to find one. If all
    /// tried at every turn, a crowd's cost would grow with its square.
    pub fn feed_starved(&mut self) {
        for _ in 0..buffers::ALWAYS_FREE {
            let Some(key) = self.starved.pop_front() else {
                return;
            };
            self.sockets[key].receiving = false;
            if self.sockets[key].abandoned {
                self.close_if_abandoned(key);
            } else {
                self.receive(key);
            }
        }
    }

    pub fn receive(&mut self, key: usize) {
        let socket = &mut self.sockets[key];
        if std::mem::replace(&mut socket.receiving, true) {
            return;
        }
        let entry = opcode::Recv::new(Fd(socket.fd), std::ptr::null_mut(), BUFFER_SIZE as u32)
            .buf_group(buffers::GROUP)
            .ioprio(if socket.found_empty { POLL_FIRST } else { 0 })
            .build()
            .flags(squeue::Flags::BUFFER_SELECT);
        // SAFETY: the kernel picks one of the registered buffers, which are never freed.
        unsafe { self.ring.push(entry.user_data(Operation::Receive.tag(key))) };
    }

    pub fn received(&mut self, key: usize, completion: &cqueue::Entry) {
        let socket = &mut self.sockets[key];
        let result = completion.result();
        socket.receiving = false;
        socket.found_empty = result > 0 && !cqueue::sock_nonempty(completion.flags());
        if let Some(id) = cqueue::buffer_select(completion.flags()) {
            socket.keep_lease(&mut self.buffers);
            // SAFETY: this completion reports that buffer and that many bytes.
            socket.lease = Some(unsafe { Buffers::lease(id, result.max(0) as usize) });
            self.borrowers.push(key);
        }
        match -result {
            ..0 => socket.bytes_received += result as u64,
            libc::ENOBUFS if !socket.abandoned => {
                socket.receiving = true;
                return match socket.is_urgent {
                    true => self.starved.push_front(key),
                    false => self.starved.push_back(key),
                };
            }
            libc::EINTR | libc::EAGAIN if !socket.abandoned => return self.receive(key),
            end => socket.input_end = Some(end),
        }
        if let Some(reader) = socket.reader.take() {
            reader.wake();
        }
        self.close_if_abandoned(key);
    }

    /// Sends what is in the outbox, unless a send is under way; that one then goes on to the rest.
    pub fn send(&mut self, key: usize) {
        let socket = &mut self.sockets[key];
        if socket.sending || socket.outbox.is_empty() {
            return;
        }
        socket.sending = true;
        let entry = if socket.outbox.len() == 1 {
            let only = &socket.outbox[0];
            let length = only.len().min(i32::MAX as usize) as u32;
            opcode::Send::new(Fd(socket.fd), only.as_ptr(), length)
                .flags(libc::MSG_NOSIGNAL | if socket.closing { libc::MSG_MORE } else { 0 })
                .build()
        } else {
            let message = socket.message.get_or_insert_with(|| {
                Box::new(Message {
                    // SAFETY: null pointers and zero lengths make a valid, empty header.
                    header: unsafe { std::mem::zeroed() },
                    pieces: Vec::new(),
                })
            });
            let pieces = socket.outbox.iter().take(MAX_PIECES);
            message.pieces.clear();
            message.pieces.extend(pieces.map(|piece| libc::iovec {
                iov_base: piece.as_ptr().cast_mut().cast(),
                iov_len: piece.len(),
            }));
            message.header.msg_iov = message.pieces.as_mut_ptr();
            message.header.msg_iovlen = message.pieces.len() as _;
            opcode::SendMsg::new(Fd(socket.fd), &message.header)
                .flags(libc::MSG_NOSIGNAL as u32)
                .build()
        };
        // SAFETY: while `sending` is set, the socket stays in the slab, nothing leaves its outbox
        // and its message is not touched. The bytes and the message are on the heap and never move.
        unsafe { self.ring.push(entry.user_data(Operation::Send.tag(key))) };
    }

    pub fn sent(&mut self, key: usize, result: i32) {
        let socket = &mut self.sockets[key];
        socket.sending = false;
        if result < 0 && !matches!(-result, libc::EINTR | libc::EAGAIN) {
            socket.output_error = Some(-result);
            socket.outbox.clear();
        }
        let mut done = result.max(0) as usize;
        while let Some(front) = socket.outbox.front_mut() {
            if done < front.len() {
                front.advance(done);
                break;
            }
            done -= front.len();
            socket.outbox.pop_front();
        }
        if socket.abandoned {
            self.close_if_abandoned(key);
        } else if !socket.outbox.is_empty() {
            self.send(key);
        } else if let Some(writer) = socket.writer.take() {
            writer.wake();
        }
    }

    pub fn await_connection(&mut self, key: usize) {
        let socket = &mut self.sockets[key];
        socket.connecting = true;
        let entry = opcode::PollAdd::new(Fd(socket.fd), libc::POLLOUT as u32).build();
        // SAFETY: a poll points to no memory.
        unsafe { self.ring.push(entry.user_data(Operation::Connect.tag(key))) };
    }

    pub fn connected(&mut self, key: usize) {
        let socket = &mut self.sockets[key];
        socket.connecting = false;
        if let Some(writer) = socket.writer.take() {
            writer.wake();
        }
        self.close_if_abandoned(key);
    }

    /// Cancels what is under way; the last completion closes the socket.
    pub fn abandon(&mut self, key: usize) {
        let socket = &mut self.sockets[key];
        socket.abandoned = true;
        for (under_way, operation) in [
            (socket.receiving, Operation::Receive),
            (socket.sending, Operation::Send),
            (socket.connecting, Operation::Connect),
        ] {
            if under_way {
                self.ring
                    .push_unwatched(Unwatched::Cancel(operation.tag(key)));
            }
        }
        self.close_if_abandoned(key);
    }

    fn close_if_abandoned(&mut self, key: usize) {
        let socket = &self.sockets[key];
        if socket.abandoned && !(socket.receiving || socket.sending || socket.connecting) {
            let socket = self.sockets.remove(key);
            if let Some(lease) = socket.lease {
                self.buffers.give_back(lease);
            }
            self.ring.push_unwatched(Unwatched::Close(socket.fd));
        }
    }
}
