//! Request bodies into records, and outcomes into reply bodies.
