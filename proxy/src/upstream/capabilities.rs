//! What one node can do, and which rules that is enough for.

use std::collections::HashMap;

use super::{Connection, UpstreamError};
use crate::net::Address;
use crate::resp::{Command, Reply, ReplyExt};
use crate::rules::{Mode, Rule};

/// The lines of an INFO reply.
pub struct Info(pub HashMap<String, String>);

impl Info {
    pub async fn fetch(node: &mut Connection, section: &str) -> Result<Self, UpstreamError> {
        let reply = node.ask(Command::new("INFO").arg(section)).await?;
        let text = String::from_utf8_lossy(reply.bytes()?);
        let pairs = text.lines().filter_map(|line| line.split_once(':'));
        Ok(Self(pairs.map(|(name, value)| (name.into(), value.into())).collect()))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.text(name)?.parse().ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// The `LAPSE.*` writes.
    pub module: bool,
    /// HPEXPIRE and its family, native or from the module.
    pub field_ttls: bool,
    /// EXPIRE's NX and GT, which 6.2 lacks.
    pub expire_conditions: bool,
    /// Whether WAIT or WAITAOF has anything to wait for.
    pub propagates: bool,
    pub eviction_policy: String,
}

impl Capabilities {
    pub async fn detect(node: &mut Connection) -> Result<Self, UpstreamError> {
        let info = Info::fetch(node, "default").await?;
        let commands = node.ask(Command::new("COMMAND").args(["INFO", "lapse.hset", "hpexpire"])).await?;
        let exists = |index: usize| commands.items().map(|items| matches!(items.get(index), Some(Reply::Array(_))));
        let major = info.text("redis_version").and_then(|version| version.split('.').next()?.parse::<u32>().ok());
        Ok(Self {
            module: exists(0)?,
            field_ttls: exists(1)?,
            expire_conditions: major >= Some(7),
            propagates: info.number("repl_backlog_active") != Some(0) || info.number("aof_enabled") != Some(0),
            eviction_policy: info.text("maxmemory_policy").unwrap_or_default().into(),
        })
    }

    /// Why this node cannot enforce `rule`, if it cannot. A rule that changes nothing asks nothing of it.
    pub fn objection(&self, rule: &Rule) -> Option<Objection> {
        if rule.mode != Mode::Enforce {
            None
        } else if rule.field_ttl.is_some() && !self.field_ttls {
            Some(Objection::NoFieldTtls)
        } else if rule.key_lifetime.is_some() && !rule.allow_eviction && self.eviction_policy.starts_with("volatile") {
            Some(Objection::Eviction)
        } else {
            None
        }
    }

    /// Fails on the first rule that this node, at `address`, cannot enforce.
    pub fn admit(&self, rules: &[Rule], address: &Address) -> anyhow::Result<()> {
        match rules.iter().find_map(|rule| Some((rule, self.objection(rule)?))) {
            Some((Rule { pattern, line, .. }, objection)) => {
                anyhow::bail!("{address} cannot enforce the rule for {pattern} on line {line}: {objection}")
            }
            None => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Objection {
    #[error("the server has no field TTLs: load the Lapse module (loadmodule liblapse.so), or use key_ttl")]
    NoFieldTtls,
    #[error(
        "under the server's volatile-* eviction policy a key TTL makes the key evictable: set allow_eviction = true in the rule to accept that"
    )]
    Eviction,
}
