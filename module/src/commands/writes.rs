//! LAPSE.HSET and its kin: a plain write and its TTLs in one step, answered exactly as the plain write is.

use std::ffi::CStr;

use super::Call;
use super::syntax::{integer, not_an_integer};
use super::ttl::Ttl;
use crate::acl::Plain;
use crate::events::Event;
use crate::hash::{Hash, Indexed, Native, Retime, fields_of};
use crate::host::{Caller, Error, Reply, Str, Value};
use crate::propagate::keyed;
use crate::state::Scope;

#[derive(Clone, Copy, PartialEq)]
pub enum Original {
    Hset,
    Hmset,
    Hsetnx,
    Hincrby,
    Hincrbyfloat,
}

impl Original {
    fn name(self) -> &'static CStr {
        match self {
            Self::Hset => c"hset",
            Self::Hmset => c"hmset",
            Self::Hsetnx => c"hsetnx",
            Self::Hincrby => c"hincrby",
            Self::Hincrbyfloat => c"hincrbyfloat",
        }
    }

    fn plain(self) -> Plain {
        match self {
            Self::Hset => Plain::Hset,
            Self::Hmset => Plain::Hmset,
            Self::Hsetnx => Plain::Hsetnx,
            Self::Hincrby => Plain::Hincrby,
            Self::Hincrbyfloat => Plain::Hincrbyfloat,
        }
    }

    fn takes(self, args: usize) -> bool {
        args == 2 || matches!(self, Self::Hset | Self::Hmset) && args > 0 && args.is_multiple_of(2)
    }

    /// What it does to a deadline by itself.
    fn retime(self) -> Retime {
        if matches!(self, Self::Hincrby | Self::Hincrbyfloat) { Retime::Keep } else { Retime::Clear }
    }
}

pub fn write(call: &Call, original: Original) -> Result<(), Error> {
    let ttl = call.args[0];
    let call = Call { name: original.name(), args: &call.args[1..], ..*call };
    check_rights(&call, original)?;
    let ttl = Ttl::parse(ttl.bytes(), call.scope.now)?;
    let wrote = if !original.takes(call.args.len()) {
        // Servers word this error differently, so the original gives it.
        call.scope.ctx.relay(&call_quietly(&call)?);
        false
    } else if call.scope.lapse.native {
        write_native(&call, original, ttl.fields)?
    } else {
        write_indexed(&call, original, ttl.fields.unwrap_or(original.retime()))?
    };
    if let Some(retime) = ttl.key.filter(|_| wrote) {
        retime_key(call.scope, call.key, retime);
    }
    Ok(())
}

/// A proxy sends these for its clients, who must gain no right by that.
fn check_rights(call: &Call, original: Original) -> Result<(), Error> {
    let Scope { lapse, ctx, .. } = *call.scope;
    let allowed = lapse.acl.rights(call.scope).may_run_on(ctx, original.plain(), call.key);
    if allowed { Ok(()) } else { Err(Error::denied(call.name)) }
}

fn call_quietly<'a>(call: &Call<'a>) -> Result<Reply<'a>, Error> {
    let reply = call.scope.ctx.call(Caller::Quiet, call.name, &keyed(call.key, call.args));
    reply.map_err(|error| error.for_command(call.name))
}

/// Answers, and returns whether anything was written.
fn write_native(call: &Call, original: Original, retime: Option<Retime>) -> Result<bool, Error> {
    let hash = Native::unchecked(call.scope, call.key);
    let plan = retime.map(|retime| hash.plan(fields_of(call.args), retime)).transpose()?;
    let reply = hash.call(call.name, call.args)?;
    let wrote = match reply.value() {
        Value::Error(_) => false,
        Value::Integer(0) => original != Original::Hsetnx,
        _ => true,
    };
    if let Some(plan) = plan.filter(|_| wrote) {
        hash.set_deadlines(&plan)?;
    }
    call.scope.ctx.relay(&reply);
    Ok(wrote)
}

/// Answers, and returns whether anything was written.
fn write_indexed(call: &Call, original: Original, retime: Retime) -> Result<bool, Error> {
    let ctx = call.scope.ctx;
    match original {
        Original::Hset => ctx.reply_integer(open(call)?.set(call.args, retime)? as i64),
        Original::Hmset => open(call)?.set(call.args, retime).map(|_| ctx.reply_ok())?,
        Original::Hsetnx => {
            let mut hash = open(call)?;
            let absent = !hash.has(call.args[0])?;
            if absent {
                hash.set(call.args, retime)?;
            }
            ctx.reply_integer(absent.into());
            return Ok(absent);
        }
        Original::Hincrby => increment(call, retime)?,
        Original::Hincrbyfloat => return increment_float(call, retime),
    }
    Ok(true)
}

fn open<'a>(call: &Call<'a>) -> Result<Indexed<'a>, Error> {
    let mut hash = Indexed::open(call.scope, call.key)?;
    hash.expire_due(fields_of(call.args));
    Ok(hash)
}

fn increment(call: &Call, retime: Retime) -> Result<(), Error> {
    let (field, step) = (call.args[0], integer(call.args[1].bytes()).ok_or_else(not_an_integer)?);
    let mut hash = open(call)?;
    let old = hash.get(field)?.map_or(Some(0), |old| integer(old.bytes()));
    let old = old.ok_or_else(|| Error::new("ERR hash value is not an integer"))?;
    let new = old.checked_add(step).ok_or_else(|| Error::new("ERR increment or decrement would overflow"))?;
    let value = call.scope.ctx.number(new);
    hash.write(&[field, &value], retime, Some(Event::Hincrby));
    call.scope.ctx.reply_integer(new);
    Ok(())
}

/// The server does the arithmetic, which is in C's `long double`, and fires the event.
fn increment_float(call: &Call, retime: Retime) -> Result<bool, Error> {
    // A wrong type is left to the original, which checks the increment first.
    let mut hash = open(call).ok();
    hash.iter_mut().for_each(Indexed::close);
    let reply = call_quietly(call)?;
    call.scope.ctx.relay(&reply);
    let (Some(mut hash), Value::Bytes(value)) = (hash, reply.value()) else { return Ok(false) };
    hash.write(&[call.args[0], &call.scope.ctx.string(value)], retime, None);
    Ok(true)
}

fn retime_key(scope: &Scope, name: &Str, retime: Retime) {
    let mut key = scope.ctx.tend(name);
    let old = key.deadline();
    let Some(deadline) = retime.apply(old).filter(|&new| Some(new) != old) else { return };
    key.set_deadline(deadline);
    drop(key);
    if let Some(stream) = scope.stream() {
        stream.key_deadline(name, deadline);
    }
    scope.announce(Event::Expire, name);
}
