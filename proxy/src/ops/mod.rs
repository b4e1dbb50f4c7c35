//! The subcommands.

pub mod audit;
pub mod check;
pub mod doctor;
pub mod explain;
pub mod id_list;
pub mod offline;
pub mod proxy;
pub mod strip;
pub mod sweep;
pub mod undo;

use std::path::PathBuf;

use crate::config::{Config, ConfigError};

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
