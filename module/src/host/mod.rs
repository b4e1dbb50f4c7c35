//! Safe wrappers over the server's module API: the only unsafe code in the crate.
//!
//! They rest on three contracts.
//!
//! 1. **The lock.** The server calls a module only while it holds its global lock, and the API may be used only then.
//!    A [`Ctx`], a [`Str`] and the like are made only inside such a call and cannot be sent to another thread, so
//!    holding one proves it.
//! 2. **Open keys.** A [`Key`] points at a value, which a command or an event handler could free. A context therefore
//!    refuses, by a panic, to run either while it has a key open.
//!    In the filter, [`Ctx::can_open_keys`] has to be asked before anything that opens one.
//! 3. **Panics.** Every function that the server calls catches them, and logs them.
//!
//! Opening a key, calling a command, creating a key and firing an event can each re-enter the [`Module`], so it must
//! not hold a `RefCell` borrow across them.
#![allow(unsafe_code)]

/// The API function of this name. Those that some supported server lacks are read from `raw` instead.
macro_rules! api {
    ($name:ident) => {{ redis_module::raw::$name }.unwrap_or_else(|| $crate::host::lacks(stringify!($name)))};
}

#[cold]
fn lacks(function: &str) -> ! {
    panic!("the server lacks {function}")
}

#[cfg(not(test))]
mod alloc;
mod call;
mod callbacks;
mod context;
mod filter;
mod info;
mod key;
mod load;
mod machine;
mod rdb;
mod reply;
mod string;

use std::ffi::CStr;

pub use call::{CallError, Caller, Reply, Value};
pub use context::{Ctx, EventClass, Flags, Level, TimerId, log};
pub use filter::Pending;
pub use info::InfoSection;
pub use key::{Key, KeyKind};
pub use machine::{is_surely_future, prefetch};
pub use rdb::{RdbReader, RdbWriter, saved_size};
pub use reply::Error;
pub use string::{OwnedStr, Str};

use crate::index::Db;

/// The one [`Module`]. A trait object would keep the filter from being compiled into its callback.
type Loaded = crate::state::Lapse;

/// What the server can ask of the module.
pub trait Module {
    /// What to register. The module is not called again until its settings have been applied.
    fn manifest(&self, ctx: &Ctx) -> Manifest;
    fn configure(&self, name: &str, value: &str) -> Result<(), String>;
    /// The last chance to refuse the load.
    fn start(&self, ctx: &Ctx) -> Result<(), String>;

    /// Runs the command that was registered with this `id`. Its arity has been checked.
    fn command(&self, ctx: &Ctx, id: usize, args: &[&Str]) -> Result<(), Error>;
    /// Sees every command but the module's own calls, before the server checks, queues or runs it.
    fn filter(&self, ctx: &Ctx, command: &mut Pending);
    /// Sees every generic, expiry, eviction and load event but the module's own.
    fn key_event(&self, ctx: &Ctx, db: Db, event: &[u8], key: &Str);
    /// After [`Ctx::follow_hash_events`], it also sees those for which this holds.
    fn wants_hash_event(&self, key: &Str) -> bool;
    fn server_event(&self, ctx: &Ctx, event: ServerEvent);
    fn timer(&self, ctx: &Ctx);
    fn info(&self, ctx: &Ctx, section: &mut InfoSection);

    /// Writes the aux record, often in a forked child.
    fn save(&self, output: &mut RdbWriter);
    fn load(&self, ctx: &Ctx, version: u32, input: &mut RdbReader) -> Result<(), String>;
    /// Reads a parcel: a value of the module's type, which is being restored as `key`.
    fn receive(&self, ctx: &Ctx, key: &Str, version: u32, input: &mut RdbReader) -> Result<(), String>;
}

pub struct Manifest {
    pub commands: Vec<(usize, &'static CommandSpec)>,
    pub settings: Vec<SettingSpec>,
    /// The name and encoding version of the data type that aux records and parcels belong to.
    pub data_type: (&'static CStr, u32),
    /// Whether the module follows key events and writes aux records.
    pub follows_keys: bool,
}

pub struct CommandSpec {
    pub name: &'static CStr,
    /// As in COMMAND INFO: the number of arguments, name included, or minus the least.
    pub arity: i32,
    pub flags: &'static CStr,
    pub acl_categories: &'static CStr,
    /// What the command does with its first argument, if that is a key.
    pub key: Option<KeyUse>,
    pub summary: &'static CStr,
}

#[derive(Clone, Copy, PartialEq)]
pub enum KeyUse {
    Read,
    Update,
    Insert,
    ReadUpdate,
    ReadDelete,
}

pub struct SettingSpec {
    pub name: &'static str,
    pub value: String,
    /// Whether CONFIG SET may change it.
    pub mutable: bool,
}

#[derive(Clone, Copy)]
pub enum ServerEvent {
    /// The server's periodic housekeeping, `hz` times a second.
    Cron,
    /// One database, or all, is about to be emptied.
    Flush(Option<Db>),
    SwapDb(Db, Db),
    RoleChanged,
    Forked,
    OtherModuleLoaded,
    Load(LoadEvent),
}

#[derive(Clone, Copy)]
pub enum LoadEvent {
    /// An RDB or AOF has been loaded whole.
    Ended,
    /// Redis 6.2 sets its data aside for a diskless load, and then either takes it back or drops it.
    BackupCreated,
    BackupRestored,
    BackupDiscarded,
    /// Later servers load beside their data, and then either swap the two or drop the new.
    StagingStarted,
    StagingCompleted,
    StagingAborted,
}
