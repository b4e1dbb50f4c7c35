//! Running the server's own commands.

use std::ffi::CStr;
use std::io;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::slice;

use redis_module::raw;

use super::{Ctx, Error, Str, callbacks};

/// The first version whose calls can run as the client's user, and say so first if there is none.
const CALLS_AS_USER: u32 = 0x07_00_05;

/// On whose behalf a command runs, and whether its effects are propagated.
#[derive(Clone, Copy)]
pub enum Caller {
    /// The module: no ACLs, and nothing is propagated.
    Quiet,
    /// The module: no ACLs.
    Propagating,
    /// Like `Quiet`, but under the client's ACLs where [`Ctx::calls_as_user`].
    QuietUser,
    /// Like `Propagating`, but under the client's ACLs where [`Ctx::calls_as_user`].
    PropagatingUser,
}

/// Why a command did not run at all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallError {
    Unknown,
    Arity,
    Denied,
    NoUser,
    /// The cluster is down, or the key is another node's.
    Cluster,
}

impl CallError {
    pub fn for_command(self, command: &CStr) -> Error {
        let name = command.to_string_lossy();
        match self {
            Self::Unknown => Error::new(format!("ERR unknown command '{name}'")),
            Self::Arity => Error::arity(command),
            Self::Denied | Self::NoUser => {
                Error::new(format!("NOPERM this user has no permissions to run the '{name}' command on these keys"))
            }
            Self::Cluster => Error::new(format!("CLUSTERDOWN this node cannot run '{name}' on these keys now")),
        }
    }
}

pub struct Reply<'ctx>(NonNull<raw::RedisModuleCallReply>, PhantomData<&'ctx Ctx>);

/// A RESP2 reply.
pub enum Value<'a> {
    Integer(i64),
    /// A bulk or simple string.
    Bytes(&'a [u8]),
    Array(Vec<Value<'a>>),
    Error(&'a [u8]),
    Null,
}

impl<'a> Value<'a> {
    pub fn bytes(&self) -> Option<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    /// Empty for anything but an array.
    pub fn elements(&self) -> &[Value<'a>] {
        if let Self::Array(elements) = self { elements } else { &[] }
    }
}

impl Reply<'_> {
    pub(super) fn raw(&self) -> *mut raw::RedisModuleCallReply {
        self.0.as_ptr()
    }

    pub fn value(&self) -> Value<'_> {
        // SAFETY: the reply lives as long as `self`.
        unsafe { read(self.raw()) }
    }
}

impl Drop for Reply<'_> {
    fn drop(&mut self) {
        // SAFETY: the reply is ours, and its context is still alive.
        unsafe { api!(RedisModule_FreeCallReply)(self.raw()) }
    }
}

/// # Safety
/// `reply` lives for `'a`.
unsafe fn read<'a>(reply: *mut raw::RedisModuleCallReply) -> Value<'a> {
    // SAFETY: each accessor is used on its own type of reply, whose elements and bytes live as long as it does.
    unsafe {
        let bytes = || {
            let mut len = 0;
            let start = api!(RedisModule_CallReplyStringPtr)(reply, &mut len);
            slice::from_raw_parts(start.cast(), len)
        };
        match api!(RedisModule_CallReplyType)(reply) as isize {
            raw::REDISMODULE_REPLY_INTEGER => Value::Integer(api!(RedisModule_CallReplyInteger)(reply)),
            raw::REDISMODULE_REPLY_STRING => Value::Bytes(bytes()),
            raw::REDISMODULE_REPLY_ERROR => Value::Error(bytes()),
            raw::REDISMODULE_REPLY_ARRAY => {
                let element = |n| read(api!(RedisModule_CallReplyArrayElement)(reply, n));
                Value::Array((0..api!(RedisModule_CallReplyLength)(reply)).map(element).collect())
            }
            _ => Value::Null,
        }
    }
}

impl Ctx {
    pub fn call(&self, caller: Caller, command: &CStr, args: &[&Str]) -> Result<Reply<'_>, CallError> {
        self.assert_no_key_open();
        let format = match caller {
            Caller::QuietUser if self.calls_as_user() => c"Cv",
            Caller::PropagatingUser if self.calls_as_user() => c"!Cv",
            Caller::Quiet | Caller::QuietUser => c"v",
            Caller::Propagating | Caller::PropagatingUser => c"!v",
        };
        // SAFETY: `v` consumes exactly a vector of strings and its length, and no key is open.
        let reply = callbacks::as_own_call(self, || unsafe {
            api!(RedisModule_Call)(self.raw, command.as_ptr(), format.as_ptr(), args.as_ptr(), args.len())
        });
        let Some(reply) = NonNull::new(reply) else {
            return Err(match io::Error::last_os_error().raw_os_error() {
                Some(libc::ENOENT) => CallError::Unknown,
                Some(libc::EINVAL) => CallError::Arity,
                Some(libc::EACCES) => CallError::Denied,
                Some(libc::ENOTSUP) => CallError::NoUser,
                _ => CallError::Cluster,
            });
        };
        Ok(Reply(reply, PhantomData))
    }

    /// [`Self::call`] for an administrative command with fixed arguments.
    pub fn ask(&self, command: &CStr, args: &[&[u8]]) -> Result<Reply<'_>, CallError> {
        let args: Vec<_> = args.iter().map(|arg| self.string(arg)).collect();
        self.call(Caller::Quiet, command, &args.iter().map(|arg| &**arg).collect::<Vec<_>>())
    }

    /// Whether the server has this command, which must be one that takes arguments.
    pub fn has_command(&self, command: &CStr) -> bool {
        self.call(Caller::Quiet, command, &[]).err() != Some(CallError::Unknown)
    }

    pub fn calls_as_user(&self) -> bool {
        self.version() >= CALLS_AS_USER
    }

    pub(super) fn has_user(&self) -> bool {
        self.calls_as_user() && self.call(Caller::QuietUser, c"", &[]).err() != Some(CallError::NoUser)
    }

    /// Runs `work` with the cluster's checks off, so that calls reach keys while it is down or their slot is importing.
    pub fn ignoring_slots<R>(&self, work: impl FnOnce() -> R) -> R {
        struct Restore<'a>(&'a Ctx);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                // SAFETY: this only stores the flags.
                unsafe { api!(RedisModule_SetClusterFlags)(self.0.raw, 0) }
            }
        }
        let _restore = Restore(self);
        // SAFETY: this only stores the flags.
        unsafe { api!(RedisModule_SetClusterFlags)(self.raw, raw::REDISMODULE_CLUSTER_FLAG_NO_REDIRECTION.into()) };
        work()
    }
}
