//! Finds and unlinks ads' keys, in every configured db of every shard, at a pace that other clients do not feel.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::is_spared;
use crate::config::Offline;
use crate::resp::{Command, Reply, ReplyExt};
use crate::rules::Template;
use crate::text::Printable;
use crate::upstream::pace::Pacer;
use crate::upstream::scan::{Filter, Scan};
use crate::upstream::{Fleet, UpstreamError};

const SLICE: Duration = Duration::from_micros(250);
const PERCENT: u8 = 20;
const SMALLEST_SCAN: usize = 256;
/// How long a search collects keys, so that they share a reading of the sources.
const GATHER: Duration = Duration::from_millis(50);
/// The server frees only small values itself, and leaves the rest to another thread.
const LONGEST_UNLINK: Duration = Duration::from_micros(10);
/// The most keys to unlink on one reading of the sources.
pub const BATCH: usize = 128;

/// A key that matches a template in full.
pub struct Found {
    pub ad: Bytes,
    pub db: u32,
    pub key: Bytes,
}

pub struct Keyspace {
    /// One for each db.
    fleets: Vec<Fleet>,
    exact: Vec<Template>,
    scanned: Vec<Template>,
    stream: Option<String>,
    pacer: Pacer,
}

/// One pass over the dbs, which any number of ads share.
pub struct Search {
    filter: Filter,
    fleet: usize,
    scan: Scan,
}

impl Keyspace {
    /// Fails if a db does not exist, or if SCAN is needed and forbidden.
    pub async fn open(fleet: &Fleet, settings: &Offline) -> Result<Self, UpstreamError> {
        let fleets: Vec<_> = settings.dbs_or(fleet.db()).into_iter().map(|db| fleet.in_db(db)).collect();
        let (exact, scanned): (Vec<_>, Vec<_>) = settings.unlink.iter().cloned().partition(Template::is_exact);
        let probe =
            if scanned.is_empty() { Command::new("PING") } else { Command::new("SCAN").args(["0", "COUNT", "1"]) };
        for fleet in &fleets {
            match fleet.ask(&fleet.topology().shards[0].primary, probe.clone()).await {
                Err(error) if !error.may_pass() => return Err(error),
                _ => {}
            }
        }
        Ok(Self {
            fleets,
            exact,
            scanned,
            stream: settings.stream.clone(),
            pacer: Pacer::new(SLICE, PERCENT).at_least(SMALLEST_SCAN),
        })
    }

    pub async fn refresh(&mut self) -> Result<(), UpstreamError> {
        for fleet in &mut self.fleets {
            fleet.refresh().await?;
        }
        Ok(())
    }

    /// The keys that the id alone gives. They need not exist.
    pub fn exact_keys(&self, ad: &Bytes) -> Vec<Found> {
        let keys = self.exact.iter().filter_map(|template| template.exact_key(ad)).filter(|key| !self.is_spared(key));
        let in_each_db = |key: Bytes| {
            self.fleets.iter().map(move |fleet| Found { ad: ad.clone(), db: fleet.db(), key: key.clone() })
        };
        keys.map(Bytes::from).flat_map(in_each_db).collect()
    }

    pub fn needs_search(&self) -> bool {
        !self.scanned.is_empty()
    }

