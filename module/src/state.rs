//! Everything that the module remembers, and the view of it that one callback works with.

use std::cell::{Cell, RefCell};

use crate::acl::Acl;
use crate::chores::Chores;
use crate::clock::Clock;
use crate::disposal::Disposal;
use crate::expiry::Timer;
use crate::filter::{Records, Waiting};
use crate::host::{Ctx, Flags};
use crate::index::{Db, Fields, Index, Millis};
use crate::lifecycle::Subscription;
use crate::persist::Loading;
use crate::replicas::Replicas;
use crate::settings::Settings;

/// The server re-enters the module, so no borrow of these cells may span a call that `host` says can do that.
#[derive(Default)]
pub struct Lapse {
    /// The server's, as 0x00MMmmpp.
    pub version: u32,
    /// The server has field TTLs of its own.
    pub native: bool,
    /// Another module is loaded. It may be listening to events, and may change hashes without firing any.
    pub other_modules: Cell<bool>,
    /// A command whose arguments the filter records goes by another name.
    pub renamed_commands: Cell<bool>,
    pub settings: Cell<Settings>,
    pub index: RefCell<Index>,
    /// The deadlines of a key that is between the two events of a RENAME or MOVE, or is about to be copied.
    pub transit: Cell<Fields>,
    pub expired_fields: Cell<u64>,
    /// Deadlines given up, and their values kept, because the module could not be sure that they still applied.
    pub dropped_deadlines: Cell<u64>,

    pub acl: Acl,
    pub chores: Chores,
    pub clock: Clock,
    pub disposal: Disposal,
    pub loading: Loading,
    pub records: RefCell<Records>,
    pub replicas: Replicas,
    pub subscription: Subscription,
    pub timer: Timer,
    pub waiting: RefCell<Waiting>,
}

impl Lapse {
    pub fn new(ctx: &Ctx, settings: Settings) -> Self {
        Self {
            version: ctx.version(),
            native: ctx.has_command(c"hpexpireat"),
            settings: settings.into(),
            ..Self::default()
        }
    }

    pub fn scope<'a>(&'a self, ctx: &'a Ctx) -> Scope<'a> {
        let flags = ctx.flags();
        Scope { lapse: self, ctx, flags, now: self.clock.now(ctx, flags) }
    }

    /// Such a module can also hold commands back, and fire hash events of its own.
    pub fn meet_other_module(&self, ctx: &Ctx) {
        self.other_modules.set(true);
        self.subscription.write_expected(ctx);
    }

    pub fn count_dropped(&self, deadlines: usize) {
        self.dropped_deadlines.update(|count| count + deadlines as u64);
    }

    pub fn tracks(&self, db: Db, key: &[u8]) -> bool {
        self.index.borrow().get(db, key).is_some()
    }

    /// Drops a key's deadlines.
    pub fn forget(&self, db: Db, key: &[u8]) {
        let fields = self.index.borrow_mut().remove(db, key);
        if let Some(fields) = fields {
            self.disposal.fields(fields);
        }
    }

    /// Gives a key these deadlines in place of its own.
    pub fn assign(&self, db: Db, key: &[u8], fields: Fields) {
        let old = self.index.borrow_mut().replace(db, key, fields);
        self.disposal.fields(old);
    }
}

/// The module, the server's state and the time, as one command or one slice of expiry sees them.
pub struct Scope<'a> {
    pub lapse: &'a Lapse,
    pub ctx: &'a Ctx,
    pub flags: Flags,
    pub now: Millis,
}

impl Scope<'_> {
    /// Whether the module may change data on its own account. A replica that did would differ from its primary.
    pub fn may_write(&self) -> bool {
        self.flags.leads() && !self.ctx.paused() && self.ctx.can_open_keys()
    }
}
