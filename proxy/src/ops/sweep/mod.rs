//! `lapse sweep`: applies the rules to the data that is already there.

mod backlog;
mod backup;
mod deadlines;
mod lane;
mod plan;
mod report;
mod sweeper;
mod unlink;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::data::{LagGuard, Pacing, Store};
use super::interrupt::interruptible;
use super::journal::{Record, Writer};
use super::{ConfigFile, id_list, output};
use crate::config::Config;
use crate::rules::{Mode, Pattern};
use crate::upstream::Capabilities;
use plan::Planner;
use report::Report;
use sweeper::Sweeper;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// Make the changes. Without this, only show them
    #[arg(long)]
    apply: bool,
    /// Also unlink the keys of these ads: one id per line, or `-` for standard input
    #[arg(long, value_name = "FILE")]
    offline_ids: Option<PathBuf>,
    /// Instead of applying the rules, remove the TTLs from matching hashes and their fields
    #[arg(long, value_name = "PATTERN", conflicts_with = "offline_ids")]
    persist: Option<Pattern>,
    /// Where to record the changes; an earlier sweep's file is continued [default: lapse-TIME.undo]
    #[arg(long, value_name = "FILE")]
    undo_file: Option<PathBuf>,
    /// Take no BGSAVE first, where saving is forbidden
    #[arg(long)]
    no_backup: bool,
    /// Sweep this db; may be repeated [default: the upstream's db, and for --offline-ids the [offline] dbs]
    #[arg(long, value_name = "NUMBER")]
    db: Vec<u32>,
    #[command(flatten)]
    pacing: Pacing,
    #[command(flatten)]
    format: output::Format,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.config.load()?;
    let planners = args.planners(&config)?;
    let store = Store::connect(config.upstream.clone(), args.pacing.pace).await?;
    if args.persist.is_none() {
        for primary in store.fleet.topology().primaries() {
            store.fleet.with(primary, Capabilities::detect).await?.admit(&config.rules, primary)?;
        }
    }
    let (swept, unswept): (Vec<_>, _) =
        store.key_counts().await?.into_iter().partition(|(db, _)| planners.iter().any(|planner| planner.db == *db));
    let mut report = Report::new(args.apply, unswept.into_iter().map(|(db, _)| db).collect());
    let mut journal = None;
    if args.apply {
        store.refuse_replicas().await?;
        journal = Some(args.open_journal(&store, &mut report)?);
    }

    let outcome = interruptible(async {
        if args.apply && !args.no_backup {
            backup::take(&store.fleet, &mut report.backups).await?;
        }
        let progress = output::progress("sweeping", swept.iter().map(|(_, keys)| keys).sum());
        for planner in planners {
            let (store, lag) = (store.in_db(planner.db), LagGuard::new(args.pacing.max_lag));
            Sweeper { store, lag, journal: journal.as_mut(), report: &mut report }.run(planner, &progress).await?;
        }
        journal.as_mut().map_or(Ok(()), |journal| {
            journal.add(&Record::Finished);
            journal.sync(0)
        })
    })
    .await;
    report.complete = outcome.is_ok();
    args.format.print(&report)?;
    outcome?;
    ensure!(
        !args.apply || report.kept.count == 0,
        "{} could not be unlinked",
        output::counted(report.kept.count, "key")
    );
    Ok(())
}

impl Args {
    /// One for each db to sweep.
    fn planners<'a>(&'a self, config: &'a Config) -> Result<Vec<Planner<'a>>> {
        let chosen = |default: Vec<u32>| if self.db.is_empty() { default } else { self.db.clone() };
        let own_dbs = chosen(vec![config.upstream.db]);
        let (ids, offline_dbs) = match &self.offline_ids {
            None => Default::default(),
            Some(path) => {
                let offline = config.offline.as_ref().context("--offline-ids needs `unlink` under [offline]")?;
                let ids = id_list::read(path, &offline.id_name)?;
                (ids, chosen(offline.dbs.clone().unwrap_or_else(|| own_dbs.clone())))
            }
        };
        let has_rules = config.rules.iter().any(|rule| rule.mode != Mode::Exempt);
        ensure!(has_rules || self.offline_ids.is_some() || self.persist.is_some(), "the config has no rules to apply");
        let planner = |db: &u32| {
            let mut planner = Planner::new(*db, config.offline.as_ref());
            match &self.persist {
                Some(pattern) => planner.persist(pattern),
                None if own_dbs.contains(db) => planner.apply(&config.rules),
                None => {}
            }
            if offline_dbs.contains(db) {
                planner.unlink(&ids);
            }
            planner
        };
        Ok(own_dbs.iter().chain(&offline_dbs).collect::<BTreeSet<_>>().into_iter().map(planner).collect())
    }

    fn open_journal(&self, store: &Store, report: &mut Report) -> Result<Writer> {
        let default = || jiff::Timestamp::now().strftime("lapse-%Y%m%d-%H%M%S%.3f.undo").to_string().into();
        let journal = Writer::open(&self.undo_file.clone().unwrap_or_else(default), store.addresses())?;
        let continued =
            if journal.is_continued { " (continued: undoing it takes back the earlier sweep too)" } else { "" };
        output::announce(format!("undo file: {}{continued}", journal.path.display()));
        report.undo_file = Some(journal.path.display().to_string());
        Ok(journal)
    }
}
