//! Finds the deadlines of hashes that went without an event: overwritten during an AOF replay, which runs no filter,
//! or purged with a lost cluster slot before Redis 7.2.

use std::cell::Cell;

use crate::host::KeyKind;
use crate::state::{Lapse, Scope};

const ANNOUNCES_PURGES: u32 = 0x07_02_00;

/// Pages of keys checked on each cron. One key in a few thousand shares a given slot, so a loss shows within seconds.
const SAMPLED_PAGES: usize = 16;

#[derive(Default)]
pub struct Audit {
    /// The pages that this pass has yet to check.
    left: Cell<usize>,
    /// The timer is to finish this pass as soon as it can.
    urgent: Cell<bool>,
}

impl Audit {
    pub fn is_urgent(&self) -> bool {
        self.urgent.get()
    }

    /// Whether a field that has a deadline is sure to be in the hash of that name.
    pub fn vouches(&self, scope: &Scope) -> bool {
        !(self.is_urgent() || purges_silently(scope) || scope.lapse.other_modules.get())
    }

    /// Has the timer check every tracked key.
    pub fn begin(&self, lapse: &Lapse) {
        self.left.set(lapse.index.borrow().key_pages());
        self.urgent.set(true);
    }

    /// False if there is nothing urgent to do.
    pub fn urgent_step(&self, scope: &Scope) -> bool {
        self.urgent.set(self.urgent.get() && self.check_page(scope).is_some());
        self.urgent.get()
    }

    /// Checks a few keys, and begins an urgent pass if one of them is gone.
    pub fn sample(&self, scope: &Scope) {
        if !purges_silently(scope) || self.is_urgent() {
            return;
        }
        if self.left.get() == 0 {
            self.left.set(scope.lapse.index.borrow().key_pages());
        }
        if (0..SAMPLED_PAGES).any(|_| self.check_page(scope).is_some_and(|lost| lost > 0)) {
            self.begin(scope.lapse);
        }
    }

    /// How many of the next page's keys had gone unannounced, or None at the end of the pass.
    fn check_page(&self, scope: &Scope) -> Option<usize> {
        let Scope { lapse, ctx, .. } = *scope;
        let page = self.left.get().checked_sub(1)?;
        self.left.set(page);
        let keys: Vec<_> = lapse.index.borrow().key_page(page).map(|(db, key, _)| (db, ctx.string(key))).collect();
        let mut lost = 0;
        for (db, key) in keys {
            // A key that expires on being opened has its event, and is no longer tracked afterwards.
            if ctx.select(db) && ctx.tend(&key).kind() != KeyKind::Hash && lapse.tracks(db, key.bytes()) {
                lapse.forget(db, key.bytes());
                lost += 1;
            }
        }
        Some(lost)
    }
}

fn purges_silently(scope: &Scope) -> bool {
    scope.flags.cluster() && scope.lapse.version < ANNOUNCES_PURGES
}
