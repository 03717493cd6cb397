//! Tests of kafka security.
