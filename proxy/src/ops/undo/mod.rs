//! `lapse undo`: takes back a sweep, newest change first. A write made since the sweep always wins.

mod deadlines;
mod report;
mod restore;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::data::{LagGuard, Pacing, Store};
use super::interrupt::interruptible;
use super::journal::Reader;
use super::{ConfigFile, output};
use crate::text::Printable;
use report::Report;
use restore::Restorer;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// The undo file that the sweep wrote
    file: PathBuf,
    /// Go ahead although the sweep ran on servers at other addresses
    #[arg(long)]
    other_servers: bool,
    #[command(flatten)]
    pacing: Pacing,
    #[command(flatten)]
    format: output::Format,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.config.load()?;
    let journal = {
        let _spinner = output::spinner("checking the undo file".into());
        Reader::open(&args.file)?
    };
    let mut store = Store::connect(config.upstream, args.pacing.pace).await?;
    if !args.other_servers && !journal.is_of(&store.addresses()) {
        let addresses: Vec<_> = journal.addresses.iter().map(|address| Printable(address).to_string()).collect();
        bail!("that sweep ran on other servers ({}); if the data has moved, add --other-servers", addresses.join(", "));
    }
    store.refuse_replicas().await?;
    // Redis 8.0 crashes when a NO-TOUCH client wakes a blocked one, as restoring a list can.
    store.features.no_touch = false;

    let mut report = Report { sweep_finished: journal.is_finished, ..Report::default() };
    let outcome = interruptible(async {
        let (mut lag, mut restorer) = (LagGuard::new(args.pacing.max_lag), Restorer::default());
        for block in output::progress("undoing", journal.block_count()).wrap_iter(journal.newest_first()) {
            let block = block?;
            if block.records.is_empty() {
                continue;
            }
            if block.db != store.fleet.db() {
                store = store.in_db(block.db);
            }
            lag.pause(&mut store).await?;
            restorer.restore(&mut store, &block.records, &mut report).await?;
            deadlines::of_keys(&mut store, &block.records, &mut report).await?;
            deadlines::of_fields(&mut store, &block.records, &mut report).await?;
        }
        Ok(())
    })
    .await;
    report.complete = outcome.is_ok();
    args.format.print(&report)?;
    outcome?;
    if let Some(offset) = journal.damage {
        bail!("{} is damaged at byte {offset}; every part that is whole was undone", args.file.display());
    }
    ensure!(report.lost.count == 0, "some data expired by a TTL that the sweep added, and cannot be brought back");
    Ok(())
}
