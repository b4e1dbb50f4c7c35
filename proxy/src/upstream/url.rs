//! `redis://`, `rediss://`, `unix://` and `redis+sentinel://` URLs. No error quotes one: it may hold a password.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use percent_encoding::percent_decode_str;

use super::{Credentials, Locator, Upstream};
use crate::net::Address;
use crate::net::tls::{Connector, Trust};

const SCHEMES: &str = "a URL starts with redis://, rediss://, unix://, redis+sentinel:// or rediss+sentinel://";

impl Upstream {
    /// `password` is one that was given apart from the URL.
    pub fn from_url(url: &str, password: Option<Bytes>, trust: Option<Trust>) -> Result<Self> {
        let (scheme, rest) = url.trim().split_once("://").context(SCHEMES)?;
        let scheme = scheme.to_ascii_lowercase();
        let (userinfo, location) = rest.rsplit_once('@').filter(|_| !rest.starts_with('/')).unwrap_or(("", rest));
        let (hosts, path) = location.split_once('/').unwrap_or((location, ""));
        let (locator, db) = match scheme.as_str() {
            "redis" | "rediss" => (Locator::Nodes(addresses(hosts, 6379)?), path),
            "redis+sentinel" | "rediss+sentinel" => {
                let (name, db) = path.split_once('/').unwrap_or((path, ""));
                ensure!(!name.is_empty(), "a Sentinel URL ends with the primary's name: redis+sentinel://h1,h2/name");
                (Locator::Sentinel { sentinels: addresses(hosts, 26379)?, name: name.into() }, db)
            }
            "unix" => {
                let (path, db) = location.split_once("?db=").unwrap_or((location, ""));
                ensure!(!path.is_empty(), "a Unix URL ends with the socket's path: unix:///run/redis/redis.sock");
                (Locator::Nodes(vec![Address::Unix(Path::new(path).into())]), db)
            }
            _ => bail!(SCHEMES),
        };
        let secure = scheme.starts_with("rediss");
        ensure!(secure || trust.is_none(), "[upstream_tls] is set, but the URL does not start with rediss");
        Ok(Self {
            locator,
            credentials: credentials(userinfo, password)?,
            sentinel_credentials: None,
            db: if db.is_empty() { 0 } else { db.parse().context("the db at the end of the URL is not a number")? },
            timeout: Duration::from_secs(10),
            tls: secure.then(|| Connector::new(trust.unwrap_or_default())).transpose()?,
        })
    }
}

fn addresses(hosts: &str, default_port: u16) -> Result<Vec<Address>> {
    let address = |host: &str| host.parse().or_else(|_| format!("{}:{default_port}", host.trim()).parse());
    hosts.split(',').map(address).collect::<Result<_, _>>().context("the host in the URL is not valid")
}

fn credentials(userinfo: &str, separate: Option<Bytes>) -> Result<Option<Credentials>> {
    let decode = |text: &str| (!text.is_empty()).then(|| percent_decode_str(text).collect::<Bytes>());
    let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
    match (decode(user), decode(password), separate) {
        (_, Some(_), Some(_)) => bail!("the password is given both in the URL and apart from it"),
        (user, Some(password), _) | (user, _, Some(password)) => Ok(Some(Credentials { user, password })),
        (Some(_), None, None) => {
            bail!("the URL has a user but no password; a password alone is written :password@host")
        }
        (None, None, None) => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Upstream {
        Upstream::from_url(url, None, None).unwrap()
    }

    #[test]
    fn reads_every_scheme() {
        let tcp = parse("redis://app:p%40ss/@[::1]:7000,db.internal/3");
        assert_eq!(tcp.locator, Locator::Nodes(vec![Address::tcp("::1", 7000), Address::tcp("db.internal", 6379)]));
        assert!(
            tcp.db == 3 && tcp.credentials == Some(Credentials { user: Some("app".into()), password: "p@ss/".into() })
        );
        let sentinels = vec![Address::tcp("a", 26379), Address::tcp("b", 1)];
        assert_eq!(parse("redis+sentinel://a,b:1/ads").locator, Locator::Sentinel { sentinels, name: "ads".into() });
        let unix = parse("unix:///run/redis@1.sock?db=2");
        assert_eq!((unix.locator.seeds()[0].to_string(), unix.db), ("unix:///run/redis@1.sock".into(), 2));
    }
}
