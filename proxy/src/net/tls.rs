//! TLS by rustls. A server's certificate is always verified.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::Stream;

/// A certificate chain and its key.
pub struct Certified {
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
}

#[derive(Default)]
pub struct Trust {
    /// The system's, if `None`.
    pub authorities: Option<RootCertStore>,
    pub certified: Option<Certified>,
    /// The name that certificates must have, if not the host that was dialed.
    pub server_name: Option<ServerName<'static>>,
}

pub struct Connector {
    pub shows_certificate: bool,
    connector: TlsConnector,
    server_name: Option<ServerName<'static>>,
}

impl Connector {
    pub fn new(trust: Trust) -> Result<Self> {
        let authorities = trust.authorities.unwrap_or_else(|| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            store
        });
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(authorities);
        let shows_certificate = trust.certified.is_some();
        let config = match trust.certified {
            Some(Certified { chain, key }) => builder.with_client_auth_cert(chain, key)?,
            None => builder.with_no_client_auth(),
        };
        Ok(Self { shows_certificate, connector: Arc::new(config).into(), server_name: trust.server_name })
    }

    pub(super) async fn connect(&self, host: &str, stream: TcpStream) -> io::Result<Stream> {
        let name = self.server_name.clone().map_or_else(|| ServerName::try_from(host.to_owned()), Ok);
        Ok(Box::new(self.connector.connect(name.map_err(io::Error::other)?, stream).await?))
    }
}

/// With `client_authorities`, clients must show a certificate.
pub fn server(certified: Certified, client_authorities: Option<RootCertStore>) -> Result<Arc<ServerConfig>> {
    let verifier = match client_authorities {
        Some(authorities) => WebPkiClientVerifier::builder_with_provider(authorities.into(), provider()).build()?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let builder = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier);
    Ok(builder.with_single_cert(certified.chain, certified.key)?.into())
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds with only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_file_iter(path)?.collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "it holds no PEM certificate");
    Ok(certificates)
}

pub fn read_authorities(path: &Path) -> Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    read_certificates(path)?.into_iter().try_for_each(|certificate| store.add(certificate))?;
    Ok(store)
}

pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    Ok(PrivateKeyDer::from_pem_file(path)?)
}
