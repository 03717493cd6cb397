//! Accepts connections with one multishot operation.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::task::{Context, Poll, Waker};

use io_uring::types::Fd;
use io_uring::{cqueue, opcode};

use super::Stream;
use super::reactor::{Operation, Unwatched, with};

/// End one with [`Listener::stop`]: the kernel goes on accepting for one that is merely dropped.
pub struct Listener {
    socket: TcpListener,
    key: usize,
}

#[derive(Default)]
pub(super) struct Accepting {
    ready: VecDeque<io::Result<OwnedFd>>,
    under_way: bool,
    task: Option<Waker>,
}

impl Accepting {
    pub fn accepted(&mut self, completion: &cqueue::Entry) {
        self.under_way = cqueue::more(completion.flags());
        self.ready.push_back(match completion.result() {
            // SAFETY: the kernel opened this descriptor for us, and reports it once.
            fd @ 0.. => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
            error => Err(io::Error::from_raw_os_error(-error)),
        });
        if let Some(task) = self.task.take() {
            task.wake();
        }
    }
}

impl Listener {
    /// `socket` must be non-blocking.
    pub fn new(socket: TcpListener) -> Self {
        let key = with(|reactor| reactor.listeners.insert(Accepting::default()));
        Self { socket, key }
    }

    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<Stream>> {
        let accepted = with(|reactor| {
            let state = &mut reactor.listeners[self.key];
            if let Some(accepted) = state.ready.pop_front() {
                return Poll::Ready(accepted);
            }
            state.task = Some(cx.waker().clone());
            if !std::mem::replace(&mut state.under_way, true) {
                let entry = opcode::AcceptMulti::new(Fd(self.socket.as_raw_fd()))
                    .flags(libc::SOCK_CLOEXEC)
                    .build();
                // SAFETY: an accept without an address points to no memory.
                unsafe {
                    reactor
                        .ring
                        .push(entry.user_data(Operation::Accept.tag(self.key)))
                };
            }
            Poll::Pending
        });
        accepted.map_ok(Stream::adopt)
    }

    /// Stops accepting, and gives the connections that were accepted but not yet handed out. With
    /// `empty_queue` it adds those that wait in the kernel, which closing the socket would reset.
    pub async fn stop(self, empty_queue: bool) -> Vec<Stream> {
        let cancel = Unwatched::Cancel(Operation::Accept.tag(self.key));
        with(|reactor| reactor.ring.push_unwatched(cancel));
        let accepted = poll_fn(|cx| {
            with(|reactor| {
                let state = &mut reactor.listeners[self.key];
                if state.under_way {
                    state.task = Some(cx.waker().clone());
                    return Poll::Pending;
                }
                Poll::Ready(reactor.listeners.remove(self.key).ready)
            })
        })
        .await;
        let queued = self
            .socket
            .incoming()
            .take(if empty_queue { usize::MAX } else { 0 });
        let queued = queued.map_while(Result::ok).map(OwnedFd::from);
        accepted
            .into_iter()
            .flatten()
            .chain(queued)
            .map(Stream::adopt)
            .collect()
    }
}
