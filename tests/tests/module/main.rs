//! The module inside the server that `LAPSE_SERVER` names.

#[macro_use]
mod support;

mod access;
mod cases;
mod cluster;
mod differences;
mod differential;
mod durability;
mod expiry;
mod formats;
mod keys;
mod lapse_writes;
mod load;
mod migrate;
mod pauses;
mod plain_writes;
mod replicas;
mod settings;
mod strip;
mod subkey_events;
mod upgrade;
