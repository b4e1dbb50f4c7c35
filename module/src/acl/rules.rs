//! What a reply to ACL GETUSER allows.

use crate::host::{Ctx, Str, Value};

/// The server's commands that the module's are judged by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plain {
    Hget,
    Hset,
    Hmset,
    Hsetnx,
    Hincrby,
    Hincrbyfloat,
    Migrate,
}

const HASH_READ: &[&str] = &["@read", "@hash", "@fast"];
const HASH_WRITE: &[&str] = &["@write", "@hash", "@fast"];
const PLAIN: [(Plain, &str, &[&str]); 7] = [
    (Plain::Hget, "hget", HASH_READ),
    (Plain::Hset, "hset", HASH_WRITE),
    (Plain::Hmset, "hmset", HASH_WRITE),
    (Plain::Hsetnx, "hsetnx", HASH_WRITE),
    (Plain::Hincrby, "hincrby", HASH_WRITE),
    (Plain::Hincrbyfloat, "hincrbyfloat", HASH_WRITE),
    (Plain::Migrate, "migrate", &["@keyspace", "@write", "@slow", "@dangerous"]),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rights {
    /// A bit for each [`Plain`] command that the user may run, on some key.
    pub(super) commands: u8,
    /// The rules start from `+@all`, which includes every module command.
    pub from_all: bool,
    pub all_keys: bool,
    /// What may be run depends on the key.
    pub selectors: bool,
}

impl Rights {
    /// For a caller that cannot be judged, the server's own check has to do. That has not looked at any keys of
    /// LAPSE.MIGRATE.
    pub const UNKNOWN: Self = Self { commands: u8::MAX, from_all: true, all_keys: false, selectors: false };
    pub const NONE: Self = Self { commands: 0, ..Self::UNKNOWN };

    pub fn of(user: &Value) -> Self {
        let selectors = entry(user, "selectors").map_or(&[][..], Value::elements);
        let sets = || [user].into_iter().chain(selectors).filter_map(|set| entry(set, "commands")?.bytes());
        let granted = |name, categories| sets().any(|rules| grants(rules, name, categories));
        let flags = entry(user, "flags").map_or(&[][..], Value::elements);
        Self {
            commands: PLAIN.iter().map(|&(bit, name, groups)| u8::from(granted(name, groups)) << bit as u8).sum(),
            from_all: granted("@all", &[]),
            all_keys: flags.iter().any(|flag| flag.bytes() == Some(b"allkeys"))
                || entry(user, "keys").and_then(Value::bytes) == Some(b"~*"),
            selectors: !selectors.is_empty(),
        }
    }

    pub fn may_run(self, command: Plain) -> bool {
        self.commands & 1 << command as u8 != 0
    }

    pub fn may_run_all(self) -> bool {
        PLAIN.iter().all(|&(command, ..)| self.may_run(command))
    }

    /// With selectors only the server knows, and it is asked each time.
    pub fn may_run_on(self, ctx: &Ctx, command: Plain, key: &Str) -> bool {
        let ask = || ctx.user_may_run(&[&ctx.string(PLAIN[command as usize].1), key, key, key]);
        self.may_run(command) && (!self.selectors || ask())
    }
}

/// Whether the last rule that concerns the command is a grant.
fn grants(rules: &[u8], command: &str, categories: &[&str]) -> bool {
    let concerns = |name: &[u8]| ["@all", command].iter().chain(categories).any(|known| known.as_bytes() == name);
    let mut rules = rules.split(|&byte| byte == b' ').filter_map(<[u8]>::split_first);
    rules.rfind(|(_, name)| concerns(name)).is_some_and(|(&sign, _)| sign == b'+')
}

fn entry<'a>(map: &'a Value, name: &str) -> Option<&'a Value<'a>> {
    let (pairs, _) = map.elements().as_chunks();
    pairs.iter().find_map(|[key, value]| (key.bytes() == Some(name.as_bytes())).then_some(value))
}

#[cfg(test)]
mod tests {
    use super::Plain::*;
    use super::*;

    fn user<'a>(commands: &'a str, selectors: Vec<Value<'a>>) -> Value<'a> {
        let head = ["keys", "~*", "commands", commands, "selectors"].map(|word| Value::Bytes(word.as_bytes()));
        Value::Array(head.into_iter().chain([Value::Array(selectors)]).collect())
    }

    #[test]
    fn the_last_rule_about_a_command_decides() {
        for (rules, expected) in [
            ("+@all", &[Hget, Hset, Hmset, Hsetnx, Hincrby, Hincrbyfloat, Migrate][..]),
            ("+@all -@write", &[Hget]),
            ("+@all -@hash +hincrby", &[Hincrby, Migrate]),
            ("-@all +@write -hset -@dangerous -hincrby", &[Hmset, Hsetnx, Hincrbyfloat]),
        ] {
            let rights = Rights::of(&user(rules, vec![]));
            let allowed: Vec<_> = PLAIN.iter().map(|row| row.0).filter(|&command| rights.may_run(command)).collect();
            assert_eq!(allowed, expected, "{rules}");
        }
    }

    #[test]
    fn selectors_add_to_the_rules() {
        let rights = Rights::of(&user("-@all", vec![user("+@all -@write", vec![]), user("-@all +hset", vec![])]));
        assert!(rights.from_all && rights.selectors && rights.may_run(Hset) && !rights.may_run(Hmset));
        assert!(!Rights::of(&user("-@all +hsetex", vec![])).from_all);
    }
}
