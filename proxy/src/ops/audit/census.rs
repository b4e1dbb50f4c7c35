//! Scans the keys into a [`Tree`].

use std::cell::RefCell;

use anyhow::Result;
use futures_util::future::try_join;
use indicatif::ProgressBar;
use tokio::sync::Mutex;

use super::stats::{Class, Stats};
use super::tree::Tree;
use crate::ops::data::{Key, Store, count_fields, inspect};
use crate::rules::{Matcher, RuleSet};
use crate::upstream::Fleet;
use crate::upstream::scan::{Filter, Scan};

pub struct Census {
    pub keys: u64,
    /// Whether keys moved between nodes meanwhile, so that some were missed or counted twice.
    pub is_disturbed: bool,
    tree: Tree,
    matcher: Matcher,
    random: fastrand::Rng,
    progress: ProgressBar,
}

impl Census {
    pub fn new(rules: &RuleSet, progress: ProgressBar) -> Self {
        let (tree, random) = (Tree::default(), fastrand::Rng::with_seed(1));
        Self { keys: 0, is_disturbed: false, tree, matcher: rules.matcher(), random, progress }
    }

    /// Counts about `limit` keys of each db at most.
    pub async fn take(&mut self, store: &Store, dbs: impl IntoIterator<Item = u32>, limit: u64) -> Result<()> {
        for db in dbs {
            let scan = Mutex::new((Scan::new(Filter::default()), store.fleet.in_db(db)));
            let (until, census) = (self.keys.saturating_add(limit), RefCell::new(&mut *self));
            // The servers answer one worker while the other reads its replies.
            let worker = || work(&census, &scan, store.in_db(db), until);
            try_join(worker(), worker()).await?;
        }
        Ok(())
    }

    pub fn into_patterns(self) -> Vec<(String, Class, Stats)> {
        self.tree.into_patterns()
    }

    fn class(&mut self, db: u32, key: &Key) -> Class {
        Class { db, kind: key.kind.clone(), rule: key.is_hash().then(|| self.matcher.find(&key.name)).flatten() }
    }

    /// Returns the hashes that were drawn for a count of their fields, and the chance that each had.
    fn add<'k>(&mut self, store: &Store, keys: &'k [Key]) -> (Vec<&'k Key>, Vec<f64>) {
        self.keys += keys.len() as u64;
        self.progress.inc(keys.len() as u64);
        let draw = |key: &'k Key| {
            let class = self.class(store.fleet.db(), key);
            let (stats, date) = self.tree.place(&key.name, &class);
            stats.add_key(&key.name, key.bytes, key.deadline.is_some(), date);
            let chance = (key.is_hash() && store.features.counts_fields()).then(|| stats.sampling_chance(key.bytes))?;
            (self.random.f64() < chance).then_some((key, chance))
        };
        keys.iter().filter_map(draw).unzip()
    }
}

async fn work(census: &RefCell<&mut Census>, scan: &Mutex<(Scan, Fleet)>, mut store: Store, until: u64) -> Result<()> {
    while census.borrow().keys < until {
        let batch = {
            let (scan, fleet) = &mut *scan.lock().await;
            // Under the lock, so that the other worker does not use the rest up.
            store.rest().await;
            scan.next(fleet, store.pacer.batch()).await?
        };
        let Some(batch) = batch else { break };
        if batch.is_repeat {
            census.borrow_mut().is_disturbed = true;
            break;
        }
        let keys = inspect(&mut store, batch.keys).await?;
        store.pacer.record(batch.took);
        let (hashes, chances) = census.borrow_mut().add(&store, &keys);
        let counts = count_fields(&mut store, &hashes).await?;
        let census = &mut *census.borrow_mut();
        for ((key, count), chance) in hashes.into_iter().zip(counts).zip(chances) {
            let class = census.class(store.fleet.db(), key);
            census.tree.place(&key.name, &class).0.add_fields(key, count, chance);
        }
    }
    Ok(())
}
