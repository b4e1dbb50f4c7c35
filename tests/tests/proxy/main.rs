//! The proxy in front of one server, as its clients and operators see it.

mod blocking;
mod clients;
mod config;
mod differential;
mod faults;
mod isolation;
mod limits;
mod listening;
mod managed;
mod operation;
mod protocol;
mod pubsub;
mod rig;
mod rights;
mod rules;
mod tls;
