//! Makes a cluster look like one server: where each request goes, and how replies join up. No sockets.

mod claims;
pub mod facade;
mod keys;
pub mod spread;

pub use claims::{Claims, Shape};
pub use keys::{KeyTable, Keys};
