//! HSETEX, HGETEX and HGETDEL, which Redis 7.4 lacks too.

use foldhash::HashSet;

use super::Call;
use super::syntax::{Access, WithTtl, only_fields};
use crate::hash::{Hash, Retime, fields_of};
use crate::host::{Error, Str};
use crate::index::Millis;
use crate::propagate::Args;

pub fn hsetex<'a, H: Hash<'a>>(call: &Call<'a>) -> Result<(), Error> {
    let request = WithTtl::parse(call.args, Access::Set, call.scope.now, call.name)?;
    let mut hash = H::open(call.scope, call.key)?;
    let fields = fields_of(request.list);
    hash.expire_due(fields.clone());
    if let Some(must_exist) = request.must_exist {
        for field in fields.clone() {
            if hash.has(field)? != must_exist {
                call.scope.ctx.reply_integer(0);
                return Ok(());
            }
        }
    }
    match request.retime {
        Some(Retime::Set(deadline)) if call.is_past(deadline) => {
            hash.set(request.list, Retime::Clear)?;
            hash.delete(&fields.collect::<Args>())?;
        }
        retime => drop(hash.set(request.list, retime.unwrap_or(Retime::Clear))?),
    }
    call.scope.ctx.reply_integer(1);
    Ok(())
}

pub fn hgetex<'a, H: Hash<'a>>(call: &Call<'a>) -> Result<(), Error> {
    let hash = H::open(call.scope, call.key)?;
    let request = WithTtl::parse(call.args, Access::Get, call.scope.now, call.name)?;
    let then = match request.retime.map(Retime::deadline) {
        None => Then::Keep,
        Some(Some(deadline)) if call.is_past(deadline) => Then::Delete,
        Some(deadline) => Then::SetDeadline(deadline),
    };
    get_and(call, hash, request.list, then)
}

pub fn hgetdel<'a, H: Hash<'a>>(call: &Call<'a>) -> Result<(), Error> {
    let hash = H::open(call.scope, call.key)?;
    get_and(call, hash, only_fields(call.args)?, Then::Delete)
}

#[derive(Clone, Copy, PartialEq)]
enum Then {
    Keep,
    SetDeadline(Option<Millis>),
    Delete,
}

fn get_and<'a>(call: &Call, mut hash: impl Hash<'a>, fields: &[&Str], then: Then) -> Result<(), Error> {
    hash.expire_due(fields.iter().copied());
    let (mut found, mut values, mut doomed) = (Args::new(), Vec::with_capacity(fields.len()), HashSet::default());
    for &field in fields {
        // A field that is being deleted is no longer there when it is named again.
        let repeated = then == Then::Delete && fields.len() > 1 && !doomed.insert(field.bytes());
        let value = if repeated { None } else { hash.get(field)? };
        found.extend(value.is_some().then_some(field));
        values.push(value);
    }
    match then {
        Then::Keep => {}
        Then::SetDeadline(deadline) => hash.set_deadline(&found, deadline)?,
        Then::Delete => hash.delete(&found)?,
    }
    call.scope.ctx.reply_array(values.len());
    values.iter().for_each(|value| call.scope.ctx.reply_string(value.as_deref()));
    Ok(())
}
