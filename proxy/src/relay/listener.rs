//! Accepts clients, for the workers to serve.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

use super::client::Peer;
use crate::metrics::METRICS;
use crate::net::{self, Address, Stream};

/// Deep enough for a whole fleet that reconnects at once.
const BACKLOG: i32 = 4096;

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

/// A socket that belongs to no thread yet.
pub enum Accepted {
    Tcp(std::net::TcpStream),
    Unix(std::os::unix::net::UnixStream),
}

pub struct Arrival {
    pub socket: Accepted,
    pub peer: Peer,
    pub tls: Option<Arc<ServerConfig>>,
    pub seat: Seat,
}

/// One of `limits.max_clients`.
pub struct Seat {
    _permit: OwnedSemaphorePermit,
}

impl Seat {
    pub fn new(permit: OwnedSemaphorePermit) -> Self {
        METRICS.clients.inc();
        Self { _permit: permit }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        METRICS.clients.dec();
    }
}

impl Listener {
    pub async fn bind(address: &Address) -> io::Result<Self> {
        match address {
            Address::Tcp { host, port } => {
                let listener = TcpListener::bind((&**host, *port)).await?;
                socket2::SockRef::from(&listener).listen(BACKLOG)?;
                Ok(Self::Tcp(listener))
            }
            Address::Unix(path) => {
                let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
                if is_socket
                    && UnixStream::connect(path)
                        .await
                        .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
                {
                    std::fs::remove_file(path)?;
                }
                UnixListener::bind(path).map(Self::Unix)
            }
        }
    }

    pub async fn accept(&self) -> io::Result<(Accepted, Peer)> {
        match self {
            Self::Tcp(listener) => {
                let (stream, address) = listener.accept().await?;
                let peer = Peer { address: Some(address), proxy: stream.local_addr()? };
                Ok((Accepted::Tcp(stream.into_std()?), peer))
            }
            Self::Unix(listener) => {
                let peer = Peer { address: None, proxy: SocketAddr::from((Ipv4Addr::LOCALHOST, 0)) };
                Ok((Accepted::Unix(listener.accept().await?.0.into_std()?), peer))
            }
        }
    }
}

impl Accepted {
    /// Joins the current thread, and shakes hands if `tls` is set.
    pub async fn open(self, tls: Option<Arc<ServerConfig>>, patience: Duration) -> io::Result<Stream> {
        let stream: Stream = match self {
            Self::Unix(stream) => Box::new(UnixStream::from_std(stream)?),
            Self::Tcp(stream) => {
                let stream = TcpStream::from_std(stream)?;
                net::tune(&stream)?;
                Box::new(stream)
            }
        };
        match tls {
            Some(config) => {
                Ok(Box::new(tokio::time::timeout(patience, TlsAcceptor::from(config).accept(stream)).await??))
            }
            None => Ok(stream),
        }
    }

    /// Says one thing if the socket takes it at once, and closes.
    pub fn turn_away(self, reply: &[u8]) {
        match self {
            Self::Tcp(mut stream) => stream.write_all(reply).ok(),
            Self::Unix(mut stream) => stream.write_all(reply).ok(),
        };
    }
}
