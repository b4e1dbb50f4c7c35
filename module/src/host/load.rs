//! The module's entry point: builds it, and registers what its manifest lists.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::{mem, ptr};

use redis_module::raw::{self, RedisModuleCtx, RedisModuleString};

use super::callbacks::{self, ERR, INTERNAL, MAX_COMMANDS, OK, SHARED};
use super::{CommandSpec, Ctx, KeyUse, Manifest, Module, OwnedStr, SettingSpec, Str};

const OLDEST_SERVER: u32 = 0x06_02_00;

const OPTIONS: u32 = raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
    | raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED
    | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD;

/// Without it Valkey 9 refuses CLUSTER MIGRATESLOTS. The module keeps nothing there that would have to move.
const VALKEY_ATOMIC_SLOT_MIGRATION: u32 = 1 << 5;

/// Not strings, lists or sets: each event costs a SET a tenth of its time, so the filter watches for those instead.
const KEY_EVENTS: c_int = raw::REDISMODULE_NOTIFY_GENERIC
    | raw::REDISMODULE_NOTIFY_EXPIRED
    | raw::REDISMODULE_NOTIFY_EVICTED
    | raw::REDISMODULE_NOTIFY_LOADED;

/// A command's callback is not told which command it is, so each has its own.
const COMMANDS: [raw::RedisModuleCmdFunc; MAX_COMMANDS] = {
    macro_rules! callbacks {
        ($($id:literal)*) => { [$(Some(callbacks::command::<$id>)),*] };
    }
    callbacks!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19)
};

#[unsafe(no_mangle)]
unsafe extern "C" fn RedisModule_OnLoad(
    raw: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: the server passes a context with a client and the module's arguments. Init binds the API.
    unsafe {
        let api_version = raw::REDISMODULE_APIVER_1 as c_int;
        if raw::Export_RedisModule_Init(raw, crate::NAME.as_ptr(), crate::version_number(), api_version) != OK {
            return ERR;
        }
        // The module is named in the log through this context, until it has one that lasts.
        SHARED.detached.set(raw);
        let loaded = callbacks::guard(raw, |ctx| callbacks::logged(ctx, load(ctx, Str::from_argv(argv, argc))));
        if loaded == Some(true) { OK } else { ERR }
    }
}

/// A server cannot undo every registration, so whatever may fail comes first.
fn load(ctx: &Ctx, args: &[&Str]) -> Result<(), String> {
    // SAFETY: the API's pointers are written only by Init, which has returned.
    if unsafe { raw::RedisModule_GetServerVersion }.is_none() || ctx.version() < OLDEST_SERVER {
        return Err("Lapse needs Redis 6.2 or later".into());
    }
    let module = &*Box::leak(Box::new(crate::build(ctx, args)?));
    SHARED.module.set(Some(module));
    let manifest = module.manifest(ctx);
    register_settings(ctx, &manifest.settings)?;
    module.start(ctx)?;
    register_data_type(ctx, &manifest)?;
    for &(id, spec) in &manifest.commands {
        SHARED.commands[id].set(Some(spec));
        register_command(ctx, spec, COMMANDS[id])?;
    }
    let internal = CommandSpec {
        name: INTERNAL,
        arity: 1,
        flags: c"no-monitor no-slowlog deny-script",
        acl_categories: c"admin",
        key: None,
        summary: c"For the module's own use.",
    };
    register_command(ctx, &internal, Some(callbacks::internal))?;
    register_hooks(ctx, &manifest);
    Ok(())
}

fn register_hooks(ctx: &Ctx, manifest: &Manifest) {
    let valkey = ctx.server_info(c"server", c"valkey_version").is_some();
    let options = OPTIONS | if valkey && !manifest.follows_keys { VALKEY_ATOMIC_SLOT_MIGRATION } else { 0 };
    // SAFETY: the callbacks have the signatures that the server expects. An event that it lacks is refused, harmlessly.
    unsafe {
        SHARED.detached.set(api!(RedisModule_GetDetachedThreadSafeContext)(ctx.raw));
        api!(RedisModule_SetModuleOptions)(ctx.raw, options as c_int);
        api!(RedisModule_RegisterInfoFunc)(ctx.raw, Some(callbacks::info));
        api!(RedisModule_RegisterCommandFilter)(ctx.raw, Some(callbacks::filter), 0);
        for id in callbacks::SERVER_EVENTS {
            let event = raw::RedisModuleEvent { id, dataver: 1 };
            api!(RedisModule_SubscribeToServerEvent)(ctx.raw, event, Some(callbacks::server_event));
        }
        if manifest.follows_keys {
            api!(RedisModule_SubscribeToKeyspaceEvents)(ctx.raw, KEY_EVENTS, Some(callbacks::key_event));
        }
    }
}

impl Ctx {
    /// Adds the hash events to those that [`Module::key_event`](super::Module::key_event) sees. It cannot be undone.
    pub fn follow_hash_events(&self) {
        let class = raw::REDISMODULE_NOTIFY_HASH;
        // SAFETY: the callback has the signature that the server expects.
        unsafe { api!(RedisModule_SubscribeToKeyspaceEvents)(self.raw, class, Some(callbacks::hash_event)) };
    }
}

