//! Per-field TTLs on ordinary hashes: Redis 8's commands for the servers that lack them.
//!
//! Values stay in the server's own hashes, and deadlines in an [`index`] beside them. This file says which part of the
//! module answers each call from the server. On a server with field TTLs of its own the index stays empty, and the
//! commands that it lacks are built from those that it has.

mod acl;
mod chores;
mod clock;
mod commands;
mod disposal;
mod events;
mod expiry;
mod filter;
mod hash;
mod host;
mod index;
mod info;
mod lifecycle;
mod migrate;
mod names;
mod persist;
mod propagate;
mod replicas;
mod running;
mod settings;
mod startup;
mod state;

use std::ffi::CStr;

use host::{Ctx, Error, InfoSection, Manifest, Module, Pending, RdbReader, RdbWriter, ServerEvent, Str};
use index::Db;
use settings::Settings;
use state::Lapse;

const NAME: &CStr = c"lapse";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The version as MODULE LIST shows it: 1.2.3 is 10203.
fn version_number() -> i32 {
    VERSION.split(['.', '-']).take(3).fold(0, |number, part| number * 100 + part.parse().unwrap_or(0))
}

fn build(ctx: &Ctx, args: &[&Str]) -> Result<Lapse, String> {
    Ok(Lapse::new(ctx, Settings::from_args(args)?))
}

impl Module for Lapse {
    fn manifest(&self, ctx: &Ctx) -> Manifest {
        Manifest {
            commands: commands::missing(self, ctx),
            settings: self.settings.get().specs(),
            data_type: (persist::TYPE_NAME, persist::VERSION),
            follows_keys: !self.native,
        }
    }

    fn configure(&self, name: &str, value: &str) -> Result<(), String> {
        self.settings.get().with(name, value).map(|settings| self.settings.set(settings))
    }

    fn start(&self, ctx: &Ctx) -> Result<(), String> {
        startup::prepare(self, ctx)
    }

    fn command(&self, ctx: &Ctx, id: usize, args: &[&Str]) -> Result<(), Error> {
        commands::run(&self.scope(ctx), id, args)
    }

    #[inline(always)]
    fn filter(&self, ctx: &Ctx, command: &mut Pending) {
        filter::inspect(self, ctx, command);
    }

    fn key_event(&self, ctx: &Ctx, db: Db, event: &[u8], key: &Str) {
        lifecycle::key_event(self, ctx, db, event, key);
    }

    #[inline(always)]
    fn wants_hash_event(&self, key: &Str) -> bool {
        let key = key.bytes();
        !self.records.borrow().is_empty() || self.index.borrow().may_hold(key)
    }

    fn server_event(&self, ctx: &Ctx, event: ServerEvent) {
        lifecycle::server_event(self, ctx, event);
    }

    fn timer(&self, ctx: &Ctx) {
        expiry::tick(&self.scope(ctx));
    }

    fn info(&self, ctx: &Ctx, section: &mut InfoSection) {
        info::report(self, ctx, section);
    }

    fn save(&self, output: &mut RdbWriter) {
        persist::encode(self.index.borrow().iter(), |word| output.write(word));
    }

    fn load(&self, ctx: &Ctx, version: u32, input: &mut RdbReader) -> Result<(), String> {
        persist::loaded(&self.scope(ctx), persist::decode(version, input)?)
    }

    fn receive(&self, ctx: &Ctx, key: &Str, version: u32, input: &mut RdbReader) -> Result<(), String> {
        migrate::received(&self.scope(ctx), key, persist::decode(version, input)?)
    }
}
