//! One pass over one db: finds the keys, and hands each to the code for its action.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use anyhow::Result;
use bytes::Bytes;
use indicatif::ProgressBar;

use super::backlog::Backlog;
use super::plan::{Action, Claim, Planner, Task};
use super::report::Report;
use super::unlink::Unlinker;
use crate::ops::data::{LagGuard, Store, inspect};
use crate::ops::journal::Writer;
use crate::upstream::scan::{Filter, Scan};

pub struct Sweeper<'a> {
    pub store: Store,
    pub lag: LagGuard,
    /// `None` in a dry run.
    pub journal: Option<&'a mut Writer>,
    pub report: &'a mut Report,
}

impl Sweeper<'_> {
    pub async fn run(mut self, mut planner: Planner<'_>, progress: &ProgressBar) -> Result<()> {
        let (mut scan, mut doomed, mut unlinker) =
            (Scan::new(Filter::default()), Backlog::default(), Unlinker::default());
        while let Some(batch) = scan.next(&mut self.store.fleet, self.store.pacer.batch()).await? {
            self.store.pacer.record(batch.took);
            self.report.approximate |= batch.is_repeat;
            if !batch.is_repeat {
                self.report.scanned += batch.keys.len() as u64;
                progress.inc(batch.keys.len() as u64);
            }
            // Keys that are only counted were counted the first time.
            let is_due = |claim: &Claim<'_>| !batch.is_repeat || self.changes(claim.is_observed());
            let claim = |key: Bytes| planner.claim(&key).filter(is_due).map(|claim| (key, claim));
            let claims = batch.keys.into_iter().filter_map(claim).collect();
            for ((action, is_observed), tasks) in self.plan(claims).await? {
                let changes = self.changes(is_observed);
                match action {
                    Action::Unlink if changes => doomed.add(tasks, Instant::now()),
                    Action::AddKeyTtl if changes => self.add_key_ttls(&tasks).await?,
                    Action::RemoveKeyTtl if changes => self.remove_key_ttls(&tasks).await?,
                    Action::AddFieldTtls | Action::RemoveFieldTtls => self.visit_fields(action, tasks, changes).await?,
                    _ => tasks.iter().for_each(|task| self.report.add(task, action, 0)),
                }
            }
            if !self.store.fleet.topology().is_cluster() || doomed.is_ripe(Instant::now()) {
                unlinker.unlink(&mut self, doomed.take()).await?;
            }
            self.store.rest().await;
        }
        unlinker.unlink(&mut self, doomed.take()).await
    }

    fn changes(&self, is_observed: bool) -> bool {
        self.journal.is_some() && !is_observed
    }

    /// The tasks, by their action and by whether their rule only observes.
    async fn plan<'c>(&mut self, claims: HashMap<Bytes, Claim<'c>>) -> Result<BTreeMap<(Action, bool), Vec<Task<'c>>>> {
        let mut tasks = BTreeMap::<_, Vec<_>>::new();
        for key in inspect(&mut self.store, claims.keys().cloned()).await? {
            let task = Task { claim: claims[&key.name], key };
            self.report.note_match(&task);
            for action in task.actions(self.store.clock.earliest()).into_iter().flatten() {
                if action == Action::Unlink && super::unlink::is_too_large(&task.key) {
                    self.report.keep(&task, "it is not a hash, and too large to save; `lapse offline` unlinks it");
                } else {
                    tasks.entry((action, task.claim.is_observed())).or_default().push(task.clone());
                }
            }
        }
        Ok(tasks)
    }

    pub fn journal(&mut self) -> &mut Writer {
        self.journal.as_mut().expect("a dry run changes nothing")
    }

    /// After this, the changes that were added to the journal may be made.
    pub fn sync(&mut self) -> Result<()> {
        let db = self.store.fleet.db();
        self.journal().sync(db)
    }

    pub async fn pause(&mut self) -> Result<()> {
        self.lag.pause(&mut self.store).await
    }
}
