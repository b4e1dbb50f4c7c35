//! The `lapse` binary: the proxy and the operator commands.
//!
//! Imports point one way, from the top of this list to the bottom.
//!
//! | module | job |
//! |---|---|
//! | [`ops`] | a file per subcommand |
//! | [`offline`] | turns ad-offline events into UNLINK |
//! | [`config`] | reads and checks the config file |
//! | [`upstream`] | connections, topology and capabilities of the servers |
//! | [`rules`] | which TTLs a write earns |
//! | [`resp`], [`net`], [`text`] | the protocol, sockets, and safe display of users' bytes |

pub mod config;
pub mod net;
pub mod offline;
pub mod ops;
pub mod resp;
pub mod rules;
pub mod text;
pub mod upstream;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
