//! Two shortcuts through the processor and the kernel. They are here only because they are unsafe.

use crate::index::Millis;

const CACHE_LINE: usize = 64;
const MOST_LINES: usize = 12;

/// Starts to fetch `memory` into the cache, and returns at once.
pub fn prefetch<T>(memory: &[T]) {
    for line in memory.chunks(CACHE_LINE.div_ceil(size_of::<T>())).take(MOST_LINES) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has the instruction, which reads and writes nothing.
        unsafe {
            std::arch::x86_64::_mm_prefetch(line.as_ptr().cast(), std::arch::x86_64::_MM_HINT_T0);
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: every AArch64 processor has the instruction, which reads and writes nothing.
        unsafe {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) line.as_ptr(), options(nostack, readonly, preserves_flags));
        }
    }
}

/// True only if `time` is still to come, by a clock that is much cheaper than the exact one. It may be false anyway.
#[cfg(target_os = "linux")]
pub fn is_surely_future(time: Millis) -> bool {
    // One for the fraction that is ignored, and one for the clock's lag of a kernel tick.
    const MARGIN_SECONDS: Millis = 2;
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `now`.
    let read = unsafe { libc::clock_gettime(libc::CLOCK_REALTIME_COARSE, &mut now) } == 0;
    read && time > (now.tv_sec as Millis + MARGIN_SECONDS) * 1000
}

#[cfg(not(target_os = "linux"))]
pub fn is_surely_future(_: Millis) -> bool {
    false
}
