//! `lapse audit`, `sweep`, `undo` and `doctor`, run as an operator runs them.

#![allow(clippy::useless_vec, reason = "`args!` makes a Vec, which most of its uses need")]

mod audit;
mod backup;
mod doctor;
mod races;
mod support;
mod sweep;
mod tap;
mod topologies;
mod undo;
