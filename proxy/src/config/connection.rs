//! The upstream, its secrets, and TLS on both sides.

use std::sync::Arc;
use std::{env, fs};

use bytes::Bytes;
use serde::Deserialize;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::ServerName;
use toml::Spanned;

use super::{Document, Problems, Setting};
use crate::net::tls::{self, Certified, Trust};
use crate::upstream::{Credentials, Upstream};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsSection {
    cert: Setting,
    key: Setting,
    client_ca: Setting,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UpstreamTlsSection {
    ca: Setting,
    cert: Setting,
    key: Setting,
    server_name: Setting,
}

pub fn listener_tls(section: &Spanned<TlsSection>, problems: &mut Problems<'_>) -> Option<Arc<ServerConfig>> {
    let (span, section) = (section.span(), section.get_ref());
    if section.cert.is_none() && section.key.is_none() {
        return problems.add(span, "[tls] needs cert and key");
    }
    let client_ca = problems.file("client_ca", &section.client_ca, tls::read_authorities);
    let config = tls::server(certified(&section.cert, &section.key, problems)?, client_ca);
    config.map_or_else(|error| problems.add(span, format!("[tls]: {error:#}")), Some)
}

pub fn upstream(document: &Document, problems: &mut Problems<'_>) -> Option<Upstream> {
    let password = secret("password", &document.password_env, &document.password_file, problems);
    let sentinel_password =
        secret("sentinel_password", &document.sentinel_password_env, &document.sentinel_password_file, problems);
    let timeout = problems.duration("timeout", &document.timeout);
    let trust = document.upstream_tls.as_ref().map(|section| section.get_ref().trust(problems));
    let mut upstream =
        problems.value("upstream", &document.upstream, |url| Upstream::from_url(url, password, trust))?;
    upstream.timeout = timeout.unwrap_or(upstream.timeout);
    upstream.sentinel_credentials = sentinel_password
        .map(|password| Credentials { user: document.sentinel_username.clone().map(Bytes::from), password });
    Some(upstream)
}

impl UpstreamTlsSection {
    fn trust(&self, problems: &mut Problems<'_>) -> Trust {
        Trust {
            authorities: problems.file("ca", &self.ca, tls::read_authorities),
            certified: certified(&self.cert, &self.key, problems),
            server_name: problems.read("server_name", &self.server_name, |name| ServerName::try_from(name.to_owned())),
        }
    }
}

fn certified(cert: &Setting, key: &Setting, problems: &mut Problems<'_>) -> Option<Certified> {
    if let (Some(alone), None) | (None, Some(alone)) = (cert, key) {
        return problems.add(alone.span(), "cert and key go together");
    }
    let (chain, key) = (problems.file("cert", cert, tls::read_certificates), problems.file("key", key, tls::read_key));
    Some(Certified { chain: chain?, key: key? })
}

fn secret(name: &str, variable: &Setting, file: &Setting, problems: &mut Problems<'_>) -> Option<Bytes> {
    if let (Some(_), Some(file)) = (variable, file) {
        return problems.add(file.span(), format!("set {name}_env or {name}_file, not both"));
    }
    // The variable's name is not repeated: someone may have put the password itself there.
    let from_variable = problems.read(&format!("{name}_env"), variable, |variable| {
        env::var(variable).map_err(|_| "no environment variable of that name is set")
    });
    let from_file = problems.file(&format!("{name}_file"), file, |path| fs::read_to_string(path));
    let from_file = from_file.map(|text| text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned());
    from_variable.or(from_file).map(Bytes::from)
}
