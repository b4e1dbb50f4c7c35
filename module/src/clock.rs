//! The time, which stands still for a script or a transaction as it does in Redis 8.

use std::cell::Cell;

use crate::host::{Ctx, Flags};
use crate::index::Millis;

#[derive(Default)]
pub struct Clock {
    frozen: Cell<Option<Millis>>,
}

impl Clock {
    pub fn now(&self, ctx: &Ctx, flags: Flags) -> Millis {
        if flags.in_script_or_transaction() { self.freeze(ctx) } else { ctx.wall_clock() }
    }

    /// [`Self::now`] for the filter, which has just called [`Self::next_command`] and so can do without the flags.
    pub fn read(&self, ctx: &Ctx) -> Millis {
        self.frozen.get().unwrap_or_else(|| ctx.wall_clock())
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen.get().is_some()
    }

    /// Stops the time, unless it already stands still.
    pub fn freeze(&self, ctx: &Ctx) -> Millis {
        let now = self.read(ctx);
        self.frozen.set(Some(now));
        now
    }

    /// Lets the time go on if the script or transaction is over.
    pub fn next_command(&self, ctx: &Ctx) {
        if self.is_frozen() && !ctx.flags().in_script_or_transaction() {
            self.frozen.set(None);
        }
    }
}
