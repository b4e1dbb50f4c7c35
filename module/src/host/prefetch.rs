//! A hint to the processor. It is here only because it is unsafe.

const CACHE_LINE: usize = 64;
const MOST_LINES: usize = 12;

/// Starts to fetch `memory` into the cache, and returns at once.
pub fn prefetch(memory: &[u8]) {
    for line in memory.chunks(CACHE_LINE).take(MOST_LINES) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has the instruction, which reads and writes nothing.
        unsafe {
            std::arch::x86_64::_mm_prefetch(line.as_ptr().cast(), std::arch::x86_64::_MM_HINT_T0);
        }
        #[cfg(not(target_arch = "x86_64"))]
        std::hint::black_box(line[0]);
    }
}
