//! What an undo brought back, and what it could not.

use std::fmt;

use serde::Serialize;

use crate::ops::output::{Listing, count, table};

#[derive(Default, Serialize)]
pub struct Report {
    /// False if the undo failed or was interrupted.
    pub complete: bool,
    /// False if the sweep was killed, or its file is cut short.
    pub sweep_finished: bool,
    pub restored: Tally,
    pub ttls_removed: Tally,
    pub ttls_put_back: Tally,
    /// Written since the sweep, or already undone.
    pub left_as_is: Tally,
    /// Their old deadline has passed, so putting it back would have deleted them.
    pub left_without_ttl: Tally,
    /// Restored without their deadlines, on a server that has no field TTLs.
    pub field_ttls_dropped: u64,
    /// Restored into a key that was written again, and whose new TTL will take them along.
    pub expiring: Listing,
    /// Unlinked by the sweep, and by now past a deadline that they already had.
    pub expired: Listing,
    /// Gone by a TTL that the sweep added.
    pub lost: Listing,
}

#[derive(Default, Serialize)]
pub struct Tally {
    pub keys: u64,
    pub fields: u64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = [
            ("restored", &self.restored),
            ("TTL removed", &self.ttls_removed),
            ("TTL put back", &self.ttls_put_back),
            ("left as is: written since, or already undone", &self.left_as_is),
            ("left without a TTL: the old one has run out", &self.left_without_ttl),
        ];
        let rows = rows.into_iter().filter(|(_, tally)| tally.keys + tally.fields > 0);
        let rows: Vec<_> =
            rows.map(|(what, tally)| vec![what.into(), count(tally.keys), count(tally.fields)]).collect();
        match rows.is_empty() {
            true => writeln!(f, "Nothing was changed.")?,
            false => writeln!(f, "{}", table(&["", ">KEYS", ">FIELDS"], rows))?,
        }
        self.expiring.show(f, "Restored into a key that has been given a TTL since; PERSIST it to keep them")?;
        self.expired.show(f, "Expired since, by a TTL from before the sweep, and not restored")?;
        self.lost.show(f, "Expired since, by a TTL that the sweep added; only a backup has these")?;
        writeln!(f)?;
        if self.field_ttls_dropped > 0 {
            writeln!(f, "The server has no field TTLs: {} came back without theirs.", count(self.field_ttls_dropped))?;
        }
        if !self.sweep_finished {
            writeln!(f, "The file ends early: either the sweep did not finish, or this copy is cut short.")?;
        }
        if !self.complete {
            writeln!(f, "The undo did not finish.")?;
        }
        Ok(())
    }
}
