//! The `lapse` binary: the proxy and the operator commands.
//!
//! Imports point one way, from the top of this list to the bottom.
//!
//! | module | job |
//! |---|---|
//! | [`ops`] | a file per subcommand |
//! | [`admin`] | `/metrics` and `/health` |
//! | [`relay`] | the proxy's threads, clients and upstream links |
//! | [`offline`] | turns ad-offline events into UNLINK |
//! | [`cluster`] | where a request goes in a cluster, and how replies join up |
//! | [`session`] | a client's state, and what each command needs |
//! | [`config`] | reads and checks the config file |
//! | [`upstream`] | connections, topology and capabilities of the servers |
//! | [`rules`] | which TTLs a write earns |
//! | [`resp`], [`net`], [`text`], [`metrics`] | the protocol, sockets, safe display of users' bytes, and counters |

pub mod admin;
pub mod cluster;
pub mod config;
pub mod metrics;
pub mod net;
pub mod offline;
pub mod ops;
pub mod relay;
pub mod resp;
pub mod rules;
pub mod session;
pub mod text;
pub mod upstream;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
