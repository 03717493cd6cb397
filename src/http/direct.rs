//! The short way for the usual request: an HTTP/1.1 POST of records in clear text, with a
//! `Content-Length`. It goes to the same handlers without hyper's buffers, header map or channel.
//!
//! Anything whose framing takes judgement is left to hyper, unread.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http::StatusCode;

use super::connection::Connection;
use super::head::Head;
use super::reply::{PIECE, Response};
use super::routes;
use super::upload::Upload;
use crate::runtime::{self, Timer};

const MAX_HEAD: usize = 4096;
const MAX_HEADERS: usize = 32;
const DATE_LENGTH: usize = 29;

thread_local! {
    /// The `Date` header's value, and until when it holds.
    static DATE: Cell<Option<([u8; DATE_LENGTH], Instant)>> = const { Cell::new(None) };
}

pub enum Served {
    KeptAlive,
    Closed,
    /// The request is for hyper, and starts with these bytes, which were taken from the socket.
    Declined(Bytes),
}

struct Request<'a> {
    head: Head<'a>,
    length: usize,
    closes: bool,
}

impl Connection {
    /// Serves the request that has begun to arrive. `None` if the client did not take the reply.
    pub async fn serve_directly(self: &Rc<Self>, timer: &mut Timer) -> Option<Served> {
        let text = self.socket.take(|unread| {
            let unread = &unread[..unread.len().min(MAX_HEAD)];
            head_length(unread).unwrap_or(0)
        });
        let Some(request) = parse(&text) else {
            return Some(Served::Declined(text.into()));
        };
        let mut upload = Upload::from_socket(&self.socket, request.length, self.server.limits);
        let mut response = routes::answer(self, &request.head, &mut upload).await;
        response.closes |= request.closes;
        self.note_quiet();

        let body = response.body.whole();
        let mut bytes = Vec::with_capacity(200 + body.len().min(PIECE));
        write_head(&response, body.len(), &mut bytes);
        if body.len() > PIECE {
            // The response, and so its charge, lives until the client has taken it.
            self.socket.send([bytes.into(), body.clone()]);
            self.await_drained(timer).await?;
            self.note_quiet();
        } else {
            bytes.extend_from_slice(body);
            self.socket.send_with(bytes.into(), response.closes);
        }
        Some(if response.closes {
            Served::Closed
        } else {
            Served::KeptAlive
        })
    }
}

fn head_length(unread: &[u8]) -> Option<usize> {
    let mut line_ends = memchr::memchr_iter(b'\n', unread);
    line_ends
        .find(|&end| unread[end + 1..].starts_with(b"\r\n"))
        .map(|end| end + 3)
}

fn parse(text: &[u8]) -> Option<Request<'_>> {
    let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut []);
    let status = parsed.parse_with_uninit_headers(text, &mut headers).ok()?;
    let target = parsed.path?;
    let is_usual = status == httparse::Status::Complete(text.len())
        && (parsed.method, parsed.version) == (Some("POST"), Some(1))
        && (target.starts_with("/topics/") || target.starts_with("/ingest/"))
        && !target.contains('#');
    if !is_usual {
        return None;
    }
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let mut head = Head {
        path,
        query,
        ..Head::default()
    };
    let (mut length, mut closes) = (None, false);
    for &httparse::Header { name, value } in &*parsed.headers {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        if is("content-length") {
            let digits = str::from_utf8(value)
                .ok()
                .filter(|digits| !digits.starts_with('+'))?;
            if length.replace(digits.parse::<u32>().ok()?).is_some() {
                return None;
            }
        } else if is("connection") && value.eq_ignore_ascii_case(b"close") {
            closes = true;
        } else if is("transfer-encoding")
            || (is("connection") && !value.eq_ignore_ascii_case(b"keep-alive"))
        {
            return None;
        } else {
            head.note(name, value);
        }
    }
    let length = length.filter(|_| !head.expects_continue)? as usize;
    Some(Request {
        head,
        length,
        closes,
    })
}

fn write_head(response: &Response, length: usize, out: &mut Vec<u8>) {
    let status = StatusCode::from_u16(response.status).unwrap_or_default();
    let reason = status.canonical_reason().unwrap_or_default();
    for piece in ["HTTP/1.1 ", status.as_str(), " ", reason, "\r\n"] {
        out.extend_from_slice(piece.as_bytes());
    }
    let mut line = |name: &str, value: &[u8]| {
        for piece in [name.as_bytes(), b": ", value, b"\r\n"] {
            out.extend_from_slice(piece);
        }
    };
    response.headers(|name, value| line(name, value.as_bytes()));
    line(
        "content-length",
        itoa::Buffer::new().format(length).as_bytes(),
    );
    line("date", &date());
    out.extend_from_slice(b"\r\n");
}

fn date() -> [u8; DATE_LENGTH] {
    let now = runtime::now();
    let current = DATE
        .get()
        .filter(|(_, until)| now < *until)
        .unwrap_or_else(|| {
            let text = httpdate::fmt_http_date(SystemTime::now());
            let text = text.as_bytes().try_into().unwrap_or([b' '; DATE_LENGTH]);
            (text, now + Duration::from_millis(250))
        });
    DATE.set(Some(current));
    current.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn framing(text: &str) -> Option<(usize, bool)> {
        let text = &text.as_bytes()[..head_length(text.as_bytes())?];
        parse(text).map(|request| (request.length, request.closes))
    }

    #[test]
    fn only_plain_framing_is_taken() {
        let with = |headers: &str| {
            framing(&format!(
                "POST /topics/t?a=b HTTP/1.1\r\n{headers}\r\n\r\nbody"
            ))
        };
        assert_eq!(
            with("CONTENT-LENGTH:  4 \r\nConnection: Keep-Alive"),
            Some((4, false))
        );
        assert_eq!(
            with("Connection: close\r\nContent-Length: 0"),
            Some((0, true))
        );
        for doubtful in [
            "Host: no length",
            "Content-Length: +4",
            "Content-Length: 4, 4",
            "Content-Length: 4\r\nContent-Length: 4",
            "Content-Length: 99999999999",
            "Content-Length : 4",
            "Content-Length: 4\r\nTransfer-Encoding: chunked",
            "Content-Length: 4\r\nX: a\r\n Transfer-Encoding: chunked",
            "Content-Length: 4\r\nExpect: 100-continue",
            "Content-Length: 4\r\nConnection: Upgrade, close",
            "Content-Length: 4\n\nX: after a bare blank line",
        ] {
            assert_eq!(with(doubtful), None, "{doubtful}");
        }
        for line in [
            "POST /topics/t HTTP/1.0",
            "PUT /topics/t HTTP/1.1",
            "POST /v3/clusters HTTP/1.1",
        ] {
            assert_eq!(
                framing(&format!("{line}\r\nContent-Length: 0\r\n\r\n")),
                None,
                "{line}"
            );
        }
    }
}
