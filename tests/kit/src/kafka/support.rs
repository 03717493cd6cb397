//! Ports, waiting, names and child processes, safe among tests that run side by side.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Sender};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

/// A loopback port that stays this process's own, even while nothing listens on it.
///
/// It lies below Linux's ephemeral range, so no outgoing connection takes it, and an abstract
/// socket named after it tells other test processes that it is spoken for.
pub fn free_port() -> u16 {
    static CLAIMS: Mutex<Vec<UnixDatagram>> = Mutex::new(Vec::new());
    for _ in 0..1000 {
        let port = fastrand::u16(20_000..32_000);
        let name = SocketAddr::from_abstract_name(format!("ringgate-test-port-{port}")).unwrap();
        let Ok(claim) = UnixDatagram::bind_addr(&name) else {
            continue;
        };
        if is_unused(port) {
            CLAIMS.lock().unwrap().push(claim);
            return port;
        }
    }
    panic!("found no free port");
}

/// A child that another thread is starting holds copies of our sockets until it executes, so the
/// trial socket is shut down, not merely closed.
fn is_unused(port: u16) -> bool {
    use std::os::fd::AsRawFd;
    TcpListener::bind(("127.0.0.1", port))
        // SAFETY: the descriptor is open for as long as `listener` lives.
        .map(|listener| unsafe { libc::shutdown(listener.as_raw_fd(), libc::SHUT_RDWR) })
        .is_ok()
}

/// Waits until `condition` holds, or panics, saying `what` did not happen within `deadline`.
#[track_caller]
pub fn eventually(what: &str, deadline: Duration, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    let mut pause = Duration::from_millis(5);
    while !condition() {
        assert!(
            started.elapsed() < deadline,
            "waited {deadline:?} in vain for: {what}"
        );
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// `prefix` and a random ending, for topics and groups on a shared broker.
pub fn unique_name(prefix: &str) -> String {
    format!("{prefix}-{:012x}", fastrand::u64(..1 << 48))
}

/// Like [`spawn_tied`], for a child that a test may freeze. It gets a process group of its own: when
/// the shell that started the tests ends, the kernel hangs up on their group if a member is stopped.
pub fn spawn_freezable(mut command: Command) -> Child {
    command.process_group(0);
    spawn_tied(command)
}

/// Starts a child that the kernel kills when the test process ends, however it ends.
pub fn spawn_tied(mut command: Command) -> Child {
    type Job = (Command, Sender<io::Result<Child>>);
    // The death signal follows the thread that forked, and a test's own thread may end early.
    static PARENT: LazyLock<Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        thread::spawn(move || {
            for (mut command, reply) in jobs {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });

    let die_with_parent = || {
        // SAFETY: this `prctl` takes integers only.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
        Ok(())
    };
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(die_with_parent) };
    let program = command.get_program().to_owned();
    let (reply, child) = mpsc::channel();
    PARENT.send((command, reply)).unwrap();
    let child = child.recv().unwrap();
    child.unwrap_or_else(|error| {
        panic!("cannot run {program:?} (scripts/test installs it): {error}")
    })
}
