//! COPY, whose event names only the destination. The source's name comes from the filter; its database from nowhere.

use crate::host::{Ctx, KeyKind, Pending, Str};
use crate::index::{Db, Fields};
use crate::running;
use crate::state::{Lapse, Scope};

pub fn record_copy(lapse: &Lapse, command: &Pending) {
    if let (Some(source), Some(destination)) = (command.arg(1), command.arg(2)) {
        let names = [source].into_iter().chain(command.args(3)).map(Str::bytes);
        lapse.records.borrow_mut().put(destination.address(), destination.bytes(), names);
    }
}

/// On a follower: the primary has announced that the next COPY is of this key.
pub fn expect_copy(scope: &Scope, source: &Str) {
    let Scope { lapse, ctx, .. } = *scope;
    lapse.transit.set(deadlines(lapse, ctx.db(), source).unwrap_or_default());
    if let Some(stream) = scope.stream() {
        stream.copy_source(source);
    }
}

pub fn copied(lapse: &Lapse, ctx: &Ctx, db: Db, destination: &Str) {
    let scope = lapse.scope(ctx);
    let announced = lapse.transit.take();
    let fields =
        if scope.flags.leads() { announce_source(&scope, db, destination).unwrap_or_default() } else { announced };
    lapse.assign(db, destination.bytes(), fields);
}

/// On a primary: finds the source of the copy, tells the followers, and returns its deadlines if it has any.
fn announce_source(scope: &Scope, db: Db, destination: &Str) -> Option<Fields> {
    let Scope { lapse, ctx, .. } = *scope;
    let (source, across_dbs) = {
        let mut records = lapse.records.borrow_mut();
        let mut args = records.take(destination.address(), destination.bytes())?;
        (ctx.string(args.next()?), args.any(|option| option.eq_ignore_ascii_case(b"db")))
    };
    let db = if across_dbs { source_db(scope, &source, db, destination)? } else { db };
    let fields = deadlines(lapse, db, &source)?;
    if let Some(stream) = scope.stream()
        && ctx.select(db)
    {
        stream.copy_source(&source);
    }
    Some(fields)
}

fn deadlines(lapse: &Lapse, db: Db, key: &Str) -> Option<Fields> {
    lapse.index.borrow().get(db, key.bytes()).cloned()
}

/// The database that a `COPY ... DB` came from. None if that makes no difference, or cannot be known.
fn source_db(scope: &Scope, source: &Str, copy_db: Db, copy: &Str) -> Option<Db> {
    let Scope { lapse, ctx, .. } = *scope;
    if !lapse.index.borrow().holds(source.bytes()) {
        return None;
    }
    let hash_len = |db: Db, name: &Str| {
        let key = (ctx.select(db) && ctx.db_size() > 0).then(|| ctx.tend(name))?;
        if key.kind() != KeyKind::Hash {
            // It may have expired just now, and no event reaches a handler that is already running.
            lapse.forget(db, name.bytes());
            return None;
        }
        Some(key.len())
    };
    let len = hash_len(copy_db, copy)?;
    let could_be = |&db: &Db| (db, source.bytes()) != (copy_db, copy.bytes()) && hash_len(db, source) == Some(len);
    let candidates: Vec<Db> = (0..).take_while(|&db| ctx.select(db)).filter(could_be).collect();
    if let [only] = candidates[..] {
        return Some(only);
    }
    let found = running_client_db(scope).filter(|db| candidates.contains(db));
    if found.is_none() {
        let lost = candidates.iter().filter_map(|&db| lapse.index.borrow().get(db, source.bytes()).map(Fields::len));
        lapse.count_dropped(lost.max().unwrap_or(0));
    }
    found
}

/// A script may have selected any database, whichever its client is in.
fn running_client_db(scope: &Scope) -> Option<Db> {
    let db = running::client_property(scope.ctx, &["copy", "exec"], "db").filter(|_| !scope.flags.in_script())?;
    str::from_utf8(&db).ok()?.parse().ok()
}
