//! When to start following hash events.
//!
//! The server's own work to deliver one is a fifth of an HSET, on every key, and a subscription cannot be ended. So it
//! waits until an event could matter: there has been a deadline, and a plain write that might concern one.

use std::cell::Cell;

use crate::host::Ctx;

#[derive(Default)]
pub struct Subscription {
    had_deadline: Cell<bool>,
    had_write: Cell<bool>,
}

impl Subscription {
    /// Has to come with whatever puts a new deadline into the index.
    pub fn deadline_set(&self, ctx: &Ctx) {
        if !self.had_deadline.replace(true) && self.had_write.get() {
            ctx.follow_hash_events();
        }
    }

    /// Has to come before any plain write to a key that may have deadlines by the time that it runs.
    pub fn write_expected(&self, ctx: &Ctx) {
        if !self.had_write.replace(true) && self.had_deadline.get() {
            ctx.follow_hash_events();
        }
    }
}
