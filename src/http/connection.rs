//! A client connection from its first byte to its close.

use std::cell::{Cell, OnceCell, RefCell};
use std::convert::Infallible;
use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use tokio::io::AsyncWriteExt;
use tokio_rustls::TlsAcceptor;

use super::authenticate::Certified;
use super::upload::Pace;
use super::watch::{Activity, BRIEF_IDLE, State, Working};
use super::wire::{Transport, Wire};
use super::{Server, proxy_protocol, routes};
use crate::gateway::Phase;
use crate::runtime::{self, Stream, Timer};

/// A connection idle for this long gives up hyper's buffers.
const REST_AFTER: Duration = Duration::from_secs(1);

const HTTP2_PREFACE_START: &[u8] = b"PRI * ";
const HEAD_TIMEOUT_REPLY: &[u8] =
    b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

pub struct Connection {
    pub server: &'static Server,
    pub socket: Stream,
    pub activity: Activity,
    pub over_limit: bool,
    /// The client may still be sending what we will not read.
    pub unread_input: Cell<bool>,
    /// The client's address, as a trusted proxy's PROXY header gave it.
    pub proxied_for: Cell<Option<IpAddr>>,
    pub certificate: OnceCell<CertificateDer<'static>>,
    pub certified: RefCell<Option<Certified>>,
    peer: OnceCell<Option<IpAddr>>,
}

enum Protocol {
    Http1,
    Http2,
}

/// Why hyper stopped serving an HTTP/1 connection.
enum Pause {
    Done,
    Rest,
    SlowHead,
    SlowReader,
}

impl Connection {
    pub fn new(server: &'static Server, socket: Stream, over_limit: bool) -> Rc<Self> {
        Rc::new(Self {
            server,
            socket,
            activity: Activity::default(),
            over_limit,
            unread_input: Cell::new(false),
            proxied_for: Cell::new(None),
            certificate: OnceCell::new(),
            certified: RefCell::new(None),
            peer: OnceCell::new(),
        })
    }

    pub fn peer(&self) -> Option<IpAddr> {
        *self
            .peer
            .get_or_init(|| self.socket.peer().map(|peer| peer.ip().to_canonical()))
    }

    pub fn is_from_trusted_proxy(&self) -> bool {
        let mut proxies = self.server.gateway.config.http.trusted_proxies.iter();
        proxies.any(|network| self.peer().is_some_and(|peer| network.contains(&peer)))
    }

    pub async fn serve(self: Rc<Self>) -> Option<()> {
        let timer = &mut Timer::default();
        match self.open(timer).await? {
            (wire, Protocol::Http1) => self.serve_http1(wire, timer).await?,
            (wire, Protocol::Http2) => Box::pin(self.serve_http2(wire, timer)).await?,
        }
        let limits = self.server.limits;
        timer
            .limit(runtime::now() + limits.reply_time, self.socket.drained())
            .await?
            .ok()?;
        if self.unread_input.get() {
            self.discard_input(timer).await?;
        }
        Some(())
    }

    /// Gets past the PROXY header and the TLS handshake, and finds which HTTP follows.
    async fn open(&self, timer: &mut Timer) -> Option<(Wire, Protocol)> {
        self.await_input(timer).await?;
        let config = &self.server.gateway.config;
        let deadline = runtime::now() + config.limits.header_time;
        if config.http.proxy_protocol && self.is_from_trusted_proxy() {
            let header = |unread: &[u8]| match proxy_protocol::parse(unread) {
                Ok(parsed) => parsed.map(|(length, client)| (length, Some(client))),
                Err(proxy_protocol::Malformed) => Some((0, None)),
            };
            let Some(client) = self.inspect(timer, deadline, header).await? else {
                tracing::warn!(peer = ?self.peer(), "a trusted proxy sent no PROXY header");
                return None;
            };
            self.proxied_for.set(client);
            self.await_input(timer).await?;
        }
        let deadline = runtime::now() + config.limits.header_time;
        if config.tls.certificate.is_some() {
            return timer.limit(deadline, Box::pin(self.shake_hands())).await?;
        }
        self.note_head();
        let protocol = self.inspect(timer, deadline, |unread| match unread {
            _ if unread.starts_with(HTTP2_PREFACE_START) => Some((0, Protocol::Http2)),
            _ if HTTP2_PREFACE_START.starts_with(unread) => None,
            _ => Some((0, Protocol::Http1)),
        });
        let protocol = protocol.await.unwrap_or(Protocol::Http1);
        Some((Transport::Plain(self.socket.clone()).into(), protocol))
    }

    async fn shake_hands(&self) -> Option<(Wire, Protocol)> {
        let acceptor = TlsAcceptor::from(self.server.front.rules.load().tls.clone()?);
        let stream = acceptor.accept(self.socket.clone()).await;
        let stream = match stream {
            Ok(stream) => stream,
            Err(error) => {
                tracing::debug!(peer = ?self.peer(), %error, "a TLS handshake failed");
                // The alert says why.
                let _ = self.socket.drained().await;
                return None;
            }
        };
        let session = stream.get_ref().1;
        if let Some([certificate, ..]) = session.peer_certificates() {
            let _ = self.certificate.set(certificate.clone().into_owned());
        }
        let is_http2 = session.alpn_protocol() == Some(b"h2");
        self.forget_head();
        let protocol = if is_http2 {
            Protocol::Http2
        } else {
            Protocol::Http1
        };
        Some((Transport::Tls(Box::new(stream)).into(), protocol))
    }

