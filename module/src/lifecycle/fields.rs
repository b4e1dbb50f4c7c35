//! What a plain HSET, HDEL or HINCRBYFLOAT means for its fields' deadlines.

use crate::chores::{self, Chore};
use crate::host::{Ctx, Level, OwnedStr, Str, log};
use crate::index::Db;
use crate::propagate::BATCH;
use crate::state::{Lapse, Scope};

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Set,
    Delete,
    IncrementFloat,
}

pub fn changed(lapse: &Lapse, ctx: &Ctx, db: Db, key: &Str, change: Change) {
    let mut records = lapse.records.borrow_mut();
    let record = records.take(key.address(), key.bytes());
    if !lapse.tracks(db, key.bytes()) {
        return;
    }
    let flags = ctx.flags();
    // A follower is told of each change to a deadline, unless the write is its own client's or comes from a script.
    let decides = flags.leads() || flags.in_script() || flags.writable_replica();
    let mut index = lapse.index.borrow_mut();
    let affected: Vec<OwnedStr> = match (change, record) {
        (Change::Set, Some(_)) if !decides => return,
        (Change::Set | Change::Delete, Some(names)) => index.edit(db, key.bytes(), 0, |fields| {
            names.filter(|name| fields.update(name, |_| None).old.is_some()).map(|name| ctx.string(name)).collect()
        }),
        (Change::IncrementFloat, Some(names)) => {
            let has_deadline = |name: &&[u8]| index.get(db, key.bytes()).and_then(|fields| fields.get(name)).is_some();
            names.filter(has_deadline).map(|name| ctx.string(name)).collect()
        }
        (Change::Set | Change::Delete, None) if decides => {
            let fields = index.remove(db, key.bytes()).unwrap_or_default();
            give_up(lapse, ctx, key, fields.len());
            fields.iter().map(|(name, _)| ctx.string(name)).collect()
        }
        (_, None) => return,
    };
    drop(index);
    if !affected.is_empty() && ctx.select(db) {
        tell_followers(&lapse.scope(ctx), key, &affected, change);
    }
}

/// Any of the key's fields may have been overwritten with a value that is meant to stay.
fn give_up(lapse: &Lapse, ctx: &Ctx, key: &Str, deadlines: usize) {
    if lapse.dropped_deadlines.get() == 0 {
        let key = key.bytes().escape_ascii();
        let cause =
            "a renamed command, another module or a huge transaction changed fields that the module did not see";
        log(ctx, Level::Warning, format_args!("Removed the field TTLs of \"{key}\": {cause}. INFO lapse counts more"));
    }
    lapse.count_dropped(deadlines);
}

fn tell_followers(scope: &Scope, key: &Str, fields: &[OwnedStr], change: Change) {
    let Scope { lapse, ctx, .. } = *scope;
    let Some(stream) = scope.stream() else { return };
    if change != Change::IncrementFloat {
        for batch in fields.chunks(BATCH) {
            stream.no_deadlines(key, &batch.iter().map(|field| &**field).collect::<Vec<_>>());
        }
    }
    // HINCRBYFLOAT is about to go out as an HSET, which costs a follower with native TTLs the deadline. And inside
    // another module's command, the server may have discarded what was just sent.
    if change == Change::IncrementFloat || lapse.other_modules.get() {
        for field in fields {
            let (key, field) = (key.bytes().to_vec(), field.bytes().to_vec());
            chores::add(lapse, ctx, Chore::Restate { db: ctx.db(), key, field });
        }
    }
}
