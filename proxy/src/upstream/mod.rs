//! The servers behind Lapse: how to reach them, how they are laid out, and what they can do.

mod capabilities;
mod connection;
mod discovery;
mod error;
mod fleet;
pub mod pace;
pub mod scan;
mod topology;
mod url;

use std::io;
use std::time::Duration;

use bytes::Bytes;

pub use capabilities::{Capabilities, Info, Objection};
pub use connection::Connection;
pub use error::UpstreamError;
pub use fleet::Fleet;
pub use topology::{Layout, Redirect, Shard, Topology};

use crate::net::{self, Address, Stream, tls};
use crate::resp::Command;

pub struct Upstream {
    pub locator: Locator,
    /// For Lapse's own commands. They are never lent to a client.
    pub credentials: Option<Credentials>,
    pub sentinel_credentials: Option<Credentials>,
    pub db: u32,
    /// How long a server may stay silent while it owes a reply.
    pub timeout: Duration,
    tls: Option<tls::Connector>,
}

#[derive(Debug, PartialEq)]
pub enum Locator {
    /// One server, or any nodes of a cluster.
    Nodes(Vec<Address>),
    Sentinel {
        sentinels: Vec<Address>,
        name: String,
    },
}

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub user: Option<Bytes>,
    pub password: Bytes,
}

impl Upstream {
    /// Apart from TLS, whose settings cannot be compared.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.locator, &self.credentials, &self.sentinel_credentials, self.db, self.timeout)
            == (&other.locator, &other.credentials, &other.sentinel_credentials, other.db, other.timeout)
    }

    /// A socket on which the server has accepted `prelude`, and nothing else has been said.
    pub async fn dial_as(
        &self,
        address: &Address,
        prelude: impl Iterator<Item = Command>,
    ) -> Result<Stream, UpstreamError> {
        let mut connection = Connection::new(address.clone(), self.dial(address).await?, self.timeout);
        // A server may log a connection in by its certificate, which is Lapse's and not the client's.
        if self.tls.as_ref().is_some_and(|tls| tls.shows_certificate) {
            connection.pipeline([&Command::new("RESET")]).await?;
        }
        connection.hand_over(&prelude.collect::<Vec<_>>()).await
    }

    async fn dial(&self, address: &Address) -> Result<Stream, UpstreamError> {
        let stream = within(self.timeout, net::dial(address, self.tls.as_ref())).await;
        stream.map_err(|cause| UpstreamError::Unreachable { address: address.clone(), cause })
    }

    /// A connection with Lapse's own credentials.
    pub async fn connect(&self, address: &Address, db: u32) -> Result<Connection, UpstreamError> {
        let is_sentinel = matches!(&self.locator, Locator::Sentinel { sentinels, .. } if sentinels.contains(address));
        let credentials = if is_sentinel { &self.sentinel_credentials } else { &self.credentials };
        let mut connection = Connection::new(address.clone(), self.dial(address).await?, self.timeout);
        if let Some(credentials) = credentials {
            connection.ask(credentials.command()).await?;
        }
        if db != 0 && !is_sentinel {
            connection.ask(Command::new("SELECT").arg(db)).await?;
        }
        Ok(connection)
    }
}

impl Locator {
    pub fn seeds(&self) -> &[Address] {
        let (Self::Nodes(seeds) | Self::Sentinel { sentinels: seeds, .. }) = self;
        seeds
    }
}

impl Credentials {
    pub fn command(&self) -> Command {
        Command::new("AUTH").args(&self.user).arg(&self.password)
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let timed_out = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(timed_out)?
}
