//! `lapse check`.

use std::io::{self, Write};

use anyhow::Result;

use super::ConfigFile;
use crate::upstream::{Capabilities, Fleet};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// Also connect, and check that every server can enforce the rules
    #[arg(long)]
    connect: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.config.load()?;
    if args.connect {
        let fleet = Fleet::connect(config.upstream.clone()).await?;
        for primary in fleet.topology().primaries() {
            fleet.with(primary, Capabilities::detect).await?.admit(&config.rules, primary)?;
        }
    }
    let mut out = io::stdout().lock();
    writeln!(out, "{} is valid", args.config.path.display())?;
    for rule in config.rules.iter() {
        writeln!(out, "  {}: {}", rule.pattern, super::explain::effects(rule).join("; "))?;
    }
    for template in config.offline.iter().flat_map(|offline| &offline.unlink) {
        writeln!(out, "  {}: unlinked when its ad goes offline", template.pattern())?;
    }
    Ok(())
}
