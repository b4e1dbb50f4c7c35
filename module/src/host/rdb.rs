//! An RDB stream, as a sequence of 64-bit words.

use redis_module::raw;

/// The bytes that the server writes for a word: an opcode, then the word in the RDB's length encoding.
pub fn saved_size(word: u64) -> u64 {
    1 + match word {
        0..0x40 => 1,
        0x40..0x4000 => 2,
        0x4000..=0xFFFF_FFFF => 5,
        _ => 9,
    }
}

pub struct RdbWriter(*mut raw::RedisModuleIO);

impl RdbWriter {
    /// # Safety
    /// `raw` is the argument of the save callback that is running, and the result is dropped before that returns.
    pub(super) unsafe fn new(raw: *mut raw::RedisModuleIO) -> Self {
        Self(raw)
    }

    /// A failure is the server's to notice: it fails the save.
    pub fn write(&mut self, word: u64) {
        // SAFETY: the stream is valid.
        unsafe { api!(RedisModule_SaveUnsigned)(self.0, word) }
    }
}

/// Ends at the first thing that is not a word, such as the end of the record or of the file. That fails the load.
pub struct RdbReader(*mut raw::RedisModuleIO);

impl RdbReader {
    /// # Safety
    /// `raw` is the argument of the load callback that is running, and the result is dropped before that returns.
    pub(super) unsafe fn new(raw: *mut raw::RedisModuleIO) -> Self {
        Self(raw)
    }
}

impl Iterator for RdbReader {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        // SAFETY: the stream is valid, and the module has declared that it handles read errors.
        unsafe {
            let word = api!(RedisModule_LoadUnsigned)(self.0);
            (api!(RedisModule_IsIOError)(self.0) == 0).then_some(word)
        }
    }
}
