//! Answering a client.

use std::ffi::{CStr, CString};

use super::{Ctx, Reply, Str};

/// An error reply, code first.
#[derive(Debug, PartialEq)]
pub struct Error(CString);

impl Error {
    /// As in the server's own errors, the text ends at a NUL and stays on one line.
    pub fn new(text: impl AsRef<[u8]>) -> Self {
        let mut line: Vec<u8> = text.as_ref().iter().copied().take_while(|&byte| byte != 0).collect();
        let is_break = |byte: &u8| matches!(byte, b'\r' | b'\n');
        while line.pop_if(|byte| is_break(byte)).is_some() {}
        line.iter_mut().filter(|byte| is_break(byte)).for_each(|byte| *byte = b' ');
        Self(CString::new(line).unwrap_or_default())
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0.into_bytes()
    }

    pub fn arity(command: &CStr) -> Self {
        Self::new(format!("ERR wrong number of arguments for '{}' command", command.to_string_lossy()))
    }

    pub fn denied(command: &CStr) -> Self {
        Self::new(format!("NOPERM this user has no permissions to run the '{}' command", command.to_string_lossy()))
    }

    pub fn wrong_type() -> Self {
        Self::new("WRONGTYPE Operation against a key holding the wrong kind of value")
    }
}

impl Ctx {
    pub fn reply_integer(&self, number: i64) {
        // SAFETY: the context is valid; one without a client to answer ignores replies.
        unsafe { api!(RedisModule_ReplyWithLongLong)(self.raw, number) };
    }

    pub fn reply_ok(&self) {
        // SAFETY: as in `reply_integer`.
        unsafe { api!(RedisModule_ReplyWithSimpleString)(self.raw, c"OK".as_ptr()) };
    }

    /// Begins an array, whose elements are the next `len` replies.
    pub fn reply_array(&self, len: usize) {
        // SAFETY: as in `reply_integer`.
        unsafe { api!(RedisModule_ReplyWithArray)(self.raw, len as _) };
    }

    pub fn reply_string(&self, string: Option<&Str>) {
        // SAFETY: as in `reply_integer`.
        unsafe {
            match string {
                Some(string) => api!(RedisModule_ReplyWithString)(self.raw, string.raw()),
                None => api!(RedisModule_ReplyWithNull)(self.raw),
            }
        };
    }

    /// Answers with what a called command answered, byte for byte.
    pub fn relay(&self, reply: &Reply) {
        // SAFETY: as in `reply_integer`, and the reply is alive.
        unsafe { api!(RedisModule_ReplyWithCallReply)(self.raw, reply.raw()) };
    }

    pub(super) fn reply_error(&self, error: &Error) {
        // SAFETY: as in `reply_integer`.
        unsafe { api!(RedisModule_ReplyWithError)(self.raw, error.0.as_ptr()) };
    }
}
