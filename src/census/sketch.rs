//! A mergeable count of distinct names, in the Apache DataSketches HLL format.

use base64::prelude::*;
use datasketches::hash::value::raw_bytes;
use datasketches::hll::{HllSketch, HllType, HllUnion};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// 32,768 registers: a standard error of 0.57 % in 32 KiB.
const PRECISION: u8 = 15;

#[derive(Clone, Debug)]
pub struct Sketch(HllSketch);

impl Default for Sketch {
    fn default() -> Self {
        Self(HllSketch::new(PRECISION, HllType::Hll8).expect("the precision is in range"))
    }
}

impl Sketch {
    /// Hashes the bare bytes, as the Java and C++ libraries do, so that sketches merge with theirs.
    #[inline]
    pub fn add(&mut self, name: &[u8]) {
        self.0.update(raw_bytes::from_slice(name));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn estimate(&self) -> u64 {
        self.0.estimate().round() as u64
    }

    /// Counts each name once, however many of the sketches saw it.
    pub fn union<'a>(sketches: impl IntoIterator<Item = &'a Sketch>) -> Self {
        let mut union = HllUnion::new(PRECISION).expect("the precision is in range");
        for sketch in sketches {
            union.update(&sketch.0);
        }
        Self(union.to_sketch(HllType::Hll8))
    }
}

impl Serialize for Sketch {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&BASE64_STANDARD.encode(self.0.serialize()))
    }
}

impl<'de> Deserialize<'de> for Sketch {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(input)?);
        let sketch = HllSketch::deserialize(&bytes.map_err(de::Error::custom)?);
        sketch.map(Self).map_err(de::Error::custom)
    }
}
