//! The rights of the user who runs a command, for the checks that the server cannot make.
//!
//! Before Redis 7.2 categories never cover a module's commands, so `+@all -@write` still allows HSETEX. And on every
//! server, LAPSE.HSET must not stand in for an HSET that is denied. Rights are read from ACL GETUSER, which is slow,
//! and remembered until the filter sees a command that could change them.

mod rules;

use std::cell::{Cell, RefCell};

use foldhash::HashMap;

pub use self::rules::{Plain, Rights};
use crate::host::{Ctx, Value};
use crate::running;
use crate::state::Scope;

/// The first version that tells a module whether a user may run a command.
pub const CHECKS_FOR_MODULES: u32 = 0x07_00_00;

#[derive(Default)]
pub struct Acl {
    /// The commands of a pipeline come from one client.
    last_client: Cell<Option<(u64, Rights)>>,
    by_client: RefCell<HashMap<u64, Rights>>,
    by_user: RefCell<HashMap<Vec<u8>, Rights>>,
    /// Whether every user may read and write hashes, and what the running script's may do.
    all_trusted: Cell<Option<bool>>,
    script: Cell<Option<Rights>>,
    /// A login, or a change to the rules, may be waiting in a transaction or a pause. It will not pass the filter
    /// again, so meanwhile what it could change is not remembered.
    login_waiting: Cell<bool>,
    rules_waiting: Cell<bool>,
}

impl Acl {
    pub fn rights(&self, scope: &Scope) -> Rights {
        match self.last_client.get() {
            Some((client, rights)) if client == scope.ctx.client_id() => rights,
            _ => self.look_up(scope),
        }
    }

    /// [`Self::rights`] without its shortcut for scripts, which ignores keys.
    pub fn exact_rights(&self, scope: &Scope) -> Rights {
        let rights = self.rights(scope);
        if scope.flags.in_script() && !scope.ctx.calls_as_user() { self.of_script_caller(scope.ctx) } else { rights }
    }

    /// A command is about to change who a client is.
    pub fn logging_in(&self, maybe_waiting: bool) {
        self.forget_clients();
        self.login_waiting.update(|waiting| waiting || maybe_waiting);
    }

    /// A command is about to change what a user may do.
    pub fn rules_changing(&self, maybe_waiting: bool) {
        self.forget_users();
        self.rules_waiting.update(|waiting| waiting || maybe_waiting);
        self.logging_in(maybe_waiting);
    }

    pub fn script_may_start(&self) {
        self.script.set(None);
    }

    /// Called now and then, which also drops the clients that have left.
    pub fn refresh(&self, maybe_waiting: bool) {
        self.forget_clients();
        if self.rules_waiting.get() {
            self.forget_users();
        }
        if !maybe_waiting {
            self.login_waiting.set(false);
            self.rules_waiting.set(false);
        }
    }

    fn forget_clients(&self) {
        self.last_client.set(None);
        self.script.set(None);
        self.by_client.borrow_mut().clear();
    }

    fn forget_users(&self) {
        self.all_trusted.set(None);
        self.by_user.borrow_mut().clear();
    }

    #[inline(never)]
    fn look_up(&self, scope: &Scope) -> Rights {
        let Scope { ctx, flags, .. } = *scope;
        if flags.replaying() {
            return Rights::UNKNOWN;
        }
        if self.rules_waiting.get() {
            self.forget_users();
            self.script.set(None);
        }
        // Every script runs in the same client, which is therefore never remembered.
        if flags.in_script() && !ctx.calls_as_user() {
            return self.of_script(ctx);
        }
        if flags.in_script() || self.login_waiting.get() {
            return self.of_client(ctx);
        }
        let client = ctx.client_id();
        let known = self.by_client.borrow().get(&client).copied();
        let rights = known.unwrap_or_else(|| self.of_client(ctx));
        self.by_client.borrow_mut().insert(client, rights);
        self.last_client.set(Some((client, rights)));
        rights
    }

    fn of_client(&self, ctx: &Ctx) -> Rights {
        ctx.user_name().map_or(Rights::UNKNOWN, |user| self.of_user(ctx, user.bytes()))
    }

    /// Redis 6.2 does not say who runs a script. That is looked into only if it matters.
    fn of_script(&self, ctx: &Ctx) -> Rights {
        let all_trusted = self.all_trusted.get().unwrap_or_else(|| self.trusts_every_user(ctx));
        self.all_trusted.set(Some(all_trusted));
        if all_trusted { Rights::UNKNOWN } else { self.of_script_caller(ctx) }
    }

    fn of_script_caller(&self, ctx: &Ctx) -> Rights {
        let caller = || running::client_property(ctx, &["eval", "evalsha", "exec"], "user");
        let rights = self.script.get().or_else(|| Some(self.of_user(ctx, &caller()?))).unwrap_or(Rights::NONE);
        self.script.set(Some(rights));
        rights
    }

    fn trusts_every_user(&self, ctx: &Ctx) -> bool {
        let Ok(users) = ctx.ask(c"acl", &[b"users"]) else { return true };
        users.value().elements().iter().filter_map(Value::bytes).all(|user| self.of_user(ctx, user).may_run_all())
    }

    fn of_user(&self, ctx: &Ctx, user: &[u8]) -> Rights {
        let known = self.by_user.borrow().get(user).copied();
        known.unwrap_or_else(|| {
            // With ACL renamed, a server that can be asked about each key is.
            let unreadable = Rights { selectors: ctx.version() >= CHECKS_FOR_MODULES, ..Rights::UNKNOWN };
            let rights = ctx.ask(c"acl", &[b"getuser", user]).map_or(unreadable, |user| Rights::of(&user.value()));
            self.by_user.borrow_mut().insert(user.to_vec(), rights);
            rights
        })
    }
}
