//! Writes a batch as the body of a REST Proxy v2 request.

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::config::{Config, random_name};
use crate::queue::Entry;
use crate::record::Format;

/// The header by which consumers can drop repeats: `PRODUCER_ID:RUN:SEQUENCE` in ASCII.
///
/// `RUN` is random for each client, so a restarted producer is not mistaken for a repeat.
/// `SEQUENCE` is a decimal number that rises with each record, and stays the same in a resend.
pub const SEQUENCE_HEADER: &str = "ringgate-sequence";

const SMALLEST_COMPRESSED: usize = 512;

pub(crate) struct Body {
    pub bytes: Vec<u8>,
    pub content_type: &'static str,
    pub gzipped: bool,
}

pub(crate) struct Encoder {
    compress: bool,
    /// `PRODUCER_ID:RUN`, if records carry the sequence header.
    origin: Option<String>,
}

impl Encoder {
    pub fn new(config: &Config) -> Self {
        let origin = || format!("{}:{}", config.producer_id, random_name());
        Self {
            compress: config.compress,
            origin: config.sequence_header.then(origin),
        }
    }

    pub fn encode(&self, entries: &[Entry]) -> io::Result<Body> {
        let records = || entries.iter().map(|entry| &entry.record);
        let format = records().fold(Format::Json, |format, record| format.max(record.format));
        let mut bytes = Vec::with_capacity(records().map(|record| record.size).sum());
        bytes.extend(b"{\"records\":[");
        for (index, entry) in entries.iter().enumerate() {
            if index > 0 {
                bytes.push(b',');
            }
            self.record(&mut bytes, entry, format)?;
        }
        bytes.extend(b"]}");

        let gzipped = self.compress && bytes.len() >= SMALLEST_COMPRESSED;
        if gzipped {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            gzip.write_all(&bytes)?;
            bytes = gzip.finish()?;
        }
        let content_type = match format {
            Format::Json => "application/vnd.kafka.json.v2+json",
            Format::Text => "application/vnd.kafka.text.v2+json",
            Format::Binary => "application/vnd.kafka.binary.v2+json",
        };
        Ok(Body {
            bytes,
            content_type,
            gzipped,
        })
    }

    fn record(&self, out: &mut Vec<u8>, entry: &Entry, format: Format) -> io::Result<()> {
        let record = &entry.record;
        out.push(b'{');
        if let Some(key) = &record.key {
            out.extend(b"\"key\":");
            field(out, key, format.max(Format::Text))?;
            out.push(b',');
        }
        out.extend(b"\"value\":");
        match &record.value {
            Some(value) => field(out, value, format)?,
            None => out.extend(b"null"),
        }

        let origin = self.origin.as_ref();
        let sequence = origin.map(|origin| format!("{origin}:{}", entry.sequence));
        let own = record.headers.iter().map(|it| (&*it.name, &*it.value));
        let added = sequence.iter().map(|it| (SEQUENCE_HEADER, it.as_bytes()));
        let mut any = false;
        for (name, value) in own.chain(added) {
            out.extend(if any { &b","[..] } else { b",\"headers\":[" });
            out.extend(b"{\"key\":");
            field(out, name.as_bytes(), Format::Text)?;
            out.extend(b",\"value\":");
            field(out, value, Format::Binary)?;
            out.push(b'}');
            any = true;
        }
        out.extend(if any { &b"]}"[..] } else { b"}" });
        Ok(())
    }
}

fn field(out: &mut Vec<u8>, bytes: &[u8], format: Format) -> io::Result<()> {
    match format {
        Format::Json => out.write_all(bytes),
        Format::Text => {
            let text = std::str::from_utf8(bytes).map_err(io::Error::other)?;
            Ok(serde_json::to_writer(out, text)?)
        }
        Format::Binary => write!(out, "\"{}\"", BASE64_STANDARD.encode(bytes)),
    }
}
