//! Ad-offline events, end to end: every offline key goes, and every other key stays.

mod cluster;
mod command;
mod events;
mod faults;
mod ledger;
mod ordering;
mod support;
