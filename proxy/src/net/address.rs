//! Where something listens.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

/// Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Address {
    Tcp { host: Arc<str>, port: u16 },
    Unix(Arc<Path>),
}

#[derive(Debug, thiserror::Error)]
#[error("an address is host:port, [IPv6]:port or unix:///path")]
pub struct BadAddress;

impl Address {
    pub fn tcp(host: &str, port: u16) -> Self {
        Self::Tcp { host: host.trim_matches(['[', ']']).into(), port }
    }

    /// An address that the node at `self` reported. One that does not know the host means its own.
    pub fn neighbor(&self, host: &str, port: u16) -> Self {
        match (host, self) {
            ("" | "?", Self::Tcp { host, .. }) => Self::tcp(host, port),
            ("" | "?", Self::Unix(_)) => Self::tcp("127.0.0.1", port),
            _ => Self::tcp(host, port),
        }
    }

    /// Like [`Self::neighbor`], from `host:port`.
    pub fn parse_neighbor(&self, text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Some(self.neighbor(host, port.parse().ok()?))
    }
}

impl FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let text = text.trim();
        if let Some(path) = text.strip_prefix("unix://").filter(|path| !path.is_empty()) {
            return Ok(Self::Unix(Path::new(path).into()));
        }
        let (host, port) = text.rsplit_once(':').ok_or(BadAddress)?;
        let is_name = !host.is_empty() && host.chars().all(|each| each.is_alphanumeric() || "-._".contains(each));
        if !(is_name || host.starts_with('[') && host.ends_with(']')) {
            return Err(BadAddress);
        }
        Ok(Self::tcp(host, port.parse().map_err(|_| BadAddress)?))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::Tcp { host, port } if host.contains(':') => format!("[{host}]:{port}"),
            Self::Tcp { host, port } => format!("{host}:{port}"),
            Self::Unix(path) => format!("unix://{}", path.display()),
        })
    }
}
