//! The module's section of INFO. The server puts the module's name before each field's.

use std::ffi::CStr;

use redis_module::raw;

pub struct InfoSection(*mut raw::RedisModuleInfoCtx);

impl InfoSection {
    /// None if the client did not ask for this section.
    ///
    /// # Safety
    /// `raw` is the argument of the INFO callback that is running, and the result is dropped before that returns.
    pub(super) unsafe fn begin(raw: *mut raw::RedisModuleInfoCtx) -> Option<Self> {
        // SAFETY: the context is valid. The empty name is the module's own.
        (unsafe { api!(RedisModule_InfoAddSection)(raw, c"".as_ptr()) } == 0).then_some(Self(raw))
    }

    pub fn number(&mut self, field: &CStr, value: u64) {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_InfoAddFieldULongLong)(self.0, field.as_ptr(), value) };
    }

    pub fn text(&mut self, field: &CStr, value: &CStr) {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_InfoAddFieldCString)(self.0, field.as_ptr(), value.as_ptr()) };
    }
}
