//! What `lapse offline` does. It needs no proxy, and touches only the ads that it is given.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;

use super::desk::Desk;
pub use super::keyspace::Found;
use super::keyspace::{BATCH, Keyspace};
use super::ledger::{Event, Ledger, PAGE, StreamId, accepted};
use super::sources::{Channels, Inbox, from_fields, read_range};
use crate::config::Offline;
use crate::resp::{Command, ReplyExt};
use crate::upstream::Fleet;

/// How long to leave a subscription unread during a search that finds nothing.
const LONGEST_DEAFNESS: Duration = Duration::from_secs(1);

/// Calls `each` once for every key that [`unlink`] would take. Changes nothing.
pub async fn list(fleet: &Fleet, settings: &Offline, ads: &[Bytes], mut each: impl FnMut(&Found)) -> Result<()> {
    let mut seen = HashSet::new();
    walk(fleet, settings, ads, async |keyspace, batch| {
        let batch: Vec<_> = batch.iter().collect();
        for (found, exists) in batch.iter().zip(keyspace.run("EXISTS", &batch).await?) {
            if exists? && seen.insert((found.db, found.key.to_vec())) {
                each(found);
            }
        }
        Ok(())
    })
    .await
}

/// Unlinks the ads' keys now, calling `each` for every one, and leaves a recheck to the proxies if one is configured.
/// Returns the ads that came online meanwhile, whose remaining keys were spared.
pub async fn unlink(
    fleet: &Fleet,
    settings: &Offline,
    ads: &[Bytes],
    mut each: impl FnMut(&Found),
) -> Result<HashSet<Bytes>> {
    let mut lookout = Lookout::post(fleet, settings).await.context("cannot watch for online events")?;
    let mut refusals = HashMap::new();
    walk(fleet, settings, ads, async |keyspace, batch| {
        if !batch.is_empty() || lookout.looked.elapsed() > LONGEST_DEAFNESS {
            lookout.look().await.context("stopped, since online events could be missed")?;
        }
        let batch: Vec<_> = batch.iter().filter(|found| !lookout.online.contains(&found.ad)).collect();
        for (found, outcome) in batch.iter().zip(keyspace.run("UNLINK", &batch).await?) {
            match outcome {
                Ok(true) => each(found),
                Ok(false) => {}
                Err(refusal) => _ = refusals.insert(found.ad.to_vec(), refusal),
            }
        }
        Ok(())
    })
    .await?;
    if let Some(refusal) = ads.iter().find_map(|ad| refusals.get(&ad[..])) {
        anyhow::bail!("keys of {} of the {} ads remain: {refusal}", refusals.len(), ads.len());
    }
    if settings.recheck.is_some() {
        let still_offline = async || {
            lookout.look().await?;
            Ok(ads.iter().filter(|ad| !lookout.online.contains(*ad)).cloned().collect())
        };
        let recorded = record(fleet, settings, Event::Recheck, still_offline).await;
        recorded.context("the keys are unlinked, but their recheck is not recorded")?;
    }
    Ok(lookout.online)
}

/// Records the ads as offline, for the proxies to unlink after the grace.
pub async fn schedule(fleet: &Fleet, settings: &Offline, ads: &[Bytes]) -> Result<()> {
    record(fleet, settings, Event::Offline, async || Ok(ads.to_vec())).await.context("cannot record the ads")
}

async fn record(
    fleet: &Fleet,
    settings: &Offline,
    event: Event,
    ads: impl AsyncFnOnce() -> Result<Vec<Bytes>>,
) -> Result<()> {
    Desk::open(fleet.in_db(fleet.db()), settings.clone(), None).await?.submit(event, ads).await
}

/// Hands `visit` the ads' exact keys, then those that one pass finds, in batches that may be empty.
async fn walk(
    fleet: &Fleet,
    settings: &Offline,
    ads: &[Bytes],
    mut visit: impl AsyncFnMut(&mut Keyspace, &[Found]) -> Result<()>,
) -> Result<()> {
    let mut keyspace = Keyspace::open(fleet, settings).await?;
    for ads in ads.chunks(BATCH) {
        let keys: Vec<_> = ads.iter().flat_map(|ad| keyspace.exact_keys(ad)).collect();
        keyspace.rest().await;
        visit(&mut keyspace, &keys).await?;
    }
    let (mut search, wanted) = (keyspace.search(ads.iter()), ads.iter().map(|ad| &ad[..]).collect::<HashSet<_>>());
    while let Some(found) = keyspace.find(&mut search, |ad| wanted.contains(ad)).await? {
        for batch in found.chunks(BATCH).chain(found.is_empty().then_some(&[][..])) {
            visit(&mut keyspace, batch).await?;
        }
    }
    Ok(())
}

/// Collects the ads for which an online event is sent from now on. It stores nothing, so a full server can be cleaned.
struct Lookout<'a> {
    fleet: Fleet,
    settings: &'a Offline,
    channels: Option<Channels>,
    stream_end: StreamId,
    looked: Instant,
    online: HashSet<Bytes>,
}

impl<'a> Lookout<'a> {
    async fn post(fleet: &Fleet, settings: &'a Offline) -> Result<Self> {
        let (mut fleet, mut channels, mut stream_end) = (fleet.in_db(fleet.db()), None, StreamId::default());
        if settings.channels().next().is_some() {
            channels = Some(Channels::subscribe(&fleet, Ledger::home(&fleet), settings, StreamId::default()).await?);
        }
        if let Some(stream) = &settings.stream {
            let command = [Command::new("XREVRANGE").key(stream).args(["+", "-", "COUNT", "1"])];
            let reply = fleet.route(&command).await?.remove(0);
            accepted(fleet.topology().primary_of(stream.as_bytes()), &command[0], &reply)?;
            stream_end = StreamId::entries(&reply)?.first().map(|(id, _)| *id).unwrap_or_default();
        }
        Ok(Self { fleet, settings, channels, stream_end, looked: Instant::now(), online: HashSet::new() })
    }

    async fn look(&mut self) -> Result<()> {
        let mut events = Vec::new();
        if let Some(channels) = &mut self.channels {
            let mut inbox = Inbox::new();
            channels.drain(&mut inbox, StreamId::default()).await?;
            events.extend(inbox.into_iter().map(|heard| (heard.entry.event, heard.entry.ad)));
        }
        while let Some(stream) = &self.settings.stream {
            let page = read_range(&mut self.fleet, stream, self.stream_end, StreamId::MAX).await?;
            for (id, fields) in StreamId::entries(&page)? {
                self.stream_end = id;
                events.extend(from_fields(fields, &self.settings.id_name));
            }
            if page.items()?.len() < PAGE {
                break;
            }
        }
        self.online.extend(events.into_iter().filter(|(event, _)| *event == Event::Online).map(|(_, ad)| ad));
        self.looked = Instant::now();
        Ok(())
    }
}
