//! Wakes an executor from another thread, with a system call only if it sleeps.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

#[repr(align(128))]
pub struct Doorbell {
    event: File,
    rung: AtomicBool,
    asleep: AtomicBool,
}

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointers.
        let fd = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            // SAFETY: the descriptor was just opened, and nothing else owns it.
            event: unsafe { File::from_raw_fd(fd) },
            rung: AtomicBool::new(false),
            asleep: AtomicBool::new(false),
        })
    }

    pub fn ring(&self) {
        if !self.rung.swap(true, SeqCst) && self.asleep.load(SeqCst) {
            // Fails only when the counter is full, and then the executor is woken anyway.
            let _ = (&self.event).write(&1u64.to_ne_bytes());
        }
    }

    /// Each side writes its own flag before it reads the other's, so one of them sees both.
    pub(super) fn may_sleep(&self) -> bool {
        self.asleep.store(true, SeqCst);
        !self.rung.load(SeqCst)
    }

    /// Whether the bell was rung since the last call.
    pub(super) fn answer(&self) -> bool {
        self.asleep.store(false, SeqCst);
        self.rung.load(SeqCst) && self.rung.swap(false, SeqCst)
    }

    pub(super) fn fd(&self) -> RawFd {
        self.event.as_raw_fd()
    }
}