    pub fn search<'a>(&self, ads: impl Iterator<Item = &'a Bytes>) -> Search {
        let globs = ads.flat_map(|ad| self.scanned.iter().map(|template| template.glob_for(ad)));
        let filter = Filter { glob: covering_glob(globs), kind: None };
        let fleet = if filter.glob.is_some() { 0 } else { self.fleets.len() };
        Search { scan: Scan::new(filter.clone()), filter, fleet }
    }

    /// The next keys of the ads that are `wanted`, if any. `None` ends the search.
    pub async fn find(
        &mut self,
        search: &mut Search,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Vec<Found>>, UpstreamError> {
        let (began, mut found) = (Instant::now(), Vec::new());
        while found.len() < BATCH && began.elapsed() < GATHER && search.fleet < self.fleets.len() {
            self.rest().await;
            let fleet = &mut self.fleets[search.fleet];
            let db = fleet.db();
            let Some(batch) = search.scan.next(fleet, self.pacer.batch()).await? else {
                (search.fleet, search.scan) = (search.fleet + 1, Scan::new(search.filter.clone()));
                continue;
            };
            self.pacer.record(batch.took);
            found.extend(batch.keys.iter().filter(|key| !self.is_spared(key)).filter_map(|key| {
                let ad = self.scanned.iter().filter_map(|template| template.id_of(key)).find(|ad| wanted(ad))?;
                Some(Found { ad: key.slice_ref(ad), db, key: key.clone() })
            }));
        }
        Ok(Some(found).filter(|found| !found.is_empty() || search.fleet < self.fleets.len()))
    }

    /// Waits as long as the work so far has earned. It goes before a check of the sources, never between it and UNLINK.
    pub async fn rest(&mut self) {
        if let Some(rest) = self.pacer.rest() {
            tokio::time::sleep(rest).await;
        }
    }

    /// Runs UNLINK or EXISTS on each key by itself, so that slots do not matter, and says which were there.
    pub async fn run(
        &mut self,
        name: &'static str,
        keys: &[&Found],
    ) -> Result<Vec<Result<bool, Refusal>>, UpstreamError> {
        let mut replies = vec![Reply::Null; keys.len()];
        for fleet in &mut self.fleets {
            let in_db = keys.iter().enumerate().filter(|(_, found)| found.db == fleet.db());
            let (indexes, commands): (Vec<_>, Vec<_>) =
                in_db.map(|(index, found)| (index, Command::new(name).key(&found.key))).unzip();
            if !commands.is_empty() {
                let began = Instant::now();
                indexes
                    .into_iter()
                    .zip(fleet.route(&commands).await?)
                    .for_each(|(index, reply)| replies[index] = reply);
                self.pacer.charge_at_most(began.elapsed(), LONGEST_UNLINK * commands.len() as u32);
            }
        }
        let outcome = |(found, reply): (&&Found, Reply)| {
            reply.int().map(|count| count > 0).map_err(|cause| Refusal::new(name, &found.key, &cause.to_string()))
        };
        Ok(keys.iter().zip(replies).map(outcome).collect())
    }

    fn is_spared(&self, key: &[u8]) -> bool {
        is_spared(key, self.stream.as_deref())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the server refused {0}")]
pub struct Refusal(String);

impl Refusal {
    fn new(command: &str, key: &[u8], cause: &str) -> Self {
        Self(format!("{command} \"{}\": {cause}", Printable(key).shortened()))
    }
}

/// One glob that lets through whatever any of `globs` does: their common start, and then anything.
fn covering_glob(globs: impl Iterator<Item = Vec<u8>>) -> Option<Vec<u8>> {
    globs.reduce(|mut covering, glob| {
        if covering != glob {
            covering.truncate(covering.iter().zip(&glob).take_while(|(ours, theirs)| ours == theirs).count());
            let half_escape = covering.iter().rev().take_while(|byte| **byte == b'\\').count() % 2;
            covering.truncate(covering.len() - half_escape);
            covering.push(b'*');
        }
        covering
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_glob_covers_many_and_splits_no_escape() {
        let covering = |globs: &[&str]| covering_glob(globs.iter().map(|glob| glob.as_bytes().to_vec())).unwrap();
        assert_eq!(covering(&["x:7:*:y", "x:7:*:y"]), b"x:7:*:y");
        assert_eq!(covering(&["x:71:*", "x:72:*", "x:8:*"]), b"x:*");
        assert_eq!(covering(&[r"x:\[:*", r"x:\?:*"]), b"x:*");
        assert_eq!(covering(&[r"x:\\a:*", r"x:\\b:*"]), br"x:\\*");
    }
}
