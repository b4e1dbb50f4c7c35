//! Which process holds which slots, in each primary's own words: gossip lags, and omits slots in transit.

use futures_util::future::join_all;

use crate::net::Address;
use crate::resp::{Command, ReplyExt};
use crate::upstream::{Connection, Fleet, Info, UpstreamError};

const WORDS: usize = 16_384 / 64;

/// A set of cluster slots. Outside a cluster, the one primary owns them all.
#[derive(Clone, Debug, PartialEq)]
pub struct Slots(Box<[u64; WORDS]>);

impl Slots {
    pub fn none() -> Self {
        Self(Box::new([0; WORDS]))
    }

    pub fn all() -> Self {
        Self(Box::new([u64::MAX; WORDS]))
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    pub fn contains(&self, slot: u16) -> bool {
        self.0[usize::from(slot / 64)] >> (slot % 64) & 1 == 1
    }

    pub fn add(&mut self, other: &Self) {
        *self = self.combine(other, |ours, theirs| ours | theirs);
    }

    pub fn shared_with(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours & theirs)
    }

    fn differing_from(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours ^ theirs)
    }

    fn combine(&self, other: &Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        Self(Box::new(std::array::from_fn(|index| operation(self.0[index], other.0[index]))))
    }

    /// Adds `7` or `7-9`.
    fn insert(&mut self, range: &str) -> Option<()> {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        for slot in first.parse::<usize>().ok()?..=last.parse().ok()? {
            *self.0.get_mut(slot / 64)? |= 1 << (slot % 64);
        }
        Some(())
    }
}

/// A walk over one node, for the keys of some slots.
pub struct Leg {
    pub address: Address,
    pub slots: Slots,
    pub cursor: u64,
    run_id: String,
}

pub struct Survey(Vec<Holder>);

struct Holder {
    address: Address,
    run_id: String,
    /// Changes when a slot that left comes back, which nothing else here would show.
    epoch: String,
    owned: Slots,
    importing: Slots,
}

impl Survey {
    pub async fn take(fleet: &mut Fleet) -> Result<Self, UpstreamError> {
        fleet.refresh().await?;
        let is_cluster = fleet.topology().is_cluster();
        let holders = fleet.topology().primaries();
        let holders = holders.map(|address| fleet.with(address, async |node| Holder::ask(node, is_cluster).await));
        Ok(Self(join_all(holders).await.into_iter().collect::<Result<_, _>>()?))
    }

    /// The walks that cover `wanted`: over the owners, and over the importers.
    pub fn legs(&self, wanted: &Slots) -> (Vec<Leg>, Vec<Leg>) {
        let legs = |held: fn(&Holder) -> &Slots| {
            let legs = self.0.iter().map(|holder| Leg {
                address: holder.address.clone(),
                slots: held(holder).shared_with(wanted),
                cursor: 0,
                run_id: holder.run_id.clone(),
            });
            legs.filter(|leg| !leg.slots.is_empty()).collect()
        };
        (legs(|holder| &holder.owned), legs(|holder| &holder.importing))
    }

    pub fn still_has(&self, leg: &Leg) -> bool {
        self.0.iter().any(|holder| holder.address == leg.address && holder.run_id == leg.run_id)
    }

    /// The slots whose keys may have been somewhere else between this survey and a later one.
    pub fn changes(&self, later: &Self) -> Slots {
        let (mut changed, none) = (Slots::none(), Slots::none());
        for (one, other) in [(self, later), (later, self)] {
            for holder in &one.0 {
                let twin = other.0.iter().find(|twin| twin.identity() == holder.identity());
                changed.add(&holder.owned.differing_from(twin.map_or(&none, |twin| &twin.owned)));
                changed.add(&holder.importing.differing_from(twin.map_or(&none, |twin| &twin.importing)));
            }
        }
        changed
    }
}

impl Holder {
    async fn ask(node: &mut Connection, is_cluster: bool) -> Result<Self, UpstreamError> {
        let run_id = Info::fetch(node, "server").await?.text("run_id").unwrap_or_default().into();
        let address = node.address().clone();
        if !is_cluster {
            return Ok(Self { address, run_id, epoch: String::new(), owned: Slots::all(), importing: Slots::none() });
        }
        let nodes = node.ask(Command::new("CLUSTER").arg("NODES")).await?;
        let holder = nodes.text()?.lines().find_map(|line| Self::parse(address.clone(), &run_id, line));
        holder.ok_or_else(|| UpstreamError::Topology(format!("{address} is no longer a primary")))
    }

    /// From a primary's own line of CLUSTER NODES: `id address flags primary ping pong epoch link slots...`.
    fn parse(address: Address, run_id: &str, line: &str) -> Option<Self> {
        let words: Vec<_> = line.split(' ').collect();
        let [_, _, flags, _, _, _, epoch, _, slots @ ..] = &words[..] else { return None };
        flags.strip_prefix("myself,master")?;
        let (mut owned, mut importing) = (Slots::none(), Slots::none());
        for word in slots {
            match word.strip_prefix('[').map(|transit| transit.split_once("-<-")) {
                None => owned.insert(word)?,
                Some(Some((slot, _))) => importing.insert(slot)?,
                Some(None) => {}
            }
        }
        Some(Self { address, run_id: run_id.into(), epoch: (*epoch).into(), owned, importing })
    }

    fn identity(&self) -> (&Address, &str, &str) {
        (&self.address, &self.run_id, &self.epoch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node is its run id, its epoch and its slots.
    fn survey(nodes: [(&str, u8, &str); 2]) -> Survey {
        let holders = nodes.iter().zip(1..).map(|((run_id, epoch, slots), port)| {
            let line = format!("id host myself,master - 0 0 {epoch} connected {slots}");
            Holder::parse(Address::tcp("host", port), run_id, &line).unwrap()
        });
        Survey(holders.collect())
    }

    fn listed(slots: &Slots) -> Vec<u16> {
        (0..16_384).filter(|slot| slots.contains(*slot)).collect()
    }

    #[test]
    fn only_what_may_have_moved_is_walked_again() {
        let before = survey([("a", 1, "0-2"), ("b", 2, "3 4")]);
        let changes = |nodes| listed(&before.changes(&survey(nodes)));
        assert!(changes([("a", 1, "0-2"), ("b", 2, "3-4")]).is_empty());
        assert_eq!(changes([("a", 1, "0 1 [1->-b]"), ("b", 2, "2-4 [1-<-a]")]), [1, 2]);
        assert_eq!(changes([("a", 1, "0-2"), ("restarted", 2, "3-4")]), [3, 4]);
        assert_eq!(changes([("a", 3, "0-2"), ("b", 2, "3-4")]), [0, 1, 2]);
    }

    #[test]
    fn a_slot_that_stays_in_transit_is_walked_on_both_sides_once() {
        let stuck = survey([("a", 1, "0-2 [1->-b]"), ("b", 2, "3 [1-<-a]")]);
        let (owners, importers) = stuck.legs(&Slots::all());
        let slots = |legs: &[Leg]| legs.iter().map(|leg| listed(&leg.slots)).collect::<Vec<_>>();
        assert_eq!((slots(&owners), slots(&importers)), (vec![vec![0, 1, 2], vec![3]], vec![vec![1]]));
        assert!(stuck.changes(&stuck).is_empty());
    }
}
