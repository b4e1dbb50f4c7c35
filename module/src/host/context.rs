//! The handle through which one callback reaches the server.

use std::cell::Cell;
use std::ffi::CStr;
use std::fmt::Display;
use std::ptr;

use redis_module::raw;

use super::{OwnedStr, Str, callbacks};
use crate::index::{Db, Millis};

pub struct Ctx {
    pub(super) raw: *mut raw::RedisModuleCtx,
    pub(super) key_open: Cell<bool>,
    /// The command being filtered, if this is the filter's context.
    pub(super) filtered: Cell<*mut raw::RedisModuleCommandFilterCtx>,
}

/// The state of the server, and of the client if there is one.
#[derive(Clone, Copy)]
pub struct Flags(u32);

impl Flags {
    fn any(self, bits: u32) -> bool {
        self.0 & bits != 0
    }

    pub fn in_script(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_LUA)
    }

    pub fn in_script_or_transaction(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_LUA | raw::REDISMODULE_CTX_FLAGS_MULTI)
    }

    pub fn loading(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_LOADING)
    }

    /// A primary that is not loading: the only server that decides when a field goes.
    pub fn leads(self) -> bool {
        !self.any(raw::REDISMODULE_CTX_FLAGS_SLAVE | raw::REDISMODULE_CTX_FLAGS_LOADING)
    }

    pub fn writable_replica(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_SLAVE) && !self.any(raw::REDISMODULE_CTX_FLAGS_READONLY) && !self.loading()
    }

    /// The command comes from the primary or from the AOF.
    pub fn replaying(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_REPLICATED | raw::REDISMODULE_CTX_FLAGS_LOADING)
    }

    pub fn append_only(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_AOF)
    }

    pub fn cluster(self) -> bool {
        self.any(raw::REDISMODULE_CTX_FLAGS_CLUSTER)
    }
}

#[derive(Clone, Copy)]
#[repr(i32)]
pub enum EventClass {
    Generic = raw::REDISMODULE_NOTIFY_GENERIC,
    Hash = raw::REDISMODULE_NOTIFY_HASH,
}

#[derive(Clone, Copy)]
pub struct TimerId(u64);

#[derive(Clone, Copy)]
pub enum Level {
    Notice,
    Warning,
}

pub fn log(_: &Ctx, level: Level, message: impl Display) {
    let level = match level {
        Level::Notice => c"notice",
        Level::Warning => c"warning",
    };
    let message = message.to_string();
    let len = message.len().min(1024) as i32;
    // SAFETY: the format consumes exactly a length and that many bytes. The detached context names the module.
    unsafe { api!(RedisModule_Log)(callbacks::detached(), level.as_ptr(), c"%.*s".as_ptr(), len, message.as_ptr()) }
}

impl Ctx {
    /// # Safety
    /// `raw` is a context with a client, and the result is dropped before the server's call to the module returns.
    pub(super) unsafe fn new(raw: *mut raw::RedisModuleCtx) -> Self {
        Self { raw, key_open: Cell::new(false), filtered: Cell::new(ptr::null_mut()) }
    }

    pub(super) fn assert_no_key_open(&self) {
        assert!(!self.key_open.get(), "a key is still open");
    }

    /// As 0x00MMmmpp. Valkey answers with the Redis that it forked from, 7.2.
    pub fn version(&self) -> u32 {
        // SAFETY: no preconditions.
        unsafe { api!(RedisModule_GetServerVersion)() as u32 }
    }

    pub fn flags(&self) -> Flags {
        // SAFETY: the context is valid.
        Flags(unsafe { api!(RedisModule_GetContextFlags)(self.raw) } as u32)
    }

    /// Whether writes are paused, by CLIENT PAUSE or a failover. Propagating anything then crashes the server.
    pub fn paused(&self) -> bool {
        // SAFETY: no preconditions.
        unsafe { api!(RedisModule_AvoidReplicaTraffic)() != 0 }
    }

    pub fn wall_clock(&self) -> Millis {
        // SAFETY: no preconditions.
        unsafe { api!(RedisModule_Milliseconds)() as Millis }
    }

    /// Used memory as a share of `maxmemory`, or zero without a limit.
    pub fn memory_ratio(&self) -> f32 {
        // SAFETY: no preconditions.
        unsafe { api!(RedisModule_GetUsedMemoryRatio)() }
    }

    pub fn db(&self) -> Db {
        // SAFETY: the context has a client.
        unsafe { api!(RedisModule_GetSelectedDb)(self.raw) as Db }
    }

    /// False if there is no such database. In a client's command this is that client's SELECT.
    pub fn select(&self, db: Db) -> bool {
        // SAFETY: the context has a client, and the server checks the range.
        unsafe { api!(RedisModule_SelectDb)(self.raw, db as i32) == 0 }
    }

    pub fn db_size(&self) -> u64 {
        // SAFETY: the context has a client.
        unsafe { api!(RedisModule_DbSize)(self.raw) }
    }

    pub fn client_id(&self) -> u64 {
        // SAFETY: the context is valid.
        unsafe { api!(RedisModule_GetClientId)(self.raw) }
    }

