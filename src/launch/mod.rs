//! Starts and stops processes, locally or by configured commands.
