//! A glommio executor on a pinned thread.
//!
//! glommio schedules the tasks but never parks: a driver task sleeps in the reactor's ring once
//! nothing else can run, so submitting, sleeping and reaping are one system call.

use std::cell::Cell;
use std::future::poll_fn;
use std::os::unix::thread::JoinHandleExt;
use std::pin::Pin;
use std::sync::mpsc;
use std::task::{Context, Poll};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use core_affinity::CoreId;
use glommio::{LocalExecutorBuilder, Placement};

use super::{Doorbell, host, reactor};

/// Tasks that keep waking each other still let the sockets have a turn this often.
const ROUNDS_PER_TURN: usize = 16;

thread_local! {
    static TASK_RAN: Cell<bool> = const { Cell::new(false) };
}

pub struct Executor(JoinHandle<()>);

impl Executor {
    /// The CPU time that the thread has used, in the kernel too.
    pub fn busy(&self) -> Duration {
        let mut clock = 0;
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: the handle keeps the thread's id valid, and both pointers are to live locals.
        unsafe {
            if libc::pthread_getcpuclockid(self.0.as_pthread_t(), &mut clock) == 0 {
                libc::clock_gettime(clock, &mut time);
            }
        }
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }
}

/// Starts an executor on `cpu`, where `setup` spawns the first tasks. It runs until the process
/// ends. When busy, it lets events gather for up to `gather` before it wakes.
pub fn start(
    cpu: usize,
    doorbell: &'static Doorbell,
    gather: Duration,
    setup: impl FnOnce() + Send + 'static,
) -> anyhow::Result<Executor> {
    let (report, started) = mpsc::channel();
    let run = move || {
        let built = build(cpu, doorbell, gather);
        let Ok(executor) = built else {
            return drop(report.send(built.map(drop)));
        };
        let _ = report.send(Ok(()));
        executor.run(async {
            setup();
            drive().await
        })
    };
    let thread = thread::Builder::new()
        .name(format!("core-{cpu}"))
        .spawn(run);
    let thread = thread.context("cannot start an executor thread")?;
    started
        .recv()
        .context("an executor died while starting")??;
    Ok(Executor(thread))
}

fn build(
    cpu: usize,
    doorbell: &'static Doorbell,
    gather: Duration,
) -> anyhow::Result<glommio::LocalExecutor> {
    if !core_affinity::set_for_current(CoreId { id: cpu }) {
        tracing::warn!(cpu, "cannot pin an executor to its CPU; it runs unpinned");
    }
    reactor::install(doorbell, gather).map_err(|error| host::explain_ring(&error))?;
    // glommio's own rings stay empty, so they are as small as it allows.
    LocalExecutorBuilder::new(Placement::Unbound)
        .io_memory(0)
        .ring_depth(8)
        .preempt_timer(Duration::from_secs(10))
        .make()
        .map_err(|error| {
            anyhow!(
                "cannot start an executor ({error}). {}",
                host::memlock_advice()
            )
        })
}

/// glommio's queue is first in, first out: when the driver comes round again and no other task
/// has run meanwhile, none is waiting to.
async fn drive() {
    let mut rounds = 0;
    poll_fn(|cx| {
        let idle = !TASK_RAN.replace(false);
        rounds += 1;
        if idle || rounds == ROUNDS_PER_TURN {
            reactor::with(|reactor| reactor.turn(idle));
            rounds = 0;
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

/// Runs `task` on this executor, starting at once: hold no `RefCell` that it needs.
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    glommio::spawn_local(Noticed(Box::pin(task))).detach();
}

struct Noticed<F>(Pin<Box<F>>);

impl<F: Future<Output = ()>> Future for Noticed<F> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        TASK_RAN.set(true);
        self.0.as_mut().poll(cx)
    }
}

/// Lets the tasks that are ready run first.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