    /// The ACL user that runs this command. None for the server's own clients, and inside scripts before Redis 7.0.5.
    pub fn user_name(&self) -> Option<OwnedStr> {
        // SAFETY: the strings are ours. `GetCurrentUserName` crashes if there is no user, which is ruled out first.
        unsafe {
            OwnedStr::from_raw(api!(RedisModule_GetClientUserNameById)(self.raw, self.client_id())).or_else(|| {
                self.has_user().then(|| OwnedStr::from_raw(api!(RedisModule_GetCurrentUserName)(self.raw)))?
            })
        }
    }

    /// Whether this command's user may run `command`, name first. Only from Redis 7.0.
    pub fn user_may_run(&self, command: &[&Str]) -> bool {
        let Some(name) = self.user_name() else { return true };
        // SAFETY: the server only reads the arguments, and the handle to the user is ours to free.
        unsafe {
            let user = api!(RedisModule_GetModuleUserFromUserName)(name.raw());
            if user.is_null() {
                return false;
            }
            let (argv, argc) = (command.as_ptr().cast_mut().cast(), command.len() as i32);
            let allowed = api!(RedisModule_ACLCheckCommandPermissions)(user, argv, argc) == 0;
            api!(RedisModule_FreeModuleUser)(user);
            allowed
        }
    }

    /// Trips WATCH and invalidates client-side caches.
    pub fn signal_modified(&self, key: &Str) {
        // SAFETY: the context has a client.
        unsafe { api!(RedisModule_SignalModifiedKey)(self.raw, key.raw()) };
    }

    /// Whether `notify-keyspace-events` includes this class.
    pub fn publishes(&self, class: EventClass) -> bool {
        // SAFETY: no preconditions.
        unsafe { api!(RedisModule_GetNotifyKeyspaceEvents)() & class as i32 != 0 }
    }

    /// Fires a keyspace event, for clients and other modules.
    pub fn notify(&self, class: EventClass, event: &'static CStr, key: &Str) {
        self.assert_no_key_open();
        // SAFETY: the context has a client, and no open key for a handler to invalidate.
        callbacks::as_own_event(self, event, || unsafe {
            api!(RedisModule_NotifyKeyspaceEvent)(self.raw, class as i32, event.as_ptr(), key.raw())
        });
    }

    pub fn publish(&self, channel: &[u8], message: &[u8]) {
        let (channel, message) = (self.string(channel), self.string(message));
        // SAFETY: both strings outlive the call.
        unsafe { api!(RedisModule_PublishMessage)(self.raw, channel.raw(), message.raw()) };
    }

    /// Sends a command to the replicas and the AOF, and counts a change towards the next save.
    pub fn replicate(&self, command: &CStr, args: &[&Str]) {
        // SAFETY: `v` consumes exactly a vector of strings and its length.
        unsafe { api!(RedisModule_Replicate)(self.raw, command.as_ptr(), c"v".as_ptr(), args.as_ptr(), args.len()) };
    }

    /// The same for the command that is running, as it was sent. Only for a command's own context.
    pub fn replicate_verbatim(&self) {
        // SAFETY: the context has a client.
        unsafe { api!(RedisModule_ReplicateVerbatim)(self.raw) };
    }

    /// Calls [`Module::timer`](super::Module::timer) once, after this many milliseconds.
    pub fn start_timer(&self, delay: Millis) -> TimerId {
        // SAFETY: the callback takes no data.
        TimerId(unsafe {
            api!(RedisModule_CreateTimer)(self.raw, delay as i64, Some(callbacks::timer), ptr::null_mut())
        })
    }

    /// Stops a timer that has not begun to fire.
    pub fn stop_timer(&self, timer: TimerId) {
        // SAFETY: an unknown id is an error, not a fault.
        unsafe { api!(RedisModule_StopTimer)(self.raw, timer.0, ptr::null_mut()) };
    }

    /// Keeps the event loop from sleeping before the next timer.
    ///
    /// The server waits at least a millisecond after a module timer, whatever the next one asks for, unless a new timer
    /// is earlier than all others, the running one included. So this starts one in the past, and stops it again.
    pub fn stay_awake(&self) {
        // SAFETY: as in `start_timer`.
        let past = unsafe { api!(RedisModule_CreateTimer)(self.raw, -100, Some(callbacks::timer), ptr::null_mut()) };
        self.stop_timer(TimerId(past));
    }

    /// A field of an INFO section, if it is there.
    pub fn server_info(&self, section: &CStr, field: &CStr) -> Option<String> {
        // SAFETY: the value belongs to `info`, and is copied before that is freed.
        unsafe {
            let info = api!(RedisModule_GetServerInfo)(self.raw, section.as_ptr());
            let value = api!(RedisModule_ServerInfoGetFieldC)(info, field.as_ptr());
            let value = (!value.is_null()).then(|| CStr::from_ptr(value).to_string_lossy().into_owned());
            api!(RedisModule_FreeServerInfo)(self.raw, info);
            value
        }
    }
}
