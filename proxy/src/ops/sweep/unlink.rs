//! Unlinks keys, each only if the undo file holds exactly what goes.
//!
//! A group of keys is WATCHed, read, saved, and then unlinked in a transaction, which the server calls off if any of them
//! was written meanwhile. A cluster allows one slot per transaction, so a wave of groups runs side by side, a
//! connection each, and shares one sync of the file.

use std::collections::VecDeque;
use std::slice;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use redis_protocol::redis_keyslot;

use super::lane::{Lane, Pool, Redirected};
use super::plan::{Action, Task};
use super::sweeper::Sweeper;
use crate::net::Address;
use crate::ops::data::{Clock, Features, HashWalk, Key, Pipe, batches, check, read_chunks};
use crate::ops::journal::{Attempt, Record};
use crate::resp::{Command, Reply, ReplyExt};
use crate::upstream::Redirect;

const WAVE_GROUPS: usize = 32;
/// WATCH takes time in the square of its keys.
const GROUP_KEYS: usize = 64;
const MAX_TRIES: u32 = 5;

/// Other types are saved by DUMP, which holds the server for as long as it takes.
pub fn is_too_large(key: &Key) -> bool {
    !key.is_hash() && key.bytes > 32 << 20
}

#[derive(Default)]
pub struct Unlinker {
    pool: Pool,
}

#[derive(Clone, Default)]
struct Group<'a> {
    tasks: Vec<Task<'a>>,
    tries: u32,
    /// Where an ASK pointed.
    importer: Option<Address>,
    /// Whether the server has refused a transaction for lack of memory.
    is_full: bool,
}

/// One try at one group.
struct Flight<'a> {
    group: Group<'a>,
    lane: Lane,
    attempt: Attempt,
    /// Of the group's hashes, in order.
    walks: Vec<HashWalk>,
    /// Why the try is off.
    setback: Option<Setback>,
}

enum Setback {
    Written,
    Full,
    Redirected(Redirect),
}

impl Unlinker {
    pub async fn unlink(&mut self, sweeper: &mut Sweeper<'_>, mut tasks: Vec<Task<'_>>) -> Result<()> {
        let is_cluster = sweeper.store.fleet.topology().is_cluster();
        let slot = |task: &Task<'_>| is_cluster.then(|| redis_keyslot(&task.key.name));
        tasks.sort_by_cached_key(slot);
        for batch in batches(&tasks, |task| &task.key) {
            let groups = batch.chunk_by(|a, b| slot(a) == slot(b)).flat_map(|tasks| tasks.chunks(GROUP_KEYS));
            let mut queue: VecDeque<_> =
                groups.map(|tasks| Group { tasks: tasks.into(), ..Group::default() }).collect();
            while !queue.is_empty() {
                let wave = queue.drain(..queue.len().min(WAVE_GROUPS)).collect();
                sweeper.pause().await?;
                let flights = self.fly(sweeper, wave).await?;
                queue.extend(self.land(sweeper, flights).await?);
            }
        }
        Ok(())
    }

    async fn fly<'a>(&mut self, sweeper: &mut Sweeper<'_>, wave: Vec<Group<'a>>) -> Result<Vec<Flight<'a>>> {
        let (features, clock, db) = (sweeper.store.features, sweeper.store.clock, sweeper.store.fleet.db());
        let mut flights = Vec::new();
        for group in wave {
            let fleet = &sweeper.store.fleet;
            let owner = fleet.topology().primary_of(&group.tasks[0].key.name);
            let mut lane = self.pool.take(fleet, group.importer.as_ref().unwrap_or(owner)).await?;
            lane.is_asking = group.importer.is_some();
            flights.push(Flight {
                group,
                lane,
                attempt: sweeper.journal().next_attempt(),
                walks: vec![],
                setback: None,
            });
        }

        step(sweeper, flights.iter_mut(), async |flight| flight.watch(features, clock).await).await?;
        let mut is_first = true;
        while flights.iter().any(Flight::is_reading) {
            if !is_first {
                sweeper.journal().flush(db)?;
                sweeper.store.rest().await;
            }
            let reading = flights.iter_mut().filter(|flight| flight.is_reading());
            step(sweeper, reading, async |flight| flight.read(features, is_first).await).await?;
            is_first = false;
        }
        for flight in flights.iter().filter(|flight| flight.is_ready()) {
            sweeper.journal().add(&Record::Unlinking(flight.attempt));
        }
        sweeper.sync()?;
        let ready = flights.iter_mut().filter(|flight| flight.is_ready());
        let outcome = step(sweeper, ready, async |flight| flight.commit().await).await;
        sweeper.journal().flush(db)?;
        outcome.map(|()| flights)
    }

