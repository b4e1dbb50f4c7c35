//! A command that the server has parsed and not yet looked at.

use redis_module::raw;

use super::{OwnedStr, Str};

pub struct Pending(*mut raw::RedisModuleCommandFilterCtx);

impl Pending {
    /// # Safety
    /// `raw` is the argument of the filter call that is running, and the result is dropped before that returns.
    pub(super) unsafe fn new(raw: *mut raw::RedisModuleCommandFilterCtx) -> Self {
        Self(raw)
    }

    /// The number of arguments, name included.
    pub fn len(&self) -> usize {
        // SAFETY: the filter context is valid.
        unsafe { api!(RedisModule_CommandFilterArgsCount)(self.0) as usize }
    }

    pub fn arg(&self, position: usize) -> Option<&Str> {
        // SAFETY: the server answers null past the end. An argument lives until it is replaced, which needs `&mut`.
        unsafe {
            let arg = api!(RedisModule_CommandFilterArgGet)(self.0, position as i32);
            (!arg.is_null()).then(|| Str::from_raw(arg))
        }
    }

    pub fn args(&self, from: usize) -> impl Iterator<Item = &Str> + Clone {
        (from..self.len()).filter_map(|position| self.arg(position))
    }

    pub fn replace(&mut self, position: usize, arg: OwnedStr) {
        assert!(position < self.len());
        // SAFETY: the position exists, so the server takes over our reference.
        unsafe { api!(RedisModule_CommandFilterArgReplace)(self.0, position as i32, arg.into_raw()) };
    }

    pub fn push(&mut self, arg: OwnedStr) {
        // SAFETY: inserting at the end is allowed, so the server takes over our reference.
        unsafe { api!(RedisModule_CommandFilterArgInsert)(self.0, self.len() as i32, arg.into_raw()) };
    }
}
