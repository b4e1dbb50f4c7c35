//! Passive expiry: the due fields that a plain command is about to touch go first.
//!
//! The filter is not told the client's database, so these act on every one that has the key.

use smallvec::SmallVec;

use super::{expire_batch, expire_step, for_a_while};
use crate::hash::{Hash, Indexed};
use crate::host::{Ctx, KeyKind, OwnedStr, Pending, Str, is_surely_future};
use crate::index::{Db, Millis, NEVER};
use crate::state::{Lapse, Scope};

/// The batches that HLEN pays for. Beyond them it counts due fields, as Redis 8's always does.
const COUNT_BATCHES: usize = 8;

/// Takes the place of a due field's name in a read that must not delete it.
const NO_SUCH_FIELD: &[u8] = b"\0lapse: a field that is due";

/// The first version that never sends a replica the script itself, whose reads would have to match the primary's.
const REPLICATES_EFFECTS: u32 = 0x07_00_00;

/// How much of a hash a command depends on.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// The fields that it names.
    Named,
    Count,
    Whole,
}

pub type Dbs = SmallVec<[Db; 2]>;

/// The time, if any field may be due.
pub fn now_if_any_due(lapse: &Lapse, ctx: &Ctx) -> Option<Millis> {
    let earliest = lapse.index.borrow().earliest();
    if earliest == NEVER || is_surely_future(earliest) {
        return None;
    }
    Some(lapse.clock.read(ctx)).filter(|&now| earliest < now)
}

/// The databases in which a command would meet a due field.
pub fn find<'f>(
    lapse: &Lapse,
    now: Millis,
    reach: Reach,
    key: &[u8],
    named: impl Iterator<Item = &'f [u8]> + Clone,
) -> Dbs {
    if reach == Reach::Named {
        let index = lapse.index.borrow();
        let met = index.due_holders(key, now).filter(|(_, fields)| named.clone().any(|name| fields.is_due(name, now)));
        return met.map(|(db, _)| db).collect();
    }
    let mut index = lapse.index.borrow_mut();
    let mut dbs: Dbs = index.due_holders(key, now).map(|(db, _)| db).collect();
    dbs.retain(|&mut db| index.edit(db, key, now, |fields| fields.any_due(now)));
    dbs
}

/// Deletes what [`find`] found.
pub fn expire<'f>(
    lapse: &Lapse,
    ctx: &Ctx,
    dbs: &[Db],
    reach: Reach,
    key: &[u8],
    named: impl Iterator<Item = &'f [u8]>,
) {
    let (key, named) = (ctx.string(key), Vec::from_iter(named.map(|name| ctx.string(name))));
    // From inside the command below, Redis 7.2 would send this client's own invalidation to nobody.
    dbs.iter().filter(|&&db| ctx.select(db)).for_each(|_| ctx.signal_modified(&key));
    ctx.in_command(|ctx| {
        let scope = &lapse.scope(ctx);
        for &db in dbs {
            match reach {
                Reach::Named => expire_named(scope, db, &key, &named),
                Reach::Count => expire_batches(scope, db, &key, COUNT_BATCHES),
                Reach::Whole => expire_batches(scope, db, &key, usize::MAX),
            }
        }
    });
}

fn expire_named(scope: &Scope, db: Db, key: &Str, named: &[OwnedStr]) {
    if scope.ctx.select(db)
        && let Some(mut hash) = Indexed::tend(scope, key)
    {
        hash.expire_due(named.iter().map(|name| &**name));
    }
}

fn expire_batches(scope: &Scope, db: Db, key: &Str, limit: usize) {
    for _ in (0..limit).take_while(|_| scope.lapse.index.borrow().may_be_due(db, key.bytes(), scope.now)) {
        expire_batch(scope, db, key, true);
    }
}

/// One slice of expiry, for a command that could touch any field.
pub fn expire_any(lapse: &Lapse, ctx: &Ctx) {
    ctx.in_command(|ctx| {
        let scope = &lapse.scope(ctx);
        for_a_while(lapse.settings.get().slice, || expire_step(scope, true));
    });
}

/// Where nothing may be deleted, makes a read of named fields miss those that are due. The client may be in any
/// database, so a field is hidden only if it is due in every one that has the key.
pub fn hide(scope: &Scope, command: &mut Pending) {
    let Scope { lapse, ctx, flags, now } = *scope;
    let Some(key) = command.arg(1).map(|key| ctx.string(key)) else { return };
    if flags.loading() || flags.in_script() && lapse.version < REPLICATES_EFFECTS {
        return;
    }
    let may_exist = || ctx.db_size() > 0 && (!ctx.can_open_keys() || ctx.peek(&key).kind() != KeyKind::Missing);
    let has_key = |db: &Db| lapse.tracks(*db, key.bytes()) || may_exist();
    let dbs: Dbs = (0..).take_while(|&db| ctx.select(db)).filter(has_key).collect();
    let index = lapse.index.borrow();
    for position in 2..command.len() {
        let is_due = |db: &Db| {
            let found = index.get(*db, key.bytes()).zip(command.arg(position));
            found.is_some_and(|(fields, name)| fields.is_due(name.bytes(), now))
        };
        if dbs.iter().all(is_due) {
            command.replace(position, ctx.string(NO_SUCH_FIELD));
        }
    }
}
