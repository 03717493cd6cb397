//! The validating JSON splitter.
