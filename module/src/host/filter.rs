//! A command that the server has parsed and not yet looked at.

use redis_module::raw;

use super::{Ctx, OwnedStr, Str};

pub struct Pending(*mut raw::RedisModuleCommandFilterCtx);

impl Pending {
    /// # Safety
    /// `raw` is the argument of the filter call that is running, and neither the result nor `ctx` outlives it.
    pub(super) unsafe fn new(ctx: &Ctx, raw: *mut raw::RedisModuleCommandFilterCtx) -> Self {
        ctx.filtered.set(raw);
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

    /// Whether the argument is this word, in any case.
    pub fn arg_is(&self, position: usize, word: &str) -> bool {
        self.arg(position).is_some_and(|arg| arg.bytes().eq_ignore_ascii_case(word.as_bytes()))
    }

    pub fn args(&self, from: usize) -> impl Iterator<Item = &Str> + Clone {
        (from..self.len()).filter_map(|position| self.arg(position))
    }

    pub fn replace(&mut self, position: usize, arg: OwnedStr) {
        assert!(position < self.len());
        // SAFETY: the position exists, so the server takes over our reference.
        unsafe { api!(RedisModule_CommandFilterArgReplace)(self.0, position as i32, arg.into_raw()) };
    }

    /// Not in a script: Redis 6.2 would resize an argument vector that its interpreter goes on using at the old size.
    pub fn push(&mut self, ctx: &Ctx, arg: OwnedStr) {
        assert!(!ctx.flags().in_script());
        // SAFETY: inserting at the end is allowed, so the server takes over our reference.
        unsafe { api!(RedisModule_CommandFilterArgInsert)(self.0, self.len() as i32, arg.into_raw()) };
    }
}

impl Ctx {
    /// False in the filter of a client that has CLIENT NO-TOUCH on. For such a client Redis 7.2 reads the running
    /// command whenever a key is looked up, and crashes since there is none yet.
    pub fn can_open_keys(&self) -> bool {
        let command = self.filtered.get();
        // SAFETY: a filter context that is not null belongs to the call that is running.
        let client =
            unsafe { raw::RedisModule_CommandFilterGetClientId.filter(|_| !command.is_null()).map(|id| id(command)) };
        let Some(Ok(reply)) = client.map(|id| self.ask(c"client", &[b"list", b"id", id.to_string().as_bytes()])) else {
            return true;
        };
        let mut properties = reply.value().bytes().unwrap_or_default().split(|&byte| byte == b' ');
        !properties.any(|property| property.starts_with(b"flags=") && property.contains(&b'T'))
    }
}
