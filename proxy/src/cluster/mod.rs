//! Makes a cluster look like one server: where each request goes, and how replies join up. No sockets.

pub mod facade;
mod keys;
pub mod spread;

pub use keys::{KeyTable, Keys};
