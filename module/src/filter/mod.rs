//! Sees every command before the server does anything with it.
//!
//! That is before authentication, perhaps long before it runs, and without its client or database. So nothing here may
//! assume that the command will run: the filter only deletes what is due anyway, and takes notes.

mod kinds;
mod records;
mod waiting;

use std::cell::LazyCell;

use self::kinds::{Effect, HashUse, Kind, Positions, classify, every, one};
pub use self::records::Records;
use self::waiting::Touched;
pub use self::waiting::Waiting;
use crate::chores::{self, Chore};
use crate::expiry;
use crate::expiry::passive::{self, Reach};
use crate::host::{Ctx, Pending, Str};
use crate::index::Millis;
use crate::state::{Lapse, Scope};
use crate::{lifecycle, migrate, replicas, startup};

/// The first version that does not filter a command again after a pause has held it back.
const FILTERS_ONCE: u32 = 0x07_02_00;

/// Most commands are none of the module's business, and each nanosecond spent on finding that out is a quarter of a
/// percent of a GET. So whatever is rare stands in a function of its own.
#[inline(always)]
pub fn inspect(lapse: &Lapse, ctx: &Ctx, command: &mut Pending) {
    lapse.timer.note_command();
    if lapse.clock.is_frozen() || lapse.chores.any() || lapse.timer.is_memory_full(ctx) {
        catch_up(lapse, ctx);
    }
    match command.arg(0).and_then(|name| classify(name.bytes())) {
        Some(kind) if is_bystander(lapse, command, kind) => {}
        Some(kind) => handle(lapse, ctx, command, kind),
        None if lapse.renamed_commands.get() => maybe_renamed(lapse, ctx, command),
        None => {}
    }
}

#[cold]
#[inline(never)]
fn catch_up(lapse: &Lapse, ctx: &Ctx) {
    lapse.clock.next_command(ctx);
    if lapse.chores.any() {
        chores::run_from_filter(lapse, ctx);
    }
    expiry::make_room(lapse, ctx);
}

/// True only if [`handle`] would do nothing: the command is about to run, on one key, which has no deadlines.
#[inline(always)]
fn is_bystander(lapse: &Lapse, command: &Pending, kind: &Kind) -> bool {
    let is_plain = match kind {
        Kind::OverwriteFirst => true,
        Kind::Hash(usage) => {
            lapse.version < FILTERS_ONCE && (usage.effect != Effect::RecordedWrite || lapse.records.borrow().is_empty())
        }
        _ => false,
    };
    if !is_plain || lapse.waiting.borrow().any() {
        return false;
    }
    if lapse.index.borrow().is_empty() {
        return true;
    }
    let Some(key) = command.arg(1).map(Str::bytes) else { return false };
    !lapse.index.borrow().may_hold(key)
}

/// A renamed command's event must be seen, and must not find an earlier command's record at the same address.
#[cold]
fn maybe_renamed(lapse: &Lapse, ctx: &Ctx, command: &Pending) {
    lapse.subscription.write_expected(ctx);
    for key in command.args(1).take(2) {
        lapse.records.borrow_mut().forget(key.address());
    }
}

#[cold]
#[inline(never)]
fn handle(lapse: &Lapse, ctx: &Ctx, command: &mut Pending, kind: &Kind) {
    let in_transaction = || lapse.waiting.borrow().in_transaction();
    match *kind {
        Kind::Restore => migrate::prepare_restore(ctx, command),
        Kind::Login => lapse.acl.logging_in(in_transaction() || ctx.paused()),
        Kind::Acl if ["setuser", "deluser", "load"].iter().any(|verb| command.arg_is(1, verb)) => {
            lapse.acl.rules_changing(in_transaction() || ctx.paused())
        }
        Kind::Acl => {}
        Kind::Multi => {
            // The count of open transactions can be wrong, and a write that it misses must still be seen.
            lapse.subscription.write_expected(ctx);
            lapse.waiting.borrow_mut().begin_transaction();
        }
        Kind::Exec => exec(lapse, ctx),
        Kind::Discard => lapse.waiting.borrow_mut().discard_transaction(),
        Kind::Script => begin_unit(lapse, ctx),

        _ if lapse.native => {}
        Kind::Hash(usage) => use_hash(lapse, ctx, command, usage),
        Kind::Overwrite(keys) => overwrite(lapse, ctx, command, keys),
        Kind::OverwriteFirst => overwrite(lapse, ctx, command, one(1)),
        Kind::Sort => {
            expire_touched(lapse, ctx, &Touched::unknown());
            lapse.waiting.borrow_mut().note_unknown_touch();
            overwrite(lapse, ctx, command, every(3, 1));
        }
        Kind::Copy => lifecycle::record_copy(lapse, command),
        Kind::Migrate => migrate::redirect(lapse, ctx, command),
        Kind::Config if command.arg_is(1, "set") => {
            lapse.timer.config_changing();
            startup::guard_config(ctx, command);
        }
        Kind::Config => {}
        Kind::Psync => replicas::vet_psync(lapse, ctx, command),
    }
}

