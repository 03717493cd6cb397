//! The six Kafka requests that we make, in their fixed-width versions.
//!
//! Replies are read in place, and nothing is allocated on the word of a length field.

pub mod checksum;
pub mod metadata;
pub mod produce;
pub mod record;
pub mod small;

use std::ops::RangeInclusive;

use bytes::{BufMut, BytesMut};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Produce = 0,
    Metadata = 3,
    SaslHandshake = 17,
    Versions = 18,
    InitProducerId = 22,
    SaslAuthenticate = 36,
}

impl Api {
    fn spoken(self) -> RangeInclusive<i16> {
        match self {
            Self::Produce => 3..=8,
            Self::Metadata => 4..=8,
            Self::SaslHandshake => 1..=1,
            Self::Versions => 0..=0,
            Self::InitProducerId | Self::SaslAuthenticate => 0..=1,
        }
    }
}

/// The ranges of versions that a broker offers, by API key.
#[derive(Default)]
pub struct Versions(Vec<(i16, RangeInclusive<i16>)>);

impl Versions {
    pub fn read(reply: &mut Reader) -> Result<Self, Malformed> {
        reply.i16()?;
        let ranges = reply.list(|entry| Ok((entry.i16()?, entry.i16()?..=entry.i16()?)))?;
        Ok(Self(ranges))
    }

    /// The highest version that both sides speak.
    pub fn shared(&self, api: Api) -> Option<i16> {
        let (_, offered) = self.0.iter().find(|(key, _)| *key == api as i16)?;
        api.spoken().rev().find(|version| offered.contains(version))
    }
}

pub fn put_string(out: &mut BytesMut, text: &str) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

pub fn put_null_string(out: &mut BytesMut) {
    out.put_i16(-1);
}

/// A reply that does not follow the protocol.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(Malformed)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.take(N)?.try_into().map_err(|_| Malformed)
    }

    pub fn bool(&mut self) -> Result<bool, Malformed> {
        self.fixed().map(|[byte]| byte != 0)
    }

    pub fn i16(&mut self) -> Result<i16, Malformed> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, Malformed> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, Malformed> {
        self.fixed().map(i64::from_be_bytes)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.i32()?.max(0);
        self.take(length as usize)
    }

    pub fn nullable_string(&mut self) -> Result<Option<&'a str>, Malformed> {
        let Ok(length) = usize::try_from(self.i16()?) else {
            return Ok(None);
        };
        let text = str::from_utf8(self.take(length)?);
        text.map(Some).map_err(|_| Malformed)
    }

    pub fn string(&mut self) -> Result<&'a str, Malformed> {
        self.nullable_string()?.ok_or(Malformed)
    }

    pub fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Malformed> {
        (0..self.i32()?).map(|_| item(self)).collect()
    }
}