    /// Reports the groups that are done with, and returns those to try again.
    async fn land<'a>(&mut self, sweeper: &mut Sweeper<'_>, flights: Vec<Flight<'a>>) -> Result<Vec<Group<'a>>> {
        let (mut again, mut has_moved, mut tries) = (Vec::new(), false, 0);
        for Flight { mut group, lane, setback, .. } in flights {
            self.pool.give_back(lane);
            let Some(setback) = setback else {
                group.tasks.iter().for_each(|task| sweeper.report.add(task, Action::Unlink, 0));
                continue;
            };
            let reason = match setback {
                Setback::Written => "it kept changing, by writes or by fields that expire",
                Setback::Full => "the server is out of memory",
                Setback::Redirected(_) => "its slot kept moving",
            };
            group.is_full |= matches!(setback, Setback::Full);
            has_moved |= matches!(setback, Setback::Redirected(Redirect::Moved(_)));
            group.importer = match setback {
                Setback::Redirected(Redirect::Ask(importer)) if group.tasks.len() == 1 => Some(importer),
                _ => group.importer.filter(|_| !matches!(setback, Setback::Redirected(_))),
            };
            // Alone, a key no longer holds the others back.
            for task in std::mem::take(&mut group.tasks) {
                if group.tries + 1 < MAX_TRIES {
                    tries = tries.max(group.tries);
                    again.push(Group { tasks: vec![task], tries: group.tries + 1, ..group.clone() });
                } else {
                    sweeper.report.keep(&task, reason);
                }
            }
        }
        // Even a sleep of nothing lasts until the next millisecond.
        if tries > 0 {
            tokio::time::sleep(Duration::from_millis(10) * tries.pow(2)).await;
        }
        if has_moved {
            sweeper.store.fleet.refresh().await?;
        }
        Ok(again)
    }
}

/// Takes the flights through one stage side by side, and adds the records that they return to the journal.
async fn step<'f, 'a: 'f>(
    sweeper: &mut Sweeper<'_>,
    flights: impl Iterator<Item = &'f mut Flight<'a>>,
    stage: impl AsyncFn(&mut Flight<'a>) -> Result<Vec<Record>>,
) -> Result<()> {
    let began = Instant::now();
    let outcomes = join_all(flights.map(async |flight| {
        let outcome = stage(flight).await;
        outcome.or_else(|error| {
            flight.setback = Some(Setback::Redirected(error.downcast::<Redirected>()?.0));
            anyhow::Ok(vec![Record::Kept(flight.attempt)])
        })
    }));
    let outcomes = outcomes.await;
    if !outcomes.is_empty() {
        sweeper.store.pacer.charge(began.elapsed());
    }
    outcomes.iter().flatten().flatten().for_each(|record| sweeper.journal().add(record));
    outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
}

