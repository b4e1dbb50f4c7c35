//! Allocates from the server, so that the index counts in `used_memory` and against `maxmemory`.

use std::alloc::{GlobalAlloc, Layout, System};

/// The alignment that the server's allocator has in every build. The few types that need more go to the system's.
const ALIGNMENT: usize = 8;

struct ServerAllocator;

#[global_allocator]
static ALLOCATOR: ServerAllocator = ServerAllocator;

// SAFETY: a block always returns to the allocator that it came from, since its layout chooses both. The server's is
// thread-safe, and is bound by the first statement of `RedisModule_OnLoad`, before anything allocates.
unsafe impl GlobalAlloc for ServerAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's guarantees are those that both allocators need.
        unsafe {
            if layout.align() > ALIGNMENT {
                System.alloc(layout)
            } else {
                api!(RedisModule_Alloc)(layout.size()).cast()
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `alloc`.
        unsafe {
            if layout.align() > ALIGNMENT {
                System.dealloc(block, layout)
            } else {
                api!(RedisModule_Free)(block.cast())
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as in `alloc`.
        unsafe {
            if layout.align() > ALIGNMENT {
                System.realloc(block, layout, size)
            } else {
                api!(RedisModule_Realloc)(block.cast(), size).cast()
            }
        }
    }
}
