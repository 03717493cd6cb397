//! Keeps the memory that the allocator holds close to what the budget counts.

/// glibc otherwise raises its threshold after the first large free, and from then on keeps freed
/// bodies in each core's own heap, where no other core can use them.
pub fn tune() {
    // SAFETY: the calls take integers only.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}
