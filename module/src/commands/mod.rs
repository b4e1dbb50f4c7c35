//! The module's commands. Each is registered unless the server has its own.

mod deadlines;
mod syntax;
mod ttl;
mod values;
mod writes;

use std::ffi::CStr;

use self::syntax::Time;
use self::writes::Original;
use crate::acl::Plain;
use crate::hash::{Indexed, Native};
use crate::host::{CommandSpec, Ctx, Error, KeyUse, Str};
use crate::index::Millis;
use crate::migrate;
use crate::state::{Lapse, Scope};

/// One use of a command.
pub struct Call<'a> {
    pub scope: &'a Scope<'a>,
    /// In lower case, as error texts have it.
    pub name: &'static CStr,
    pub key: &'a Str,
    /// What follows the key.
    pub args: &'a [&'a Str],
}

impl Call<'_> {
    /// Whether this deadline deletes a field at once. A follower waits to be told, as it does for any other.
    fn is_past(&self, deadline: Millis) -> bool {
        deadline <= self.scope.now && self.scope.flags.leads()
    }
}

#[derive(Clone, Copy)]
enum Handler {
    /// A write that stands for one of the server's, which decides its arity and who may run it.
    Write(Original),
    Expire(Time),
    Show(Time),
    Other(for<'a> fn(&Call<'a>) -> Result<(), Error>),
}

const HAS_MODULE_CATEGORIES: u32 = 0x07_02_00;

const HSTAT: &CStr = c"lapse.hstat";
/// The commands that mean nothing without the index.
const INDEX_ONLY: [&CStr; 2] = [HSTAT, migrate::COMMAND.name];

const READ: &CStr = c"readonly fast";
const WRITE: &CStr = c"write fast";
const GROW: &CStr = c"write deny-oom fast";

/// A handler that is written once for both kinds of hash.
macro_rules! either {
    ($handler:ident) => {
        |call| {
            if call.scope.lapse.native { values::$handler::<Native>(call) } else { values::$handler::<Indexed>(call) }
        }
    };
}

#[rustfmt::skip]
static COMMANDS: [(CommandSpec, Handler); 19] = {
    use Handler::*;
    use KeyUse::*;
    use Time::*;
    [
        (hash(c"hsetex", -6, GROW, Update, c"Sets fields and their TTL."), Other(either!(hsetex))),
        (hash(c"hgetex", -5, WRITE, ReadUpdate, c"Returns fields and sets their TTL."), Other(either!(hgetex))),
        (hash(c"hgetdel", -5, WRITE, ReadDelete, c"Returns fields and deletes them."), Other(either!(hgetdel))),
        (hash(c"hexpire", -6, WRITE, Update, c"Sets fields' TTL in seconds."), Expire(Seconds)),
        (hash(c"hpexpire", -6, WRITE, Update, c"Sets fields' TTL in milliseconds."), Expire(Millis)),
        (hash(c"hexpireat", -6, WRITE, Update, c"Sets fields' deadline in Unix seconds."), Expire(UnixSeconds)),
        (hash(c"hpexpireat", -6, WRITE, Update, c"Sets fields' deadline in Unix milliseconds."), Expire(UnixMillis)),
        (hash(c"httl", -5, READ, Read, c"Returns fields' TTL in seconds."), Show(Seconds)),
        (hash(c"hpttl", -5, READ, Read, c"Returns fields' TTL in milliseconds."), Show(Millis)),
        (hash(c"hexpiretime", -5, READ, Read, c"Returns fields' deadline in Unix seconds."), Show(UnixSeconds)),
        (hash(c"hpexpiretime", -5, READ, Read, c"Returns fields' deadline in Unix milliseconds."), Show(UnixMillis)),
        (hash(c"hpersist", -5, WRITE, Update, c"Removes fields' TTL."), Other(deadlines::persist)),

        (hash(c"lapse.hset", -3, GROW, Update, c"HSET, with TTLs."), Write(Original::Hset)),
        (hash(c"lapse.hmset", -3, GROW, Update, c"HMSET, with TTLs."), Write(Original::Hmset)),
        (hash(c"lapse.hsetnx", -3, GROW, Insert, c"HSETNX, with TTLs."), Write(Original::Hsetnx)),
        (hash(c"lapse.hincrby", -3, GROW, ReadUpdate, c"HINCRBY, with TTLs."), Write(Original::Hincrby)),
        (hash(c"lapse.hincrbyfloat", -3, GROW, ReadUpdate, c"HINCRBYFLOAT, with TTLs."), Write(Original::Hincrbyfloat)),

        (hash(HSTAT, 2, READ, Read, c"Counts a hash's fields, and those with a TTL."), Other(deadlines::count)),
        (migrate::COMMAND, Other(migrate::run)),
    ]
};

const fn hash(
    name: &'static CStr,
    arity: i32,
    flags: &'static CStr,
    key: KeyUse,
    summary: &'static CStr,
) -> CommandSpec {
    let acl_categories = if matches!(key, KeyUse::Read) { c"read hash fast" } else { c"write hash fast" };
    CommandSpec { name, arity, flags, acl_categories, key: Some(key), summary }
}

/// The commands to register, with their ids.
pub fn missing(lapse: &Lapse, ctx: &Ctx) -> Vec<(usize, &'static CommandSpec)> {
    let needed = |spec: &CommandSpec| !(ctx.has_command(spec.name) || lapse.native && INDEX_ONLY.contains(&spec.name));
    COMMANDS.iter().map(|(spec, _)| spec).enumerate().filter(|(_, spec)| needed(spec)).collect()
}

pub fn run(scope: &Scope, id: usize, args: &[&Str]) -> Result<(), Error> {
    let (spec, handler) = &COMMANDS[id];
    let call = Call { scope, name: spec.name, key: args[1], args: &args[2..] };
    if !matches!(handler, Handler::Write(_)) {
        check_categories(&call, spec.key)?;
    }
    match *handler {
        Handler::Write(original) => writes::write(&call, original),
        Handler::Expire(time) => deadlines::expire(&call, time),
        Handler::Show(time) => deadlines::show(&call, time),
        Handler::Other(handler) => handler(&call),
    }
}

/// Does for older servers what the `@read` and `@write` categories do from Redis 7.2.
fn check_categories(call: &Call, key: Option<KeyUse>) -> Result<(), Error> {
    let like: &[Plain] = match key {
        _ if call.scope.lapse.version >= HAS_MODULE_CATEGORIES => return Ok(()),
        None => return Ok(()),
        Some(KeyUse::Read) => &[Plain::Hget],
        Some(KeyUse::Update | KeyUse::Insert) => &[Plain::Hset],
        Some(KeyUse::ReadUpdate | KeyUse::ReadDelete) => &[Plain::Hget, Plain::Hset],
    };
    let rights = call.scope.lapse.acl.rights(call.scope);
    // A user whose rules do not start from `+@all` was given this command by name.
    let allowed = !rights.from_all || like.iter().all(|&plain| rights.may_run_on(call.scope.ctx, plain, call.key));
    if allowed { Ok(()) } else { Err(Error::denied(call.name)) }
}
