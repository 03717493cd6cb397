//! The public face, and the threads that move batches from the queue to the transport.

use std::fmt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crate::config::FOREVER;
use crate::delivery::Slot;
use crate::queue::{Next, Queue};
use crate::record::{Record, check_topic};
use crate::transport::Transport;
use crate::{Cause, Config, ConfigError, Delivery, Failure, Header, Key, Outcome, Report, Value};

const CLOSE_ON_DROP: Duration = Duration::from_secs(30);

/// A queue of records and the threads that send it. Share one among all threads of a program.
///
/// Dropping it is [`close`](Self::close) with 30 seconds and no report.
pub struct Client {
    shared: Arc<Shared>,
    queue_bytes: usize,
    wait_when_full: Duration,
}

struct Shared {
    state: Mutex<State>,
    /// Senders wait here for something to send.
    work: Condvar,
    /// Callers wait here for room, or for a flush to end.
    progress: Condvar,
    transport: Transport,
}

struct State {
    queue: Queue,
    accepting: bool,
    running: bool,
    /// The threads that are completing futures, each with the first sequence number among them.
    handing_over: Vec<(ThreadId, u64)>,
}

impl State {
    /// A waker that drops the client must not wait for itself.
    fn is_handing_over_before(&self, sequence: u64) -> bool {
        let mut others = self.handing_over.iter();
        others.any(|&(thread, first)| first < sequence && thread != thread::current().id())
    }
}

type Guard<'a> = MutexGuard<'a, State>;

impl Client {
    /// Checks the settings and starts the threads. It makes no connection yet.
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        let config = config.checked()?;
        let senders = config.in_flight;
        let client = Self {
            queue_bytes: config.queue_bytes,
            wait_when_full: config.wait_when_full,
            shared: Arc::new(Shared {
                transport: Transport::new(&config)?,
                work: Condvar::new(),
                progress: Condvar::new(),
                state: Mutex::new(State {
                    queue: Queue::new(config),
                    accepting: true,
                    running: true,
                    handing_over: Vec::new(),
                }),
            }),
        };
        for _ in 0..senders {
            let shared = client.shared.clone();
            thread::Builder::new()
                .name("ringgate-sender".into())
                .spawn(move || shared.run_sender())
                .map_err(|error| ConfigError(format!("cannot start a thread: {error}")))?;
        }
        Ok(client)
    }

    /// Queues a record. It does no I/O, and waits only if [`Config::wait_when_full`] says so.
    ///
    /// An error means that the record was refused: the queue is full, the client is closed, or
    /// the topic or JSON is malformed. [`Report::refused`] counts these.
    pub fn send(
        &self,
        topic: &str,
        key: impl Into<Key>,
        value: Value,
        headers: &[Header],
    ) -> Result<Delivery, Failure> {
        let record = check_topic(topic).and_then(|()| Record::new(key.into(), value, headers));
        let queued = match record {
            Ok(record) if record.size > self.queue_bytes => {
                Err((Cause::Invalid, "the record is larger than the queue".into()))
            }
            Ok(record) => self.enqueue(topic, record),
            Err(problem) => Err((Cause::Invalid, problem)),
        };
        queued.map_err(|(cause, message)| {
            self.shared.lock().queue.count_refusal();
            Failure::new(Outcome::NotWritten, cause, message)
        })
    }

    fn enqueue(&self, topic: &str, record: Record) -> Result<Delivery, (Cause, String)> {
        let slot = Arc::<Slot>::default();
        let mut state = self.shared.lock();
        let is_full = |state: &mut State| state.accepting && !state.queue.has_room(&record);
        if is_full(&mut state) && !self.wait_when_full.is_zero() {
            state = self.shared.hurry(state, self.wait_when_full, is_full);
        }
        if is_full(&mut state) {
            return Err((Cause::QueueFull, "the queue is full".into()));
        } else if !state.accepting {
            return Err((Cause::Closed, "the client is closed".into()));
        }
        let wake = (state.queue).push(topic, record, slot.clone(), Instant::now());
        drop(state);
        if wake {
            self.shared.work.notify_one();
        }
        Ok(Delivery(slot))
    }

    /// Sends what is queued now, and waits for its results for at most `timeout`.
    /// Records that are still [`pending`](Report::pending) then stay on their way.
    pub fn flush(&self, timeout: Duration) -> Report {
        let mut state = self.shared.lock();
        let end = state.queue.hurry();
        let state = self.shared.hurry(state, timeout, |state| {
            state.queue.pending_before(end) > 0 || state.is_handing_over_before(end)
        });
        Report {
            pending: state.queue.pending_before(end),
            ..state.queue.report()
        }
    }

    /// Refuses new records, flushes for at most `timeout`, fails what is left and stops the
    /// threads. Every [`Delivery`] has its result when this returns.
    pub fn close(&self, timeout: Duration) -> Report {
        let shared = &*self.shared;
        shared.lock().accepting = false;
        shared.progress.notify_all();
        self.flush(timeout);

        let mut state = shared.lock();
        state.running = false;
        state.queue.abandon();
        let state = shared.hand_over(state);
        // Wakes the senders too, which then end.
        let state = shared.hurry(state, FOREVER, |state| {
            state.is_handing_over_before(u64::MAX)
        });
        let report = state.queue.report();
        drop(state);
        shared.transport.abort();
        report
    }

    /// The counters as they stand.
    pub fn report(&self) -> Report {
        self.shared.lock().queue.report()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.close(CLOSE_ON_DROP);
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Client").field(&self.report()).finish()
    }
}

impl Shared {
    fn lock(&self) -> Guard<'_> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends all lingering, then waits while `unfinished` holds.
    fn hurry<'a>(
        &self,
        mut state: Guard<'a>,
        timeout: Duration,
        unfinished: impl FnMut(&mut State) -> bool,
    ) -> Guard<'a> {
        state.queue.hurry();
        self.work.notify_all();
        let woken = (self.progress).wait_timeout_while(state, timeout.min(FOREVER), unfinished);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }

    fn run_sender(&self) {
        let mut state = self.lock();
        while state.running {
            let now = Instant::now();
            match state.queue.next(now) {
                Next::Send(batch) => {
                    // Another sender takes over the timers, and any other batch that is due.
                    self.work.notify_one();
                    drop(self.hand_over(state));
                    let answer = self.transport.post(&batch.topic, &batch.entries);
                    state = self.lock();
                    state.queue.finish(batch, answer, Instant::now());
                    state = self.hand_over(state);
                }
                // Handing over lets go of the lock, so look again before sleeping.
                Next::Sleep(_) if state.queue.has_settled() => state = self.hand_over(state),
                Next::Sleep(until) => {
                    let time = until.map_or(FOREVER, |until| until - now);
                    let woken = self.work.wait_timeout(state, time);
                    state = woken.unwrap_or_else(PoisonError::into_inner).0;
                }
            }
        }
    }

    /// Completes futures outside the lock, so that `send` never waits for their wakers.
    fn hand_over<'a>(&'a self, mut state: Guard<'a>) -> Guard<'a> {
        let settled = state.queue.take_settled();
        let Some(first) = settled.iter().map(|it| it.sequence).min() else {
            return state;
        };
        state.handing_over.push((thread::current().id(), first));
        drop(state);
        for it in settled {
            it.slot.complete(it.result);
        }
        let mut state = self.lock();
        state.handing_over.retain(|it| it.1 != first);
        self.progress.notify_all();
        state
    }
}
