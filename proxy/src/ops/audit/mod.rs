//! `lapse audit`: which key patterns hold the memory. It only reads.

pub(super) mod census;
mod html;
mod report;
mod segment;
mod stats;
mod suggest;
mod tree;
mod treemap;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::data::Store;
use super::interrupt::interruptible;
use super::{ConfigOrUrl, output};
use census::Census;
use report::Report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: ConfigOrUrl,
    /// Audit this db only; may be repeated [default: the URL's db unless it is 0, else all]
    #[arg(long, value_name = "NUMBER")]
    db: Vec<u32>,
    /// Also write the report as one self-contained page, with a treemap
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// How many patterns the table shows
    #[arg(long, value_name = "COUNT", default_value_t = 25)]
    top: usize,
    /// The share of each server's time to take, in slices of about a millisecond
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = clap::value_parser!(u8).range(1..=100))]
    pace: u8,
    #[command(flatten)]
    format: output::Format,
}

pub async fn run(mut args: Args) -> Result<()> {
    let (upstream, rules) = args.source.load()?;
    if args.db.is_empty() && upstream.db != 0 {
        args.db.push(upstream.db);
    }
    let store = Store::connect(upstream, args.pace).await?;
    let mut dbs = store.key_counts().await?;
    dbs.retain(|db, _| args.db.is_empty() || args.db.contains(db));
    // Before the scan, so that a mistyped path does not waste one.
    let blame = |path: &PathBuf| format!("cannot write {}", path.display());
    let page = args.html.as_ref().map(|path| File::create(path).with_context(|| blame(path))).transpose()?;

    let mut census = Census::new(&rules, output::progress("auditing", dbs.values().sum()));
    let outcome = interruptible(census.take(&store, dbs.into_keys(), u64::MAX)).await;
    let report = Report::new(census, &rules, &store, outcome.is_ok(), args.top);
    args.format.print(&report)?;
    if let Some((mut page, path)) = page.zip(args.html) {
        page.write_all(html::Page(&report).to_string().as_bytes()).with_context(|| blame(&path))?;
    }
    outcome
}
