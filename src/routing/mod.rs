//! Which topic serves a destination.
