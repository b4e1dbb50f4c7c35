//! The commands that set, show and remove deadlines. Every server with field TTLs has these itself.

use foldhash::HashSet;

use super::Call;
use super::syntax::{Expire, Time, only_fields};
use crate::hash::{Hash, Indexed};
use crate::host::{Error, KeyKind};
use crate::index::Fields;
use crate::lifecycle;
use crate::propagate::{Args, COPY_HINT};
use crate::state::Scope;

const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const REFUSED: i64 = 0;
const DONE: i64 = 1;
const DELETED: i64 = 2;

/// HEXPIRE, HPEXPIRE, HEXPIREAT and HPEXPIREAT.
pub fn expire(call: &Call, time: Time) -> Result<(), Error> {
    let Scope { ctx, now, .. } = *call.scope;
    let mut hash = Indexed::open(call.scope, call.key)?;
    let request = Expire::parse(call.args, time, now, call.name)?;
    let past = call.is_past(request.deadline);
    hash.expire_due(request.fields.iter().copied());

    let (mut accepted, mut doomed) = (Args::new(), HashSet::default());
    ctx.reply_array(request.fields.len());
    for &field in request.fields {
        if !hash.key().has(field) || doomed.contains(field.bytes()) {
            ctx.reply_integer(NO_FIELD);
            continue;
        }
        let update = hash.update(field, |old| if request.allows(old) && !past { Some(request.deadline) } else { old });
        if !request.allows(update.old) {
            ctx.reply_integer(REFUSED);
            continue;
        }
        accepted.push(field);
        doomed.extend(past.then(|| field.bytes()));
        ctx.reply_integer(if past { DELETED } else { DONE });
    }
    if past {
        return hash.delete(&accepted);
    }
    hash.report_deadlines(&accepted, Some(request.deadline));
    Ok(())
}

/// HTTL, HPTTL, HEXPIRETIME and HPEXPIRETIME. They hide a due field, on a replica too, and leave it to the timer.
pub fn show(call: &Call, time: Time) -> Result<(), Error> {
    let Scope { lapse, ctx, now, .. } = *call.scope;
    let key = ctx.read(call.key);
    if key.kind() == KeyKind::Other {
        return Err(Error::wrong_type());
    }
    let fields = only_fields(call.args)?;
    let index = lapse.index.borrow();
    let deadlines = index.get(ctx.db(), call.key.bytes());
    ctx.reply_array(fields.len());
    for field in fields {
        ctx.reply_integer(match deadlines.and_then(|deadlines| deadlines.get(field.bytes())) {
            _ if !key.has(field) => NO_FIELD,
            Some(deadline) if deadline < now => NO_FIELD,
            Some(deadline) => time.show(deadline, now),
            None => NO_DEADLINE,
        });
    }
    Ok(())
}

pub fn persist(call: &Call) -> Result<(), Error> {
    let Scope { ctx, flags, .. } = *call.scope;
    let mut hash = Indexed::open(call.scope, call.key)?;
    let fields = only_fields(call.args)?;
    if flags.replaying() && fields[0].bytes() == COPY_HINT {
        lifecycle::expect_copy(call.scope, call.key);
    }
    hash.expire_due(fields.iter().copied());

    let mut cleared = Args::new();
    ctx.reply_array(fields.len());
    for &field in fields {
        let had_deadline = hash.update(field, |_| None).old.is_some();
        cleared.extend(had_deadline.then_some(field));
        ctx.reply_integer(match (hash.key().has(field), had_deadline) {
            (false, _) => NO_FIELD,
            (true, false) => NO_DEADLINE,
            (true, true) => DONE,
        });
    }
    hash.report_deadlines(&cleared, None);
    Ok(())
}

/// LAPSE.HSTAT, for tools that survey keys: it leaves the idle time alone, and answers zeros for another type.
pub fn count(call: &Call) -> Result<(), Error> {
    let Scope { lapse, ctx, .. } = *call.scope;
    let key = ctx.peek(call.key);
    let fields = if key.kind() == KeyKind::Hash { key.len() } else { 0 };
    let deadlines = lapse.index.borrow().get(ctx.db(), call.key.bytes()).map_or(0, Fields::len);
    ctx.reply_array(2);
    ctx.reply_integer(fields as i64);
    ctx.reply_integer(deadlines.min(fields) as i64);
    Ok(())
}
