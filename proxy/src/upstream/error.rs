//! What can go wrong in Lapse's own conversations with a server.

use std::io;

use crate::net::Address;
use crate::resp::{Command, UnexpectedReply};

#[derive(Debug, thiserror::Error)]
pub enum UpstreamError {
    /// Nothing was sent.
    #[error("cannot connect to {address}: {cause}")]
    Unreachable { address: Address, cause: io::Error },
    /// The commands may or may not have run.
    #[error("lost the connection to {address}: {cause}")]
    Lost { address: Address, cause: io::Error },
    #[error("{address} refused {command}: {text}")]
    Refused { address: Address, command: &'static str, text: String },
    #[error(transparent)]
    Unexpected(#[from] UnexpectedReply),
    #[error("{0}")]
    Topology(String),
}

impl UpstreamError {
    pub fn refused(address: &Address, command: &Command, text: &str) -> Self {
        Self::Refused { address: address.clone(), command: command.name(), text: text.into() }
    }

    /// Whether a restart, a failover or a busy script could be the cause, so that waiting may help.
    pub fn may_pass(&self) -> bool {
        const CODES: [&str; 7] = ["LOADING", "BUSY ", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN", "MOVED", "ASK "];
        match self {
            Self::Unreachable { .. } | Self::Lost { .. } | Self::Topology(_) => true,
            Self::Refused { text, .. } | Self::Unexpected(UnexpectedReply::Error(text)) => {
                CODES.iter().any(|code| text.starts_with(code))
            }
            Self::Unexpected(_) => false,
        }
    }
}
