//! Gives freed memory back to the system. This is the binary's only unsafe code.

/// glibc keeps whatever lies below a live allocation, so one burst of buffered replies would stay resident for good.
#[allow(unsafe_code)]
pub fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // SAFETY: this is glibc's signature. The function takes any value, locks each arena, and touches only free memory.
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
