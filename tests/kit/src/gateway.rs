//! A ringgate process under test.
