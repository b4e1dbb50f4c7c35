//! `lapse offline`.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde_json::json;

use super::output::{counted, spinner};
use super::{ConfigFile, id_list};
use crate::config::{Offline, show_duration};
use crate::offline::manual;
use crate::rules::check_id;
use crate::text::Printable;
use crate::upstream::Fleet;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// The ads. With none, or with `-`, they are read from standard input
    #[arg(value_name = "ID")]
    ids: Vec<OsString>,
    /// Read the ads from a file: one id per line, or a one-column CSV
    #[arg(long, short, value_name = "FILE")]
    file: Option<PathBuf>,
    /// List the keys, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Unlink at once, even if the config has a grace
    #[arg(long)]
    now: bool,
    /// Print a JSON object per line
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.config.load()?;
    let settings = config.offline.with_context(|| format!("{} has no [offline]", args.config.path.display()))?;
    let ads = args.ads(&settings.id_name)?;
    let fleet = Fleet::connect(config.upstream).await?;
    let mut report = Report { out: BufWriter::new(io::stdout()), is_json: args.json, settings: &settings };
    if args.dry_run {
        report.dry_run(&fleet, &ads).await?;
    } else if args.now || settings.grace.is_zero() {
        report.unlink(&fleet, &ads).await?;
    } else {
        report.schedule(&fleet, &ads).await?;
    }
    Ok(report.out.flush()?)
}

impl Args {
    /// Every id is checked before any is acted on.
    fn ads(&self, id_name: &str) -> Result<Vec<Bytes>> {
        let (mut ads, stdin) = (Vec::new(), Path::new("-"));
        if self.ids.is_empty() && self.file.is_none() {
            ensure!(!io::stdin().is_terminal(), "name the ads: as arguments, with --file, or on standard input");
            ads = id_list::read(stdin, id_name)?;
        }
        for id in self.ids.iter().filter(|id| *id != "-").map(|id| id.as_bytes()) {
            check_id(id).with_context(|| format!("refused \"{}\"", Printable(id).shortened()))?;
            ads.push(Bytes::copy_from_slice(id));
        }
        for path in self.file.as_deref().into_iter().chain(self.ids.iter().any(|id| id == "-").then_some(stdin)) {
            ads.extend(id_list::read(path, id_name)?);
        }
        let mut seen = HashSet::new();
        ads.retain(|ad| seen.insert(ad.clone()));
        Ok(ads)
    }
}

/// Results go to standard output, and the summary to standard error.
struct Report<'a> {
    out: BufWriter<io::Stdout>,
    is_json: bool,
    settings: &'a Offline,
}

impl Report<'_> {
    async fn dry_run(&mut self, fleet: &Fleet, ads: &[Bytes]) -> Result<()> {
        let (mut keys, progress) = (Vec::new(), spinner("searching".into()));
        manual::list(fleet, self.settings, ads, |found| {
            keys.push((found.db, Printable(&found.ad).to_string(), Printable(&found.key).to_string()));
            progress.set_message(format!("{} found", counted(keys.len() as u64, "key")));
        })
        .await?;
        drop(progress);
        keys.sort();
        let has_several_dbs = self.settings.dbs_or(fleet.db()).len() > 1;
        for (db, ad, key) in &keys {
            let text = if has_several_dbs { format!("db {db}: {key}") } else { key.clone() };
            self.line(&text, json!({ "ad": ad, "db": db, "key": key }))?;
        }
        self.summary(&format!(
            "dry run: {} of {} would be unlinked",
            counted(keys.len() as u64, "key"),
            counted(ads.len() as u64, "ad")
        ))
    }

    async fn unlink(&mut self, fleet: &Fleet, ads: &[Bytes]) -> Result<()> {
        let mut counts: HashMap<_, _> = ads.iter().map(|ad| (ad.clone(), 0)).collect();
        let (mut total, progress) = (0, spinner("searching".into()));
        let outcome = manual::unlink(fleet, self.settings, ads, |found| {
            total += 1;
            counts.entry(found.ad.clone()).and_modify(|count| *count += 1);
            progress.set_message(format!("{} unlinked", counted(total, "key")));
        })
        .await;
        drop(progress);
        let online = outcome.with_context(|| format!("failed after unlinking {}", counted(total, "key")))?;
        for ad in ads {
            let (shown, keys, is_back) = (Printable(ad).to_string(), counts[ad], online.contains(ad));
            let (state, note) = if is_back { ("online", ", and then it came online") } else { ("unlinked", "") };
            let text = format!("{shown}: {} unlinked{note}", counted(keys, "key"));
            self.line(&text, json!({ "ad": shown, "state": state, "keys": keys }))?;
        }
        let recheck = self.settings.recheck.map(|delay| format!("; a proxy looks again in {}", show_duration(delay)));
        let (keys, ads) = (counted(total, "key"), counted(ads.len() as u64, "ad"));
        self.summary(&format!("unlinked {keys} of {ads}{}", recheck.unwrap_or_default()))
    }

    async fn schedule(&mut self, fleet: &Fleet, ads: &[Bytes]) -> Result<()> {
        manual::schedule(fleet, self.settings, ads).await?;
        for ad in ads.iter().map(|ad| Printable(ad).to_string()) {
            self.line(&format!("{ad}: recorded"), json!({ "ad": ad, "state": "recorded" }))?;
        }
        let (ads, grace) = (counted(ads.len() as u64, "ad"), show_duration(self.settings.grace));
        self.summary(&format!(
            "recorded {ads}: a running proxy unlinks the keys after the grace of {grace} (or use --now)"
        ))
    }

    fn line(&mut self, text: &str, json: serde_json::Value) -> io::Result<()> {
        if self.is_json { writeln!(self.out, "{json}") } else { writeln!(self.out, "{text}") }
    }

    fn summary(&mut self, text: &str) -> Result<()> {
        self.out.flush()?;
        eprintln!("{text}");
        Ok(())
    }
}
