//! `lapse audit`, `sweep`, `undo` and `doctor`, run as an operator runs them.

mod audit;
mod backup;
mod doctor;
mod races;
mod support;
mod sweep;
mod tap;
mod topologies;
mod undo;