impl Flight<'_> {
    fn keys(&self) -> impl Iterator<Item = &Key> {
        self.group.tasks.iter().map(|task| &task.key)
    }

    fn on_keys(&self, name: &'static str) -> Command {
        Command::new(name).args(self.keys().map(|key| &key.name))
    }

    fn is_reading(&self) -> bool {
        self.setback.is_none() && !self.walks.iter().all(HashWalk::is_done)
    }

    fn is_ready(&self) -> bool {
        self.setback.is_none() && !self.group.tasks.is_empty()
    }

    /// Watches the keys, drops those that are no longer as planned, and saves those that are not hashes.
    async fn watch(&mut self, features: Features, clock: Clock) -> Result<Vec<Record>> {
        let look = |key: &Key| [Command::new("TYPE").key(&key.name), features.ask_deadline(&key.name)];
        let watch = [Command::new("UNWATCH"), self.on_keys("WATCH")];
        let replies = self.lane.run(&watch.into_iter().chain(self.keys().flat_map(look)).collect::<Vec<_>>()).await?;
        for (mut task, [kind, deadline]) in
            std::mem::take(&mut self.group.tasks).into_iter().zip(replies[2..].as_chunks().0)
        {
            (task.key.kind, task.key.deadline) = (kind.bytes()?.clone(), features.read_deadline(deadline, &clock)?);
            if task.key.kind != "none" && task.actions(clock.earliest())[0] == Some(Action::Unlink) {
                self.group.tasks.push(task);
            }
        }
        self.walks = self.keys().filter(|key| key.is_hash()).map(HashWalk::new).collect();
        let others: Vec<_> = self.keys().filter(|key| !key.is_hash()).cloned().collect();
        let dumps: Vec<_> = others.iter().map(|key| Command::new("DUMP").key(&key.name)).collect();
        let payloads = self.lane.run(&dumps).await?;
        Ok(others.iter().zip(&payloads).filter_map(|(key, payload)| self.dumped(key, payload)).collect())
    }

    fn dumped(&self, key: &Key, payload: &Reply) -> Option<Record> {
        let payload = payload.bytes().ok()?.clone();
        Some(Record::Dump { attempt: self.attempt, key: key.name.clone(), deadline: key.deadline, payload })
    }

    /// Saves the next chunk of each hash.
    async fn read(&mut self, features: Features, is_first: bool) -> Result<Vec<Record>> {
        let chunks = read_chunks(&mut self.lane, &mut self.walks, features).await?;
        let chunks =
            self.keys().filter(|key| key.is_hash()).zip(chunks).filter(|(_, fields)| is_first || !fields.is_empty());
        let record = |(key, fields): (&Key, _)| Record::Hash {
            attempt: self.attempt,
            key: key.name.clone(),
            deadline: key.deadline,
            is_first,
            fields,
        };
        Ok(chunks.map(record).collect())
    }

    async fn commit(&mut self) -> Result<Vec<Record>> {
        if self.group.is_full {
            return self.commit_when_full().await;
        }
        let commands = [Command::new("MULTI"), self.on_keys("UNLINK"), Command::new("EXEC")];
        // An UNLINK that followed a refused MULTI would run unguarded.
        self.lane.run(&commands[..1]).await?;
        let replies = self.lane.exchange(&[], &commands[1..]).await?;
        self.setback = match &replies[..] {
            [Reply::Error(text), _] if text.starts_with("OOM") => Some(Setback::Full),
            [_, Reply::Null] => Some(Setback::Written),
            _ => {
                check(&commands[1..], &replies)?;
                check(slice::from_ref(&commands[1]), replies[1].items()?)?;
                return Ok(Vec::new());
            }
        };
        Ok(vec![Record::Kept(self.attempt)])
    }

    /// A server past its `maxmemory` queues nothing, and it is the one that most needs the room. So one packet takes a
    /// DUMP of the group's only key, asks by an empty transaction whether it was written, and unlinks it. If it was, the
    /// DUMP is saved too: being newer, it is restored first.
    async fn commit_when_full(&mut self) -> Result<Vec<Record>> {
        let (dump, multi) = (self.on_keys("DUMP"), Command::new("MULTI"));
        let unlink = self.lane.is_asking.then(|| Command::new("ASKING")).into_iter().chain([self.on_keys("UNLINK")]);
        let commands: Vec<_> = [dump, multi, Command::new("EXEC")].into_iter().chain(unlink).collect();
        let replies = self.lane.exchange(&commands[..2], &commands[2..]).await?;
        check(&commands, &replies)?;
        let newer = self.dumped(&self.group.tasks[0].key, &replies[0]).filter(|_| replies[2] == Reply::Null);
        Ok(newer.into_iter().flat_map(|newer| [newer, Record::Unlinking(self.attempt)]).collect())
    }
}
