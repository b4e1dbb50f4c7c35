//! ACL categories for servers before 7.2, where they never cover a module's commands.
//!
//! There `+@all -@write` still allows HSETEX. So a user whose rights start from `+@all` may write through the module
//! only if it may HSET, and read only if it may HGET. Any other user got in by a rule that names the command.

use std::cell::{Cell, RefCell};

use foldhash::HashMap;

use crate::host::{Ctx, Value};
use crate::running;
use crate::state::Scope;

const HAS_MODULE_CATEGORIES: u32 = 0x07_02_00;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rights {
    pub read: bool,
    pub write: bool,
    /// May run MIGRATE, on any key.
    pub migrate: bool,
}

/// With no user to judge, the server's own check has to do. It has not been applied to a MIGRATE.
const UNKNOWN_USER: Rights = Rights { read: true, write: true, migrate: false };

#[derive(Default)]
pub struct Acl {
    needed: bool,
    /// The commands of a pipeline come from one client.
    last_client: Cell<Option<(u64, Rights)>>,
    by_client: RefCell<HashMap<u64, Rights>>,
    by_user: RefCell<HashMap<Vec<u8>, Rights>>,
    /// What every user may do, and what the running script's may.
    least: Cell<Option<Rights>>,
    script: Cell<Option<Rights>>,
    /// A change may be waiting in a transaction, and will not pass the filter again.
    unsettled: Cell<bool>,
}

impl Acl {
    pub fn new(ctx: &Ctx) -> Self {
        Self { needed: ctx.version() < HAS_MODULE_CATEGORIES, ..Self::default() }
    }

    pub fn rights(&self, scope: &Scope) -> Rights {
        if !self.needed || scope.flags.replaying() {
            return UNKNOWN_USER;
        }
        match self.last_client.get() {
            Some((client, rights)) if client == scope.ctx.client_id() => rights,
            _ => self.look_up(scope),
        }
    }

    #[inline(never)]
    fn look_up(&self, scope: &Scope) -> Rights {
        if self.unsettled.get() {
            self.forget(true);
        }
        let ctx = scope.ctx;
        // Every script runs in the same client, which is therefore never remembered.
        if scope.flags.in_script() {
            return if ctx.calls_as_user() { self.of_client(ctx) } else { self.of_script(ctx) };
        }
        if self.unsettled.get() {
            return self.of_client(ctx);
        }
        let client = ctx.client_id();
        let known = self.by_client.borrow().get(&client).copied();
        let rights = known.unwrap_or_else(|| self.of_client(ctx));
        self.by_client.borrow_mut().insert(client, rights);
        self.last_client.set(Some((client, rights)));
        rights
    }

    /// A command is about to change who a client is, or with `rules` what a user may do.
    pub fn changing(&self, rules: bool, maybe_queued: bool) {
        self.forget(rules);
        self.unsettled.set(self.unsettled.get() || maybe_queued);
    }

    pub fn script_may_start(&self) {
        self.script.set(None);
    }

    /// Called now and then, which also drops the clients that have left.
    pub fn refresh(&self, transaction_open: bool) {
        self.forget(self.unsettled.get());
        self.unsettled.set(self.unsettled.get() && transaction_open);
    }

    fn forget(&self, rules: bool) {
        self.last_client.set(None);
        self.by_client.borrow_mut().clear();
        self.script.set(None);
        if rules {
            self.least.set(None);
            self.by_user.borrow_mut().clear();
        }
    }

    fn of_client(&self, ctx: &Ctx) -> Rights {
        ctx.user_name().map_or(UNKNOWN_USER, |user| self.of_user(ctx, user.bytes()))
    }

    /// Redis 6.2 does not say who runs a script. That is looked into only if it matters.
    fn of_script(&self, ctx: &Ctx) -> Rights {
        let least = self.least.get().unwrap_or_else(|| self.of_every_user(ctx));
        self.least.set(Some(least));
        if least.read && least.write {
            return least;
        }
        let caller = || running::client_property(ctx, &["eval", "evalsha", "exec"], "user");
        let rights = self.script.get().or_else(|| Some(self.of_user(ctx, &caller()?))).unwrap_or(least);
        self.script.set(Some(rights));
        rights
    }

