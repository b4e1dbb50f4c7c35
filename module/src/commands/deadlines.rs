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
    hash.retime(request.fields, |field, exists, old| {
        let outcome = match (exists && !doomed.contains(field.bytes()), request.allows(old), past) {
            (false, ..) => NO_FIELD,
            (true, false, _) => REFUSED,
            (true, true, true) => DELETED,
            (true, true, false) => DONE,
        };
        ctx.reply_integer(outcome);
        accepted.extend(matches!(outcome, DONE | DELETED).then_some(field));
        doomed.extend((outcome == DELETED).then(|| field.bytes()));
        if outcome == DONE { Some(request.deadline) } else { old }
    });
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
    let (index, none) = (lapse.index.borrow(), Fields::default());
    let deadlines = index.get(ctx.db(), call.key.bytes()).filter(|_| key.kind() == KeyKind::Hash).unwrap_or(&none);
    let is_vouched_for = lapse.timer.audit.vouches(call.scope);
    ctx.reply_array(fields.len());
    for few in fields.chunks(Fields::FETCHED_TOGETHER) {
        deadlines.prefetch_each(few);
        for &field in few {
            ctx.reply_integer(match deadlines.get(field) {
                Some(deadline) if deadline >= now && (is_vouched_for || key.has(field)) => time.show(deadline, now),
                None if key.has(field) => NO_DEADLINE,
                _ => NO_FIELD,
            });
        }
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
    hash.retime(fields, |field, exists, old| {
        cleared.extend(old.map(|_| field));
        ctx.reply_integer(match (exists, old) {
            (false, _) => NO_FIELD,
            (true, None) => NO_DEADLINE,
            (true, Some(_)) => DONE,
        });
        None
    });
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
