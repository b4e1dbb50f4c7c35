//! Sockets: TCP or Unix, with or without TLS.

mod address;
pub mod tls;

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

pub use address::Address;

pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Transport for T {}

pub type Stream = Box<dyn Transport>;

pub async fn dial(address: &Address, tls: Option<&tls::Connector>) -> io::Result<Stream> {
    match address {
        Address::Unix(path) => Ok(Box::new(UnixStream::connect(path).await?)),
        Address::Tcp { host, port } => {
            let stream = TcpStream::connect((&**host, *port)).await?;
            tune(&stream)?;
            match tls {
                Some(tls) => tls.connect(host, stream).await,
                None => Ok(Box::new(stream)),
            }
        }
    }
}

/// No send delay, and the keepalive that Redis itself uses to notice a vanished peer.
pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(300)))
}