    async fn inspect<T>(
        &self,
        timer: &mut Timer,
        deadline: Instant,
        reader: impl Fn(&[u8]) -> Option<(usize, T)>,
    ) -> Option<T> {
        let found = poll_fn(|cx| self.socket.poll_inspect(cx, &reader));
        timer.limit(deadline, found).await?.ok()?
    }

    /// Waits, holding no buffer, until there is something to read.
    async fn await_input(&self, timer: &mut Timer) -> Option<()> {
        poll_fn(|cx| match self.socket.poll_inspect(cx, |_| Some((0, ()))) {
            Poll::Ready(input) => Poll::Ready(input.ok().flatten()),
            Poll::Pending => timer.poll_until(self.idle_deadline(), cx).map(|()| None),
        })
        .await
    }

    async fn serve_http1(self: &Rc<Self>, mut wire: Wire, timer: &mut Timer) -> Option<()> {
        let limits = self.server.limits;
        loop {
            let service = service_fn(|request| {
                routes::answer(Working::begin(self), request).map(Ok::<_, Infallible>)
            });
            let mut hyper = self
                .server
                .http1
                .serve_connection(TokioIo::new(wire), service);
            let pause = poll_fn(|cx| {
                if let Poll::Ready(result) = Pin::new(&mut hyper).poll(cx) {
                    // hyper has answered a malformed head itself, and the rest of it may follow.
                    self.unread_input.update(|unread| unread || result.is_err());
                    return Poll::Ready(Pause::Done);
                }
                let (deadline, pause) = match self.state() {
                    State::Working => return Poll::Pending,
                    State::Replying { deadline } => (deadline, Pause::SlowReader),
                    State::Heading { deadline } => (deadline, Pause::SlowHead),
                    State::Idle { since } => {
                        (since + REST_AFTER.min(limits.idle_time), Pause::Rest)
                    }
                };
                timer.poll_until(deadline, cx).map(|()| pause)
            });
            let pause = pause.await;
            let parts = hyper.into_parts();
            wire = parts.io.into_inner();
            let has_more = !parts.read_buf.trim_ascii().is_empty();
            match pause {
                Pause::Done => {
                    self.unread_input.update(|unread| unread || has_more);
                    return Some(());
                }
                Pause::SlowReader => return None,
                Pause::SlowHead if has_more => {
                    self.unread_input.set(true);
                    let reply = async {
                        wire.write_all(HEAD_TIMEOUT_REPLY)
                            .await
                            .and(wire.shutdown().await)
                    };
                    return timer
                        .limit(runtime::now() + limits.reply_time, reply)
                        .await?
                        .ok();
                }
                Pause::Rest if has_more => {
                    wire.replay = parts.read_buf;
                    self.note_head();
                }
                Pause::Rest | Pause::SlowHead => {
                    drop(parts.read_buf);
                    self.forget_head();
                    if self.idle_deadline() <= runtime::now()
                        || self.await_input(timer).await.is_none()
                    {
                        return timer
                            .limit(runtime::now() + BRIEF_IDLE, wire.shutdown())
                            .await?
                            .ok();
                    }
                }
            }
        }
    }

    async fn serve_http2(self: &Rc<Self>, wire: Wire, timer: &mut Timer) -> Option<()> {
        let connection = self.clone();
        let service = service_fn(move |request| {
            routes::answer(Working::begin(&connection), request).map(Ok::<_, Infallible>)
        });
        let mut hyper = pin!(
            self.server
                .http2
                .serve_connection(TokioIo::new(wire), service)
        );
        let mut farewell_at = None;
        // Acknowledgements and window updates may follow our last frame.
        self.unread_input.set(true);
        poll_fn(|cx| {
            loop {
                if hyper.as_mut().poll(cx).is_ready() {
                    return Poll::Ready(Some(()));
                }
                let now = runtime::now();
                let (deadline, ends) = match (self.state(), farewell_at) {
                    (State::Replying { deadline }, _) => (deadline, true),
                    // Streams are tasks of their own, and the last one to end may not wake this.
                    (State::Working, _) => (now + BRIEF_IDLE, true),
                    (_, Some(at)) => (self.quiet_since().max(at) + BRIEF_IDLE, true),
                    (_, None) => (self.idle_deadline(), false),
                };
                let expired = timer.poll_until(deadline, cx).is_ready();
                if expired && ends {
                    return Poll::Ready(farewell_at.map(drop));
                }
                let leaving = self.over_limit || self.server.gateway.phase() >= Phase::Leaving;
                if farewell_at.is_some() || !(expired || leaving) {
                    return Poll::Pending;
                }
                farewell_at = Some(now);
                hyper.as_mut().graceful_shutdown();
            }
        })
        .await
    }

    /// Closing a socket with unread input resets it, and a reset can destroy the reply on its way.
    async fn discard_input(&self, timer: &mut Timer) -> Option<()> {
        self.socket.end_output().ok()?;
        let mut pace = Pace::new(self.server.limits);
        let mut heard = runtime::now();
        poll_fn(|cx| {
            let discard = |unread: &[u8]| Some((unread.len(), unread.len()));
            while let Poll::Ready(input) = self.socket.poll_inspect(cx, discard) {
                let Ok(Some(bytes)) = input else {
                    return Poll::Ready(None);
                };
                pace.earn(bytes);
                heard = runtime::now();
            }
            let closing = self.over_limit || self.server.gateway.phase() >= Phase::Closing;
            let deadline = if closing {
                pace.deadline().min(heard + BRIEF_IDLE)
            } else {
                pace.deadline()
            };
            timer.poll_until(deadline, cx).map(Some)
        })
        .await
    }
}
