//! What replicas and the AOF are told: only commands that Redis 8 knows, with absolute times.
//!
//! A follower cannot see which fields an HSET or HDEL touched (an AOF is replayed without filters), and HINCRBYFLOAT
//! reaches it as an HSET. So there those two leave deadlines alone, and every change to one is spelled out. A follower
//! with native TTLs does clear them on HSET, so a write always comes with the deadline that it ended up with.

use std::ffi::CStr;
use std::iter;

use smallvec::SmallVec;

use crate::host::{Ctx, Str};
use crate::index::{MAX_DEADLINE, Millis};
use crate::state::Scope;

/// Fields and the deadlines that they now have.
pub type Deadlines<'a> = SmallVec<[(&'a Str, Option<Millis>); 4]>;
pub type Args<'a> = SmallVec<[&'a Str; 8]>;

/// The most fields in one command, where the module chooses.
pub const BATCH: usize = 512;

/// An HPERSIST of this field announces that the next COPY has its key as the source, which no event tells.
pub const COPY_HINT: &[u8] = b"\0lapse: source of the next copy";

pub struct Stream<'a> {
    ctx: &'a Ctx,
    /// No follower can be a Redis 7.4 without the module, which would drop an HSETEX and its values. One that follows
    /// through a 7.4 with the module is not kept out, since that writes no record.
    knows_hsetex: bool,
}

impl<'a> Scope<'a> {
    /// None if there is neither an AOF nor a replica to tell. Building the commands would cost a quarter of a write.
    pub fn stream(&self) -> Option<Stream<'a>> {
        let Self { lapse, ctx, flags, .. } = *self;
        let has_replicas = flags.leads() && (lapse.native || lapse.replicas.may_exist(ctx));
        let has_aof = flags.append_only() && !flags.loading();
        (has_replicas || has_aof)
            .then(|| Stream { ctx, knows_hsetex: !has_replicas || lapse.settings.get().replicas_have_module })
    }

    /// Reports a change that the running command made.
    pub fn changed(&self, key: &Str, tell: impl FnOnce(Stream)) {
        self.ctx.signal_modified(key);
        match self.stream() {
            Some(stream) => tell(stream),
            // It reaches nobody, and is the one cheap way to count a change towards the next save.
            None => self.ctx.replicate_verbatim(),
        }
    }
}

impl Stream<'_> {
    /// Fields and values, and the deadlines of those that have or had one.
    pub fn write(&self, key: &Str, pairs: &[&Str], deadlines: &[(&Str, Option<Millis>)]) {
        let ctx = self.ctx;
        match deadlines {
            // Two commands would also need a transaction, and cost the server twice as much to send.
            [(_, Some(deadline)), others @ ..]
                if self.knows_hsetex
                    && 2 * deadlines.len() == pairs.len()
                    && others.iter().all(|&(_, other)| other == Some(*deadline)) =>
            {
                let (unit, deadline) = (ctx.string("PXAT"), ctx.number(*deadline as i64));
                let (keyword, count) = (ctx.string("FIELDS"), ctx.number(deadlines.len() as i64));
                let args: Args = [key, &unit, &deadline, &keyword, &count].iter().chain(pairs).copied().collect();
                ctx.replicate(c"HSETEX", &args);
            }
            _ => {
                ctx.replicate(c"HSET", &keyed(key, pairs));
                self.deadlines(key, deadlines);
            }
        }
    }

    pub fn deadlines(&self, key: &Str, deadlines: &[(&Str, Option<Millis>)]) {
        spell_deadlines(self.ctx, key, deadlines, |command, args| self.ctx.replicate(command, args));
    }

    pub fn same_deadline(&self, key: &Str, fields: &[&Str], deadline: Option<Millis>) {
        self.deadlines(key, &fields.iter().map(|&field| (field, deadline)).collect::<Deadlines>());
    }

    /// For fields that are about to be overwritten or deleted.
    pub fn no_deadlines(&self, key: &Str, fields: &[&Str]) {
        self.same_deadline(key, fields, None);
    }

    /// For fields that are to stay. A follower with native TTLs may get here after their old deadline, when it ignores
    /// HPERSIST but still obeys HPEXPIREAT.
    pub fn rescue(&self, key: &Str, fields: &[&Str]) {
        self.same_deadline(key, fields, Some(MAX_DEADLINE));
        self.no_deadlines(key, fields);
    }

    pub fn deletion(&self, key: &Str, fields: &[&Str]) {
        self.ctx.replicate(c"HDEL", &keyed(key, fields));
    }

    pub fn unlink(&self, key: &Str) {
        self.ctx.replicate(c"UNLINK", &[key]);
    }

    pub fn key_deadline(&self, key: &Str, deadline: Millis) {
        self.ctx.replicate(c"PEXPIREAT", &[key, &self.ctx.number(deadline as i64)]);
    }

    pub fn copy_source(&self, key: &Str) {
        self.no_deadlines(key, &[&self.ctx.string(COPY_HINT)]);
    }
}

pub fn keyed<'a>(key: &'a Str, rest: &[&'a Str]) -> Args<'a> {
    iter::once(key).chain(rest.iter().copied()).collect()
}

/// Passes `send` the HPEXPIREAT and HPERSIST commands that set these deadlines: one for each run of equal ones.
pub fn spell_deadlines(
    ctx: &Ctx,
    key: &Str,
    deadlines: &[(&Str, Option<Millis>)],
    mut send: impl FnMut(&CStr, &[&Str]),
) {
    for run in deadlines.chunk_by(|a, b| a.1 == b.1) {
        let deadline = run[0].1.map(|deadline| ctx.number(deadline as i64));
        let (keyword, count) = (ctx.string("FIELDS"), ctx.number(run.len() as i64));
        let head = iter::once(key).chain(deadline.as_deref()).chain([&*keyword, &*count]);
        let args: Args = head.chain(run.iter().map(|&(field, _)| field)).collect();
        send(if deadline.is_some() { c"HPEXPIREAT" } else { c"HPERSIST" }, &args);
    }
}
