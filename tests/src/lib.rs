//! Starts real servers and the built artifacts on free loopback ports, and talks to them.
//!
//! `LAPSE_SERVER` picks the server under test (see [`Flavor`]). Whatever a value here starts, its drop stops.

mod client;
mod cluster;
mod flavor;
mod lapse;
mod process;
mod sentinel;
mod server;
mod wait;

pub use client::{Arg, Client, Reply, encode};
pub use cluster::Cluster;
pub use flavor::Flavor;
pub use lapse::{Outcome, Proxy, artifact, lapse, lapse_command};
pub use process::{Port, Process, Signal};
pub use sentinel::SentinelGroup;
pub use server::{Launch, Server};
pub use wait::{eventually, eventually_some, unix_ms};
