//! The subcommands, and below them what several share.

pub mod audit;
pub mod check;
pub mod doctor;
pub mod explain;
pub mod offline;
pub mod proxy;
pub mod strip;
pub mod sweep;
pub mod undo;

mod data;
mod id_list;
mod interrupt;
mod journal;
mod output;

use std::env;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;

use crate::config::{Config, ConfigError};
use crate::rules::RuleSet;
use crate::upstream::Upstream;

#[derive(clap::Args)]
pub struct ConfigFile {
    /// The config file
    #[arg(long = "config", short = 'c', value_name = "FILE")]
    pub path: PathBuf,
}

impl ConfigFile {
    pub fn load(&self) -> Result<Config, ConfigError> {
        Config::load(&self.path)
    }
}

/// For commands that are of use before there is a config file.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct ConfigOrUrl {
    /// The config file
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The server, such as redis://127.0.0.1:6379; a password can come from LAPSE_PASSWORD
    #[arg(long)]
    url: Option<String>,
}

impl ConfigOrUrl {
    fn load(&self) -> anyhow::Result<(Arc<Upstream>, RuleSet)> {
        if let Some(path) = &self.config {
            let config = Config::load(path)?;
            return Ok((config.upstream, config.rules));
        }
        let password = env::var_os("LAPSE_PASSWORD").filter(|password| !password.is_empty());
        let password = password.map(|password| password.into_vec().into());
        let upstream = Upstream::from_url(self.url.as_deref().unwrap_or_default(), password, None).context("--url")?;
        Ok((upstream.into(), RuleSet::new(Vec::new())?))
    }
}
