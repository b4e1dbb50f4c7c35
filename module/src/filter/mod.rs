//! Sees every command before the server does anything with it.
//!
//! That is before authentication, perhaps long before it runs, and without its client or database. So nothing here may
//! assume that the command will run: the filter only deletes what is due anyway, and takes notes.

mod kinds;
mod records;
mod waiting;

use self::kinds::{Effect, HashUse, Kind, Positions, classify, every};
pub use self::records::Records;
use self::waiting::Touched;
pub use self::waiting::Waiting;
use crate::chores::{self, Chore};
use crate::expiry::{self, passive};
use crate::host::{Ctx, Pending, Str};
use crate::names::Names;
use crate::state::{Lapse, Scope};
use crate::{lifecycle, migrate, replicas, startup};

/// The first version that does not filter a command again after a pause has held it back.
const FILTERS_ONCE: u32 = 0x07_02_00;

pub fn inspect(lapse: &Lapse, ctx: &Ctx, command: &mut Pending) {
    lapse.clock.next_command(ctx);
    lapse.timer.note_command();
    if lapse.chores.any() {
        chores::run_from_filter(lapse, ctx);
    }
    expiry::make_room(lapse, ctx);
    if let Some(kind) = command.arg(0).and_then(|name| classify(name.bytes())) {
        handle(lapse, ctx, command, kind);
    } else if lapse.renamed_commands.get() {
        // Its event must not find a record that an earlier command left at the same address.
        command.args(1).take(2).for_each(|key| drop(lapse.records.borrow_mut().take(key.address(), key.bytes())));
    }
}

fn handle(lapse: &Lapse, ctx: &Ctx, command: &mut Pending, kind: Kind) {
    match kind {
        Kind::Restore => migrate::prepare_restore(ctx, command),
        _ if lapse.native => {}
        Kind::Hash(usage) => use_hash(lapse, ctx, command, usage),
        Kind::Overwrite(keys) => overwrite(lapse, ctx, command, keys),
        Kind::Sort => {
            expire_touched(lapse, ctx, &Touched::unknown());
            lapse.waiting.borrow_mut().note_unknown_touch();
            overwrite(lapse, ctx, command, every(3, 1));
        }
        Kind::Copy => lifecycle::record_copy(lapse, command),
        Kind::Migrate => migrate::redirect(lapse, ctx, command),
        Kind::Multi => lapse.waiting.borrow_mut().begin_transaction(),
        Kind::Exec => exec(lapse, ctx),
        Kind::Discard => {
            let mut waiting = lapse.waiting.borrow_mut();
            let (touched, _) = waiting.end_transaction();
            waiting.put_back(touched);
        }
        Kind::Script => {
            note_pause(lapse, ctx);
            lapse.clock.freeze(ctx);
        }
        Kind::Login => lapse.acl.changing(false, lapse.waiting.borrow().in_transaction()),
        Kind::Acl => lapse.acl.changing(true, lapse.waiting.borrow().in_transaction()),
        Kind::Config => startup::guard_config(ctx, command),
        Kind::Psync => replicas::vet_psync(lapse, ctx, command),
    }
}

fn at(command: &Pending, positions: Positions) -> impl Iterator<Item = &[u8]> + Clone {
    let Positions { first, step, limit } = positions;
    (first..).step_by(step).take(limit).map_while(|position| command.arg(position)).map(Str::bytes)
}

fn use_hash(lapse: &Lapse, ctx: &Ctx, command: &mut Pending, usage: HashUse) {
    let HashUse { reach, fields, effect } = usage;
    let Some(key) = command.arg(1) else { return };
    let (address, key, fields) = (key.address(), key.bytes(), at(command, fields));
    if effect != Effect::Read || !lapse.index.borrow().is_empty() {
        note_pause(lapse, ctx);
    }
    if lapse.waiting.borrow().any() {
        lapse.waiting.borrow_mut().note_touch(reach, key, fields.clone());
    }
    let due = passive::now_if_any_due(lapse, ctx).map(|now| passive::find(lapse, now, reach, key, fields.clone()));
    let mut must_hide = false;
    if let Some(dbs) = due.filter(|dbs| !dbs.is_empty()) {
        if lapse.scope(ctx).may_write() {
            passive::expire(lapse, ctx, &dbs, reach, key, fields.clone());
        } else {
            // A queued read may run after the field has been written again.
            must_hide =
                effect == Effect::Read && reach == passive::Reach::Named && !lapse.waiting.borrow().in_transaction();
        }
    }
    if effect == Effect::RecordedWrite {
        lapse.records.borrow_mut().put(address, key, fields);
    } else if must_hide {
        drop(fields);
        passive::hide(&lapse.scope(ctx), command);
    }
}

fn overwrite(lapse: &Lapse, ctx: &Ctx, command: &Pending, keys: Positions) {
    let maybe_queued = lapse.waiting.borrow().in_transaction();
    if !maybe_queued && lapse.index.borrow().is_empty() {
        return;
    }
    let mut tracked = Names::default();
    for key in at(command, keys) {
        if maybe_queued {
            lapse.waiting.borrow_mut().note_overwrite(key);
        }
        if lapse.index.borrow().holders(key).next().is_some() {
            tracked.push(key);
        }
    }
    if !tracked.is_empty() {
        chores::add(lapse, ctx, Chore::CheckTypes(tracked));
    }
}

fn exec(lapse: &Lapse, ctx: &Ctx) {
    note_pause(lapse, ctx);
    let now = lapse.clock.freeze(ctx);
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
    if ctx.paused() && ctx.version() >= FILTERS_ONCE && lapse.waiting.borrow_mut().begin_pause() {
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
    let Some(now) = passive::now_if_any_due(lapse, ctx).filter(|_| lapse.scope(ctx).may_write()) else { return };
    for (reach, key, fields) in touched.iter() {
        let dbs = passive::find(lapse, now, reach, key, fields.clone());
        if !dbs.is_empty() {
            passive::expire(lapse, ctx, &dbs, reach, key, fields);
        }
    }
    if touched.incomplete {
        passive::expire_any(lapse, ctx);
    }
}
