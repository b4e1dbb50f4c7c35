//! When glibc gives freed memory back to the system. This is the binary's only unsafe code.
#![allow(unsafe_code)]

/// Left alone, glibc returns the memory of each large reply at once. Faulting it in again doubles the cost of the next.
pub fn keep_for_reuse() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 16 << 20), (libc::M_TRIM_THRESHOLD, 32 << 20)] {
        // SAFETY: the function checks its arguments, and only stores a number under the allocator's lock.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

/// glibc keeps whatever lies below a live allocation, so one burst of buffered replies would stay resident for good.
pub fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the function takes any value, locks each arena, and touches only free memory.
    unsafe {
        libc::malloc_trim(0)
    };
}