    fn of_every_user(&self, ctx: &Ctx) -> Rights {
        let Ok(users) = ctx.ask(c"acl", &[b"users"]) else { return UNKNOWN_USER };
        let all: Vec<_> =
            elements(&users.value()).iter().filter_map(text).map(|user| self.of_user(ctx, user)).collect();
        Rights {
            read: all.iter().all(|rights| rights.read),
            write: all.iter().all(|rights| rights.write),
            migrate: all.iter().all(|rights| rights.migrate),
        }
    }

    fn of_user(&self, ctx: &Ctx, user: &[u8]) -> Rights {
        let known = self.by_user.borrow().get(user).copied();
        known.unwrap_or_else(|| {
            let rights = ctx.ask(c"acl", &[b"getuser", user]).map_or(UNKNOWN_USER, |user| judge(&user.value()));
            self.by_user.borrow_mut().insert(user.to_vec(), rights);
            rights
        })
    }
}

/// Reads a reply to ACL GETUSER.
fn judge(user: &Value) -> Rights {
    let selectors = entry(user, "selectors").map_or(&[][..], elements);
    let rule_sets: Vec<&[u8]> =
        [user].into_iter().chain(selectors).filter_map(|set| text(entry(set, "commands")?)).collect();
    let granted = |names: &[&str]| rule_sets.iter().any(|rules| grants(rules, names));
    let from_all = granted(&[]);
    let flags = entry(user, "flags").map_or(&[][..], elements);
    let all_keys =
        flags.iter().any(|flag| text(flag) == Some(b"allkeys")) || entry(user, "keys").and_then(text) == Some(b"~*");
    Rights {
        read: !from_all || granted(&["hget", "@read", "@hash", "@fast"]),
        write: !from_all || granted(&["hset", "@write", "@hash", "@fast"]),
        migrate: all_keys && granted(&["migrate", "@keyspace", "@write", "@slow", "@dangerous"]),
    }
}

/// Whether the last rule that concerns `@all` or one of `names` is a grant.
fn grants(rules: &[u8], names: &[&str]) -> bool {
    let mut rules = rules.split(|&byte| byte == b' ').filter_map(<[u8]>::split_first);
    let last = rules.rfind(|(_, name)| *name == b"@all" || names.iter().any(|known| known.as_bytes() == *name));
    last.is_some_and(|(&sign, _)| sign == b'+')
}

fn entry<'a>(map: &'a Value, name: &str) -> Option<&'a Value<'a>> {
    let (pairs, _) = elements(map).as_chunks();
    pairs.iter().find_map(|[key, value]| (text(key) == Some(name.as_bytes())).then_some(value))
}

fn elements<'a>(value: &'a Value) -> &'a [Value<'a>] {
    if let Value::Array(elements) = value { elements } else { &[] }
}

fn text<'a>(value: &'a Value) -> Option<&'a [u8]> {
    if let Value::Bytes(bytes) = value { Some(bytes) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules<'a>(commands: &'a str, selectors: Vec<Value<'a>>) -> Value<'a> {
        let head = ["keys", "~*", "commands", commands, "selectors"].map(|word| Value::Bytes(word.as_bytes()));
        Value::Array(head.into_iter().chain([Value::Array(selectors)]).collect())
    }

    #[test]
    fn categories_count_only_for_users_that_start_from_all() {
        for (commands, read, write, migrate) in [
            ("+@all", true, true, true),
            ("+@all -@write", true, false, false),
            ("+@all -@hash +hget", true, false, true),
            ("+@all -@read -@dangerous", false, true, false),
            ("-@all +hsetex +migrate", true, true, true),
        ] {
            assert_eq!(judge(&rules(commands, vec![])), Rights { read, write, migrate }, "{commands}");
        }
    }

    #[test]
    fn selectors_count_too() {
        assert!(!judge(&rules("-@all", vec![rules("+@all -@write", vec![])])).write);
        assert!(judge(&rules("+@all -@write", vec![rules("-@all +hset", vec![])])).write);
    }
}
