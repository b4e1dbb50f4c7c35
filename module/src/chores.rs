//! Work that has to follow a command, which the server does not report the end of.
//!
//! It is done when the next command reaches the filter or when the timer fires, whichever comes first: before any
//! client can see the difference, except from later in the same transaction.

use std::cell::{Cell, RefCell};

use crate::host::{Ctx, KeyKind};
use crate::index::{Db, Index};
use crate::names::Names;
use crate::state::{Lapse, Scope};
use crate::{filter, migrate};

pub enum Chore {
    /// Drop these keys' deadlines, in any database where another type has replaced them.
    CheckTypes(Names),
    /// Propagate a field's deadline, or that it has none, again.
    Restate { db: Db, key: Vec<u8>, field: Vec<u8> },
    /// Give the keys that MIGRATE has just brought their deadlines.
    Deliver(Index),
    /// Expire what the commands that a pause held back are about to touch.
    EndPause,
}

#[derive(Default)]
pub struct Chores {
    list: RefCell<Vec<Chore>>,
    /// The list is not empty: what every command checks.
    any: Cell<bool>,
}

impl Chores {
    pub fn any(&self) -> bool {
        self.any.get()
    }
}

pub fn add(lapse: &Lapse, ctx: &Ctx, chore: Chore) {
    lapse.chores.list.borrow_mut().push(chore);
    lapse.chores.any.set(true);
    lapse.timer.wake_now(ctx);
}

pub fn run_from_filter(lapse: &Lapse, ctx: &Ctx) {
    if ctx.paused() {
        // This command may end the pause, and those that it releases do not pass the filter on every server.
        lapse.timer.wake_now(ctx);
    } else if !ctx.flags().loading() && ctx.can_open_keys() {
        ctx.in_command(|ctx| run(&lapse.scope(ctx)));
    }
}

pub fn run(scope: &Scope) {
    let Scope { lapse, ctx, .. } = *scope;
    if !lapse.chores.any() || ctx.paused() {
        return;
    }
    lapse.chores.any.set(false);
    for chore in lapse.chores.list.take() {
        match chore {
            Chore::CheckTypes(keys) => keys.iter().for_each(|key| check_type(lapse, ctx, key)),
            Chore::Restate { db, key, field } if scope.flags.leads() => restate(scope, db, &key, &field),
            Chore::Deliver(parcel) if scope.flags.leads() => migrate::deliver(scope, parcel),
            Chore::Restate { .. } | Chore::Deliver(_) => {}
            Chore::EndPause => filter::end_pause(scope),
        }
    }
}

fn check_type(lapse: &Lapse, ctx: &Ctx, key: &[u8]) {
    let holders: Vec<Db> = lapse.index.borrow().holders(key).collect();
    for db in holders {
        if ctx.select(db) && ctx.peek(&ctx.string(key)).kind() == KeyKind::Other {
            lapse.forget(db, key);
        }
    }
}

fn restate(scope: &Scope, db: Db, key: &[u8], field: &[u8]) {
    let Scope { lapse, ctx, .. } = *scope;
    let deadline = lapse.index.borrow().get(db, key).and_then(|fields| fields.get(field));
    if let Some(stream) = scope.stream()
        && ctx.select(db)
    {
        stream.deadlines(&ctx.string(key), &[(&ctx.string(field), deadline)]);
    }
}
