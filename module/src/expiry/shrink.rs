//! Finishes shrinking the server's table for a hash that expiry has thinned out.
//!
//! The server moves a hash to a smaller table a little with each lookup, and keeps the old one until the end. In a hash
//! that nobody uses, that is a sixth of the memory that expiry should have freed. So the timer makes the lookups.

use std::cell::RefCell;
use std::collections::VecDeque;

use crate::host::{Ctx, OwnedStr, Str};
use crate::index::Db;

/// The lookups in one step: about as long as a batch of expiry.
const STEP: usize = 512;

#[derive(Default)]
pub struct Shrinking(RefCell<VecDeque<Hash>>);

struct Hash {
    db: Db,
    key: OwnedStr,
    lookups: usize,
}

impl Shrinking {
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Each of the hash's `len` fields takes a lookup, and so does each ten slots of a table ten times that size.
    pub fn add(&self, ctx: &Ctx, key: &Str, len: usize) {
        self.0.borrow_mut().push_back(Hash { db: ctx.db(), key: ctx.string(key), lookups: 2 * len });
    }

    /// False if there is nothing to do.
    pub fn step(&self, ctx: &Ctx) -> bool {
        let Some(mut hash) = self.0.borrow_mut().pop_front() else { return false };
        if ctx.select(hash.db) {
            let (key, any_field) = (ctx.tend(&hash.key), ctx.string(""));
            for _ in 0..hash.lookups.min(STEP) {
                key.has(&any_field);
            }
        }
        hash.lookups = hash.lookups.saturating_sub(STEP);
        if hash.lookups > 0 {
            self.0.borrow_mut().push_front(hash);
        }
        true
    }
}
