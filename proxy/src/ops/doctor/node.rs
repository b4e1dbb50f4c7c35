//! The facts about one server that the checks judge.

use std::collections::HashMap;

use bstr::ByteSlice;

use crate::net::Address;
use crate::resp::{Command, Reply, ReplyExt};
use crate::upstream::{Capabilities, Connection, Info, UpstreamError};

/// Asked for by name: `*` would also fetch the server's passwords.
const SETTINGS: [&str; 5] = ["lazyfree-*", "active*", "maxmemory*", "save", "hz"];

pub struct Node {
    pub address: Address,
    pub info: Info,
    pub capabilities: Capabilities,
    /// `None` where CONFIG is disabled.
    pub settings: Option<HashMap<String, String>>,
    /// `None` if the server would not tell.
    pub can_defragment: Option<bool>,
}

impl Node {
    pub async fn examine(connection: &mut Connection) -> Result<Self, UpstreamError> {
        let capabilities = Capabilities::detect(connection).await?;
        let mut info = Info::fetch(connection, "default").await?;
        if capabilities.module {
            info.0.extend(Info::fetch(connection, "lapse").await?.0);
        }
        let replies = connection.pipeline(&SETTINGS.map(|glob| Command::new("CONFIG").args(["GET", glob]))).await?;
        let pairs = replies.iter().filter_map(|reply| reply.items().ok()).flat_map(|items| items.as_chunks().0);
        let setting = |[name, value]: &[Reply; 2]| Some((name.text().ok()?.into(), value.text().ok()?.into()));
        let settings: HashMap<_, _> = pairs.filter_map(setting).collect();
        let statistics = connection.pipeline([&Command::new("MEMORY").arg("MALLOC-STATS")]).await?;
        Ok(Self {
            address: connection.address().clone(),
            capabilities,
            settings: Some(settings).filter(|settings| !settings.is_empty()),
            can_defragment: statistics[0].bytes().ok().map(|text| is_bundled_jemalloc(text)),
            info,
        })
    }

    pub fn number(&self, name: &str) -> u64 {
        self.info.number(name).unwrap_or(0)
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.as_ref()?.get(name).map(String::as_str)
    }

    pub fn numeric_setting(&self, name: &str) -> Option<u64> {
        self.setting(name)?.parse().ok()
    }

    pub fn is_replica(&self) -> bool {
        self.info.text("role") == Some("slave")
    }
}

/// Defragmentation needs the patched jemalloc in the server's own source tree, which is built with a version such as
/// `5.3.0-0-g0`. A distribution's shared one has a real commit there, and INFO calls both `jemalloc`.
fn is_bundled_jemalloc(statistics: &[u8]) -> bool {
    statistics.lines().any(|line| line.starts_with(b"Version:") && line.trim_end().ends_with(b"-0-g0\""))
}

#[cfg(test)]
impl Node {
    /// From `name=value` words, which serve as both INFO and CONFIG.
    pub fn described(words: &str) -> Self {
        let pairs = words.split(' ').filter_map(|word| word.split_once('='));
        let facts: HashMap<String, String> = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        Self {
            address: Address::tcp("node", 1),
            capabilities: Capabilities::default(),
            settings: Some(facts.clone()),
            can_defragment: Some(true),
            info: Info(facts),
        }
    }
}
