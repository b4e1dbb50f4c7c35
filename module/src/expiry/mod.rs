//! Active expiry: a timer that deletes due fields, the hash with the earliest first, a slice of time at once.

mod audit;
mod pace;
pub mod passive;
mod shrink;

use std::cell::Cell;
use std::time::{Duration, Instant};

use self::audit::Audit;
use self::pace::Pace;
use self::shrink::Shrinking;
use crate::chores;
use crate::hash::Indexed;
use crate::host::{Ctx, OwnedStr, Str, TimerId};
use crate::index::{Db, Millis};
use crate::state::{Lapse, Scope};

/// A timer is set only for a deadline this near. The server's cron, at least once a second, looks out for the rest.
const HORIZON: Millis = 1100;

/// From this share of `maxmemory`, expiry no longer yields to clients and frees memory on the spot.
const CROWDED: f32 = 0.9;
/// From this share, a command could evict a live key or be refused.
const FULL: f32 = 0.999;

/// The batches that one hash may take in a row: some 30,000 fields. The server's table for it stays in the cache
/// meanwhile, which makes deleting a quarter cheaper than strict deadline order would.
const TURN_BATCHES: usize = 256;

/// The hash that expiry is working on.
struct Turn {
    db: Db,
    key: OwnedStr,
    batches: usize,
}

#[derive(Default)]
pub struct Timer {
    /// The timer that is set, and for when.
    armed: Cell<Option<(TimerId, Millis)>>,
    pace: Pace,
    turn: Cell<Option<Turn>>,
    /// There was no `maxmemory` at the last cron, and no CONFIG SET since.
    unlimited_memory: Cell<bool>,
    pub shrinking: Shrinking,
    pub audit: Audit,
}

impl Timer {
    pub fn note_command(&self) {
        self.pace.note_command();
    }

    /// Every command asks. Reading the memory costs a third of what reading the clock does.
    pub fn is_memory_full(&self, ctx: &Ctx) -> bool {
        !self.unlimited_memory.get() && ctx.memory_ratio() >= FULL
    }

    pub fn config_changing(&self) {
        self.unlimited_memory.set(false);
    }

    pub fn wake_now(&self, ctx: &Ctx) {
        let now = ctx.wall_clock();
        self.wake_at(ctx, now, now);
    }

    fn wake_at(&self, ctx: &Ctx, now: Millis, at: Millis) {
        if at > now + HORIZON || self.armed.get().is_some_and(|(_, armed)| armed <= at) {
            return;
        }
        if let Some((later, _)) = self.armed.take() {
            ctx.stop_timer(later);
        }
        self.armed.set(Some((ctx.start_timer(at.saturating_sub(now)), at)));
    }

    fn has_upkeep(&self) -> bool {
        !self.shrinking.is_empty() || self.audit.is_urgent()
    }
}

impl Scope<'_> {
    /// A field has been given this deadline.
    pub fn expect(&self, deadline: Option<Millis>) {
        let Some(deadline) = deadline else { return };
        self.lapse.subscription.deadline_set(self.ctx);
        if self.flags.leads() && self.lapse.settings.get().active_expire {
            self.lapse.timer.wake_at(self.ctx, self.now, deadline + 1);
        }
    }

    fn expires_actively(&self) -> bool {
        self.lapse.settings.get().active_expire && self.may_write()
    }
}

pub fn tick(scope: &Scope) {
    let Scope { lapse, ctx, .. } = *scope;
    lapse.timer.armed.set(None);
    chores::run(scope);
    if !scope.expires_actively() {
        return;
    }
    let crowded = ctx.memory_ratio() >= CROWDED;
    let budget = lapse.timer.pace.begin(Instant::now(), lapse.settings.get(), crowded);
    let finished = for_a_while(budget, || {
        lapse.timer.shrinking.step(ctx) || expire_step(scope, !crowded) || lapse.timer.audit.urgent_step(scope)
    });
    lapse.timer.pace.end(Instant::now(), finished);
    if finished {
        schedule(scope);
    } else {
        lapse.timer.wake_now(ctx);
        ctx.stay_awake();
    }
}

/// Notices what no command reports: a deadline coming near, a promotion, the end of a pause, a lost cluster slot.
pub fn cron(scope: &Scope) {
    scope.lapse.timer.unlimited_memory.set(scope.ctx.memory_ratio() == 0.0);
    chores::run(scope);
    if scope.expires_actively() {
        scope.lapse.timer.audit.sample(scope);
        schedule(scope);
    }
}

fn schedule(scope: &Scope) {
    let Scope { lapse, ctx, now, .. } = *scope;
    let at = if lapse.timer.has_upkeep() { now } else { lapse.index.borrow().earliest().saturating_add(1) };
    lapse.timer.wake_at(ctx, now, at);
}

/// Deletes due fields, before the command that is in the filter evicts live keys or is refused for their sake.
pub fn make_room(lapse: &Lapse, ctx: &Ctx) {
    let needed = || lapse.timer.is_memory_full(ctx) && passive::now_if_any_due(lapse, ctx).is_some();
    // Twice, since the server allocates for the first internal command that it runs, after that has ended.
    for _ in (0..2).take_while(|_| needed() && lapse.scope(ctx).expires_actively()) {
        ctx.in_command(|ctx| {
            let scope = lapse.scope(ctx);
            while lapse.timer.is_memory_full(ctx) && expire_step(&scope, false) {}
        });
    }
}

/// Repeats `step` until it has nothing to do, which is true, or the time is up.
fn for_a_while(budget: Duration, mut step: impl FnMut() -> bool) -> bool {
    let end = Instant::now() + budget;
    while step() {
        if Instant::now() >= end {
            return false;
        }
    }
    true
}

/// Expires a batch from the hash whose turn it is. False if nothing is due.
fn expire_step(scope: &Scope, may_unlink: bool) -> bool {
    let Scope { lapse, ctx, now, .. } = *scope;
    let unfinished =
        lapse.timer.turn.take().filter(|turn| lapse.index.borrow().may_be_due(turn.db, turn.key.bytes(), now));
    let next =
        || lapse.index.borrow_mut().first_due(now).map(|(db, key)| Turn { db, key: ctx.string(key), batches: 0 });
    let Some(mut turn) = unfinished.or_else(next) else { return false };
    turn.batches += 1;
    if expire_batch(scope, turn.db, &turn.key, may_unlink) && turn.batches < TURN_BATCHES {
        lapse.timer.turn.set(Some(turn));
    }
    true
}

/// Returns whether more of the hash may be due.
fn expire_batch(scope: &Scope, db: Db, key: &Str, may_unlink: bool) -> bool {
    let lapse = scope.lapse;
    // Unlinking trusts a count, which another module's silent writes could falsify, and does not learn the names.
    let may_unlink = may_unlink && !lapse.other_modules.get() && !lapse.settings.get().publishes_subkeys();
    assert!(scope.ctx.select(db), "the index holds only databases that exist");
    Indexed::tend(scope, key).is_some_and(|mut hash| hash.expire_batch(may_unlink))
}
