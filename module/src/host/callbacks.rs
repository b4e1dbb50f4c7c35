//! The functions that the server calls, and the state that they share.

use std::any::Any;
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleIO, RedisModuleString};

use super::{
    Caller, CommandSpec, Ctx, Error, InfoSection, Level, LoadEvent, Loaded, Module, Pending, RdbReader, RdbWriter,
    ServerEvent, Str, log,
};
use crate::index::Db;

pub(super) const OK: c_int = raw::REDISMODULE_OK as c_int;
pub(super) const ERR: c_int = raw::REDISMODULE_ERR as c_int;

/// The command inside which [`Ctx::in_command`] runs its work.
pub(super) const INTERNAL: &CStr = c"lapse.internal";
pub(super) const MAX_COMMANDS: usize = 20;

type Work = *mut dyn FnMut(&Ctx);

/// The server's callbacks carry no pointer of ours, so they meet here.
pub(super) struct Shared {
    pub module: Cell<Option<&'static Loaded>>,
    /// A context with a client of its own, for the callbacks that get none.
    pub detached: Cell<*mut RedisModuleCtx>,
    pub data_type: Cell<*mut raw::RedisModuleType>,
    pub commands: [Cell<Option<&'static CommandSpec>>; MAX_COMMANDS],
    own_call: Cell<bool>,
    own_event: Cell<*const c_char>,
    work: Cell<Option<Work>>,
}

// SAFETY: only callbacks, and functions that take a `Ctx`, reach it: all of them hold the server's lock.
unsafe impl Sync for Shared {}

pub(super) static SHARED: Shared = Shared {
    module: Cell::new(None),
    detached: Cell::new(ptr::null_mut()),
    data_type: Cell::new(ptr::null_mut()),
    commands: [const { Cell::new(None) }; MAX_COMMANDS],
    own_call: Cell::new(false),
    own_event: Cell::new(ptr::null()),
    work: Cell::new(None),
};

pub(super) fn detached() -> *mut RedisModuleCtx {
    SHARED.detached.get()
}

pub(super) fn data_type() -> *mut raw::RedisModuleType {
    SHARED.data_type.get()
}

/// Hides the command that `call` runs from the filter, but not those that other modules run in response.
pub(super) fn as_own_call<R>(_: &Ctx, call: impl FnOnce() -> R) -> R {
    SHARED.own_call.set(true);
    let result = call();
    SHARED.own_call.set(false);
    result
}

/// Hides the event that `notify` fires from the module. The server passes the name on by its address.
pub(super) fn as_own_event<R>(_: &Ctx, event: &CStr, notify: impl FnOnce() -> R) -> R {
    let outer = SHARED.own_event.replace(event.as_ptr());
    let result = notify();
    SHARED.own_event.set(outer);
    result
}

impl Ctx {
    /// Runs `work` inside a command of its own, which is where the server expects changes to come from. Made straight
    /// from a filter, they would trip its assertions about propagation.
    pub fn in_command(&self, work: impl FnOnce(&Ctx)) {
        let mut work = Some(work);
        let mut once = |ctx: &Ctx| work.take().map_or((), |work| work(ctx));
        // SAFETY: this only erases the lifetime, and the pointer is withdrawn before `once` goes out of scope.
        let erased = unsafe { std::mem::transmute::<&mut dyn FnMut(&Ctx), Work>(&mut once) };
        self.assert_no_key_open();
        SHARED.work.set(Some(erased));
        drop(self.call(Caller::Propagating, INTERNAL, &[]));
        SHARED.work.set(None);
    }
}

/// Runs a callback's body, and stops a panic in it. None if there was one.
///
/// # Safety
/// The server is calling the module, and `raw` is a context with a client.
pub(super) unsafe fn guard<R>(raw: *mut RedisModuleCtx, body: impl FnOnce(&Ctx) -> R) -> Option<R> {
    // SAFETY: the caller's promise; the context does not outlive this function.
    let ctx = unsafe { Ctx::new(raw) };
    panic::catch_unwind(AssertUnwindSafe(|| body(&ctx))).map_err(|panic| report(&ctx, panic)).ok()
}

#[cold]
fn report(ctx: &Ctx, panic: Box<dyn Any + Send>) {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    log(ctx, Level::Warning, format_args!("Internal error, please report it: {}", text.unwrap_or("a panic")));
}

/// [`guard`] for the callbacks that are registered once the module exists.
pub(super) unsafe fn enter<R>(raw: *mut RedisModuleCtx, body: impl FnOnce(&Loaded, &Ctx) -> R) -> Option<R> {
    let module = SHARED.module.get()?;
    // SAFETY: the caller's promise.
    unsafe { guard(raw, |ctx| body(module, ctx)) }
}

pub(super) unsafe extern "C" fn command<const ID: usize>(
    raw: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: these are a command's context and arguments.
    unsafe { dispatch(ID, raw, Str::from_argv(argv, argc)) }
    OK
}

unsafe fn dispatch(id: usize, raw: *mut RedisModuleCtx, args: &[&Str]) {
    let run = |module: &Loaded, ctx: &Ctx| {
        let spec = SHARED.commands[id].get().expect("the command was registered");
        // Redis 6.2 cannot be told a module command's arity.
        let fits = if spec.arity < 0 { args.len() as i32 >= -spec.arity } else { args.len() as i32 == spec.arity };
        if fits { module.command(ctx, id, args) } else { Err(Error::arity(spec.name)) }
    };
    // SAFETY: the caller passes a command's context.
    unsafe {
        let result = enter(raw, run).unwrap_or_else(|| Err(Error::new("ERR internal error in lapse, see the log")));
        if let Err(error) = result {
            Ctx::new(raw).reply_error(&error);
        }
    }
}

pub(super) unsafe extern "C" fn internal(raw: *mut RedisModuleCtx, _: *mut *mut RedisModuleString, _: c_int) -> c_int {
    // SAFETY: this is a command's context, and `in_command` keeps the work alive while it is on offer.
    unsafe {
        guard(raw, |ctx| match SHARED.work.take() {
            Some(work) => (*work)(ctx),
            None => ctx.reply_error(&Error::new("ERR this command is for the module's own use")),
        })
    };
    OK
}

pub(super) unsafe extern "C" fn filter(command: *mut raw::RedisModuleCommandFilterCtx) {
    if !SHARED.own_call.replace(false) {
        // SAFETY: this is the filter call that `command` belongs to.
        unsafe { enter(detached(), |module, ctx| module.filter(ctx, &mut Pending::new(ctx, command))) };
    }
}

/// The module gets the detached context. On Redis 6.2 what that propagates comes before the command that fired the
/// event, as it always does on later servers; through the event's own it would come before or after.
#[inline(never)]
pub(super) unsafe extern "C" fn key_event(
    raw: *mut RedisModuleCtx,
    _class: c_int,
    event: *const c_char,
    key: *mut RedisModuleString,
) -> c_int {
    if event != SHARED.own_event.get() {
        // SAFETY: the server passes a context with the event's database, a C string and a string.
        unsafe {
            let (db, event, key) = (Ctx::new(raw).db(), CStr::from_ptr(event).to_bytes(), Str::from_raw(key));
            enter(detached(), |module, ctx| module.key_event(ctx, db, event, key));
        }
    }
    OK
}

/// Every HSET on the server comes through here, and most concern nobody.
pub(super) unsafe extern "C" fn hash_event(
    raw: *mut RedisModuleCtx,
    class: c_int,
    event: *const c_char,
    key: *mut RedisModuleString,
) -> c_int {
    // SAFETY: these are the arguments of a key event.
    unsafe {
        let is_wanted = enter(raw, |module, _| module.wants_hash_event(Str::from_raw(key)));
        if is_wanted == Some(false) { OK } else { key_event(raw, class, event, key) }
    }
}

pub(super) const SERVER_EVENTS: [u64; 9] = [
    raw::REDISMODULE_EVENT_CRON_LOOP,
    raw::REDISMODULE_EVENT_FLUSHDB,
    raw::REDISMODULE_EVENT_SWAPDB,
    raw::REDISMODULE_EVENT_LOADING,
    raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
    raw::REDISMODULE_EVENT_FORK_CHILD,
    raw::REDISMODULE_EVENT_MODULE_CHANGE,
    raw::REDISMODULE_EVENT_REPL_BACKUP,
    raw::REDISMODULE_EVENT_REPL_ASYNC_LOAD,
];

pub(super) unsafe extern "C" fn server_event(
    raw: *mut RedisModuleCtx,
    event: raw::RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    use raw::*;
    let event = match (event.id, subevent) {
        (REDISMODULE_EVENT_CRON_LOOP, _) => ServerEvent::Cron,
        (REDISMODULE_EVENT_FLUSHDB, REDISMODULE_SUBEVENT_FLUSHDB_START) => {
            // SAFETY: this is the event's documented data.
            ServerEvent::Flush(Db::try_from(unsafe { &*data.cast::<RedisModuleFlushInfo>() }.dbnum).ok())
        }
        (REDISMODULE_EVENT_SWAPDB, _) => {
            // SAFETY: this is the event's documented data.
            let swap = unsafe { &*data.cast::<RedisModuleSwapDbInfo>() };
            ServerEvent::SwapDb(swap.dbnum_first as Db, swap.dbnum_second as Db)
        }
        (REDISMODULE_EVENT_LOADING, REDISMODULE_SUBEVENT_LOADING_ENDED) => ServerEvent::Load(LoadEvent::Ended),
        (REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, _) => ServerEvent::RoleChanged,
        (REDISMODULE_EVENT_FORK_CHILD, REDISMODULE_SUBEVENT_FORK_CHILD_BORN) => ServerEvent::Forked,
        (REDISMODULE_EVENT_MODULE_CHANGE, REDISMODULE_SUBEVENT_MODULE_LOADED) => ServerEvent::OtherModuleLoaded,
        (REDISMODULE_EVENT_REPL_BACKUP, REDISMODULE_SUBEVENT_REPL_BACKUP_CREATE) => {
            ServerEvent::Load(LoadEvent::BackupCreated)
        }
        (REDISMODULE_EVENT_REPL_BACKUP, REDISMODULE_SUBEVENT_REPL_BACKUP_RESTORE) => {
            ServerEvent::Load(LoadEvent::BackupRestored)
        }
        (REDISMODULE_EVENT_REPL_BACKUP, REDISMODULE_SUBEVENT_REPL_BACKUP_DISCARD) => {
            ServerEvent::Load(LoadEvent::BackupDiscarded)
        }
        (REDISMODULE_EVENT_REPL_ASYNC_LOAD, REDISMODULE_SUBEVENT_REPL_ASYNC_LOAD_STARTED) => {
            ServerEvent::Load(LoadEvent::StagingStarted)
        }
        (REDISMODULE_EVENT_REPL_ASYNC_LOAD, REDISMODULE_SUBEVENT_REPL_ASYNC_LOAD_COMPLETED) => {
            ServerEvent::Load(LoadEvent::StagingCompleted)
        }
        (REDISMODULE_EVENT_REPL_ASYNC_LOAD, REDISMODULE_SUBEVENT_REPL_ASYNC_LOAD_ABORTED) => {
            ServerEvent::Load(LoadEvent::StagingAborted)
        }
        _ => return,
    };
    // SAFETY: an event's context has a client.
    unsafe { enter(raw, |module, ctx| module.server_event(ctx, event)) };
}

pub(super) unsafe extern "C" fn timer(raw: *mut RedisModuleCtx, _: *mut c_void) {
    // SAFETY: a timer's context has a client.
    unsafe { enter(raw, |module, ctx| module.timer(ctx)) };
}

pub(super) unsafe extern "C" fn info(info: *mut raw::RedisModuleInfoCtx, _for_crash_report: c_int) {
    // SAFETY: this is the callback that `info` belongs to.
    unsafe {
        if let Some(mut section) = InfoSection::begin(info) {
            enter(detached(), |module, ctx| module.info(ctx, &mut section));
        }
    }
}

pub(super) unsafe extern "C" fn save_aux(io: *mut RedisModuleIO, _when: c_int) {
    // SAFETY: this is the callback that `io` belongs to.
    if unsafe { enter(detached(), |module, _| module.save(&mut RdbWriter::new(io))) }.is_none() {
        // A save cannot be failed from here, and half a record must not replace a good dump.
        std::process::abort();
    }
}

pub(super) unsafe extern "C" fn load_aux(io: *mut RedisModuleIO, version: c_int, _when: c_int) -> c_int {
    // SAFETY: this is the callback that `io` belongs to.
    let loaded = unsafe {
        enter(detached(), |module, ctx| logged(ctx, module.load(ctx, version as u32, &mut RdbReader::new(io))))
    };
    if loaded == Some(true) { OK } else { ERR }
}

pub(super) unsafe extern "C" fn save_parcel(io: *mut RedisModuleIO, value: *mut c_void) {
    // SAFETY: this is the callback that `io` belongs to, and the type's values are `Box<Vec<u64>>`.
    let (mut output, words) = unsafe { (RdbWriter::new(io), &*value.cast::<Vec<u64>>()) };
    words.iter().for_each(|&word| output.write(word));
}

pub(super) unsafe extern "C" fn load_parcel(io: *mut RedisModuleIO, version: c_int) -> *mut c_void {
    // SAFETY: this is the callback that `io` belongs to, and its key, if it has one, outlives it.
    let received = unsafe {
        enter(detached(), |module, ctx| {
            let key = api!(RedisModule_GetKeyNameFromIO)(io);
            !key.is_null()
                && logged(ctx, module.receive(ctx, Str::from_raw(key), version as u32, &mut RdbReader::new(io)))
        })
    };
    if received == Some(true) { Box::into_raw(Box::<Vec<u64>>::default()).cast() } else { ptr::null_mut() }
}

pub(super) unsafe extern "C" fn free_parcel(value: *mut c_void) {
    // SAFETY: the type's values are `Box<Vec<u64>>`, and the server frees each once.
    drop(unsafe { Box::from_raw(value.cast::<Vec<u64>>()) });
}

/// True on success; a failure goes to the log.
pub(super) fn logged(ctx: &Ctx, result: Result<(), String>) -> bool {
    result.map_err(|cause| log(ctx, Level::Warning, cause)).is_ok()
}