fn register_data_type(ctx: &Ctx, manifest: &Manifest) -> Result<(), String> {
    let (name, version) = manifest.data_type;
    let mut methods = raw::RedisModuleTypeMethods {
        version: 2,
        rdb_load: Some(callbacks::load_parcel),
        rdb_save: Some(callbacks::save_parcel),
        free: Some(callbacks::free_parcel),
        aux_load: Some(callbacks::load_aux),
        aux_save: if manifest.follows_keys { Some(callbacks::save_aux) } else { None },
        aux_save_triggers: raw::REDISMODULE_AUX_AFTER_RDB as c_int,
        // SAFETY: the other members are optional callbacks, for which zero is `None`.
        ..unsafe { mem::zeroed() }
    };
    // SAFETY: the server copies the methods.
    SHARED
        .data_type
        .set(unsafe { api!(RedisModule_CreateDataType)(ctx.raw, name.as_ptr(), version as c_int, &mut methods) });
    if SHARED.data_type.get().is_null() { Err(format!("Cannot register the data type {name:?}")) } else { Ok(()) }
}

fn register_command(ctx: &Ctx, spec: &CommandSpec, callback: raw::RedisModuleCmdFunc) -> Result<(), String> {
    let (name, key) = (spec.name.as_ptr(), c_int::from(spec.key.is_some()));
    // SAFETY: the server copies the strings. Later calls exist only on servers that have `GetCommand`.
    unsafe {
        if api!(RedisModule_CreateCommand)(ctx.raw, name, callback, spec.flags.as_ptr(), key, key, key) != OK {
            return Err(format!("Cannot register the command {:?}", spec.name));
        }
        if let Some(get_command) = raw::RedisModule_GetCommand {
            let command = get_command(ctx.raw, name);
            describe(command, spec);
            if let Some(set_categories) = raw::RedisModule_SetCommandACLCategories {
                set_categories(command, spec.acl_categories.as_ptr());
            }
        }
    }
    Ok(())
}

/// Gives the server a command's arity and key permissions.
///
/// # Safety
/// `command` is one of the module's.
unsafe fn describe(command: *mut raw::RedisModuleCommand, spec: &CommandSpec) {
    use raw::{REDISMODULE_CMD_KEY_ACCESS as ACCESS, REDISMODULE_CMD_KEY_RW as RW};
    let version = raw::RedisModuleCommandInfoVersion {
        version: 1,
        sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
        sizeof_keyspec: size_of::<raw::RedisModuleCommandKeySpec>(),
        sizeof_arg: size_of::<raw::RedisModuleCommandArg>(),
    };
    // SAFETY: in these structures zero means "not given", and ends the list of key specs. The server copies them.
    unsafe {
        let mut key_specs: [raw::RedisModuleCommandKeySpec; 2] = mem::zeroed();
        let mut info: raw::RedisModuleCommandInfo = mem::zeroed();
        (info.version, info.summary, info.arity) = (&version, spec.summary.as_ptr(), spec.arity);
        if let Some(key) = spec.key {
            key_specs[0].flags = u64::from(match key {
                KeyUse::Read => raw::REDISMODULE_CMD_KEY_RO | ACCESS,
                KeyUse::Update => RW | raw::REDISMODULE_CMD_KEY_UPDATE,
                KeyUse::Insert => RW | raw::REDISMODULE_CMD_KEY_INSERT,
                KeyUse::ReadUpdate => RW | ACCESS | raw::REDISMODULE_CMD_KEY_UPDATE,
                KeyUse::ReadDelete => RW | ACCESS | raw::REDISMODULE_CMD_KEY_DELETE,
            });
            key_specs[0].begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
            key_specs[0].bs.index.pos = 1;
            info.key_specs = key_specs.as_mut_ptr();
        }
        api!(RedisModule_SetCommandInfo)(command, &info);
    }
}

/// A setting as CONFIG GET shows it.
struct Setting {
    name: &'static str,
    value: RefCell<OwnedStr>,
}

/// Offers the settings to CONFIG and to redis.conf, on the servers that allow it.
fn register_settings(ctx: &Ctx, settings: &[SettingSpec]) -> Result<(), String> {
    // SAFETY: the server copies the strings, and each `Setting` is leaked for its callbacks.
    unsafe {
        let Some(register) = raw::RedisModule_RegisterStringConfig else { return Ok(()) };
        for spec in settings {
            let c_string = |text: &str| CString::new(text).map_err(|error| error.to_string());
            let (name, value) = (c_string(spec.name)?, c_string(&spec.value)?);
            let flags = if spec.mutable { 0 } else { raw::REDISMODULE_CONFIG_IMMUTABLE };
            let setting = Box::into_raw(Box::new(Setting { name: spec.name, value: ctx.string(&spec.value).into() }));
            register(ctx.raw, name.as_ptr(), value.as_ptr(), flags, Some(get), Some(set), None, setting.cast());
        }
        if api!(RedisModule_LoadConfigs)(ctx.raw) == OK { Ok(()) } else { Err("A setting is not valid".into()) }
    }
}

unsafe extern "C" fn get(_: *const c_char, setting: *mut c_void) -> *mut RedisModuleString {
    // SAFETY: this is the pointer that was registered. The server only reads the string.
    unsafe { &*setting.cast::<Setting>() }.value.borrow().raw()
}

unsafe extern "C" fn set(
    _: *const c_char,
    value: *mut RedisModuleString,
    setting: *mut c_void,
    error: *mut *mut RedisModuleString,
) -> c_int {
    // SAFETY: `setting` is the pointer that was registered, and the server frees a string left in `error`.
    unsafe {
        let (setting, value) = (&*setting.cast::<Setting>(), Str::from_raw(value).bytes());
        let accepted = callbacks::enter(callbacks::detached(), |module, ctx| {
            let result = module.configure(setting.name, &String::from_utf8_lossy(value));
            match &result {
                Ok(()) => *setting.value.borrow_mut() = ctx.string(value),
                Err(cause) => ptr::write(error, ctx.string(cause).into_raw()),
            }
            result.is_ok()
        });
        if accepted == Some(true) { OK } else { ERR }
    }
}