fn use_hash(lapse: &Lapse, ctx: &Ctx, command: &mut Pending, usage: HashUse) {
    note_pause(lapse, ctx);
    let Some(key) = command.arg(1) else { return };
    let (address, key) = (key.address(), key.bytes());
    let (maybe_waiting, maybe_tracked) = (lapse.waiting.borrow().any(), lapse.index.borrow().may_hold(key));
    if maybe_waiting {
        lapse.waiting.borrow_mut().note_touch(usage.reach, key, usage.fields.of(command));
    }
    if usage.effect == Effect::RecordedWrite {
        // A key without deadlines may have some by the time that a waiting command runs.
        if maybe_waiting || lapse.index.borrow().holds(key) {
            lapse.subscription.write_expected(ctx);
            lapse.records.borrow_mut().put(address, key, usage.fields.of(command));
        } else {
            lapse.records.borrow_mut().forget(address);
        }
    }
    if maybe_tracked && let Some(now) = passive::now_if_any_due(lapse, ctx) {
        avoid_due(lapse, ctx, command, usage, now);
    }
}

/// Deletes the due fields that a command would meet, or failing that hides them from it.
fn avoid_due(lapse: &Lapse, ctx: &Ctx, command: &mut Pending, usage: HashUse, now: Millis) {
    let HashUse { reach, fields, effect } = usage;
    let Some(key) = command.arg(1).map(Str::bytes) else { return };
    let dbs = passive::find(lapse, now, reach, key, fields.of(command));
    if dbs.is_empty() {
        return;
    }
    let scope = lapse.scope(ctx);
    // A queued read may run after the field has been written again.
    let maybe_queued = lapse.waiting.borrow().in_transaction();
    if scope.may_write() {
        passive::expire(lapse, ctx, &dbs, reach, key, fields.of(command));
    } else if effect == Effect::Read && reach == Reach::Named && !maybe_queued {
        passive::hide(&scope, command);
    }
}

fn overwrite(lapse: &Lapse, ctx: &Ctx, command: &Pending, keys: Positions) {
    if lapse.waiting.borrow().in_transaction() {
        keys.of(command).for_each(|key| lapse.waiting.borrow_mut().note_overwrite(key));
    }
    if !lapse.index.borrow().is_empty() && keys.of(command).any(|key| lapse.index.borrow().holds(key)) {
        chores::add(lapse, ctx, Chore::CheckTypes(keys.of(command).collect()));
    }
}

/// A script or a transaction is about to run.
fn begin_unit(lapse: &Lapse, ctx: &Ctx) {
    note_pause(lapse, ctx);
    lapse.clock.freeze(ctx);
    lapse.acl.script_may_start();
}

fn exec(lapse: &Lapse, ctx: &Ctx) {
    begin_unit(lapse, ctx);
    let now = lapse.clock.read(ctx);
    let (mut touched, overwritten) = lapse.waiting.borrow_mut().end_transaction();
    // Each was checked when it was noted, so with the clock where it was at the last EXEC there is nothing new.
    if touched.checked_at != now {
        expire_touched(lapse, ctx, &touched);
        touched.checked_at = now;
    }
    lapse.waiting.borrow_mut().put_back(touched);
    if !overwritten.is_empty() {
        chores::add(lapse, ctx, Chore::CheckTypes(overwritten));
    }
}

fn note_pause(lapse: &Lapse, ctx: &Ctx) {
    if lapse.version >= FILTERS_ONCE && ctx.paused() && lapse.waiting.borrow_mut().begin_pause() {
        chores::add(lapse, ctx, Chore::EndPause);
    }
}

pub fn end_pause(scope: &Scope) {
    let Scope { lapse, ctx, .. } = *scope;
    lapse.clock.next_command(ctx);
    let touched = lapse.waiting.borrow_mut().end_pause();
    expire_touched(lapse, ctx, &touched);
    lapse.waiting.borrow_mut().put_back(touched);
}

fn expire_touched(lapse: &Lapse, ctx: &Ctx, touched: &Touched) {
    let Some(now) = passive::now_if_any_due(lapse, ctx) else { return };
    let may_write = LazyCell::new(|| lapse.scope(ctx).may_write());
    for (reach, key, fields) in touched.iter() {
        let dbs = passive::find(lapse, now, reach, key, fields.clone());
        if !dbs.is_empty() && *may_write {
            passive::expire(lapse, ctx, &dbs, reach, key, fields);
        }
    }
    if touched.incomplete && *may_write {
        passive::expire_any(lapse, ctx);
    }
}
