//! A hash on a server with field TTLs of its own, reached through that server's commands.

use std::ffi::CStr;

use super::{Hash, Retime, fields_of};
use crate::host::{Caller, Error, KeyKind, OwnedStr, Reply, Str, Value};
use crate::index::Millis;
use crate::propagate::{Args, Deadlines, keyed, spell_deadlines};
use crate::state::Scope;

pub struct Native<'a> {
    scope: &'a Scope<'a>,
    key: &'a Str,
}

impl<'a> Native<'a> {
    /// Leaves checking the type to the commands.
    pub fn unchecked(scope: &'a Scope<'a>, key: &'a Str) -> Self {
        Self { scope, key }
    }

    pub fn call(&self, command: &CStr, args: &[&Str]) -> Result<Reply<'a>, Error> {
        let reply = self.scope.ctx.call(Caller::Propagating, command, &keyed(self.key, args));
        reply.map_err(|error| error.for_command(command))
    }

    /// The deadlines that these fields are to have after a write. It has to be asked before, since HSET clears them.
    pub fn plan<'f>(&self, fields: impl Iterator<Item = &'f Str>, retime: Retime) -> Result<Deadlines<'f>, Error> {
        let mut plan: Deadlines = fields.map(|field| (field, retime.deadline())).collect();
        if !matches!(retime, Retime::Set(_) | Retime::Clear) {
            let ctx = self.scope.ctx;
            let (keyword, count) = (ctx.string("FIELDS"), ctx.number(plan.len() as i64));
            let args: Args = [&*keyword, &*count].into_iter().chain(plan.iter().map(|&(field, _)| field)).collect();
            if let Value::Array(present) = self.call(c"HPEXPIRETIME", &args)?.value() {
                for ((_, deadline), present) in plan.iter_mut().zip(present) {
                    *deadline = retime.apply(integer(present).ok().and_then(|at| at.try_into().ok()));
                }
            }
        }
        plan.retain(|(_, deadline)| deadline.is_some());
        Ok(plan)
    }

    pub fn set_deadlines(&self, deadlines: &[(&Str, Option<Millis>)]) -> Result<(), Error> {
        let (ctx, mut result) = (self.scope.ctx, Ok(()));
        spell_deadlines(ctx, self.key, deadlines, |command, args| {
            if let Err(error) = ctx.call(Caller::Propagating, command, args) {
                result = Err(error.for_command(command));
            }
        });
        result
    }
}

impl<'a> Hash<'a> for Native<'a> {
    fn open(scope: &'a Scope<'a>, key: &'a Str) -> Result<Self, Error> {
        if scope.ctx.write(key).kind() == KeyKind::Other { Err(Error::wrong_type()) } else { Ok(Self { scope, key }) }
    }

    /// The server does that as they are used.
    fn expire_due<'f>(&mut self, _: impl Iterator<Item = &'f Str>) {}

    fn has(&mut self, field: &Str) -> Result<bool, Error> {
        Ok(integer(self.call(c"HEXISTS", &[field])?.value())? == 1)
    }

    fn get(&mut self, field: &Str) -> Result<Option<OwnedStr>, Error> {
        let reply = self.call(c"HGET", &[field])?;
        Ok(if let Value::Bytes(value) = reply.value() { Some(self.scope.ctx.string(value)) } else { None })
    }

    fn set(&mut self, pairs: &[&Str], retime: Retime) -> Result<usize, Error> {
        let plan = self.plan(fields_of(pairs), retime)?;
        let created = integer(self.call(c"HSET", pairs)?.value())?;
        self.set_deadlines(&plan)?;
        Ok(created as usize)
    }

    fn set_deadline(&mut self, fields: &[&Str], deadline: Option<Millis>) -> Result<(), Error> {
        self.set_deadlines(&fields.iter().map(|&field| (field, deadline)).collect::<Deadlines>())
    }

    fn delete(&mut self, fields: &[&Str]) -> Result<(), Error> {
        if fields.is_empty() { Ok(()) } else { self.call(c"HDEL", fields).map(drop) }
    }
}

fn integer(value: Value) -> Result<i64, Error> {
    match value {
        Value::Integer(number) => Ok(number),
        Value::Error(text) => Err(Error::new(text)),
        _ => Err(Error::new("ERR the server did not answer with an integer")),
    }
}
