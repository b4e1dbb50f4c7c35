//! Keyspace events, and Redis 8.8's subkey notifications, which name the fields.

use std::ffi::CStr;

use crate::host::{EventClass, Str};
use crate::index::Db;
use crate::state::Scope;

#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Hset,
    Hincrby,
    Hdel,
    Hexpire,
    Hpersist,
    Hexpired,
    Del,
    Expire,
}

impl Event {
    fn describe(self) -> (EventClass, &'static CStr) {
        match self {
            Self::Hset => (EventClass::Hash, c"hset"),
            Self::Hincrby => (EventClass::Hash, c"hincrby"),
            Self::Hdel => (EventClass::Hash, c"hdel"),
            Self::Hexpire => (EventClass::Hash, c"hexpire"),
            Self::Hpersist => (EventClass::Hash, c"hpersist"),
            Self::Hexpired => (EventClass::Hash, c"hexpired"),
            Self::Del => (EventClass::Generic, c"del"),
            Self::Expire => (EventClass::Generic, c"expire"),
        }
    }
}

impl Scope<'_> {
    /// Whether anybody may be listening for changes to fields.
    pub fn has_listeners(&self) -> bool {
        let lapse = self.lapse;
        lapse.other_modules.get() || lapse.settings.get().publishes_subkeys() || self.ctx.publishes(EventClass::Hash)
    }

    /// Fires an event, unless nobody can be listening: that saves a tenth of a write's time. No key may be open.
    pub fn announce(&self, event: Event, key: &Str) {
        let (class, name) = event.describe();
        if self.lapse.other_modules.get() || self.ctx.publishes(class) {
            self.ctx.notify(class, name, key);
        }
    }

    /// Also names the fields, for the events that only the module fires: the others' lists would have gaps.
    pub fn announce_fields<'f>(&self, event: Event, key: &Str, fields: impl Iterator<Item = &'f Str>) {
        self.announce(event, key);
        let settings = self.lapse.settings.get();
        if settings.publishes_subkeys() && matches!(event, Event::Hexpire | Event::Hpersist | Event::Hexpired) {
            let (event, fields) = (event.describe().1.to_bytes(), Vec::from_iter(fields.map(Str::bytes)));
            for (channel, message) in
                subkey_messages(settings.subkey_channels, self.ctx.db(), event, key.bytes(), &fields)
            {
                self.ctx.publish(&channel, &message);
            }
        }
    }
}

fn subkey_messages(channels: [bool; 4], db: Db, event: &[u8], key: &[u8], fields: &[&[u8]]) -> Vec<(Vec<u8>, Vec<u8>)> {
    let [by_key, by_event, by_field, by_event_and_key] = channels;
    let counted = |name: &[u8]| [format!("{}:", name.len()).as_bytes(), name].concat();
    let channel = |kind: &str, rest: &[&[u8]]| [format!("__{kind}@{db}__:").into_bytes(), rest.concat()].concat();
    let list = fields.iter().map(|field| counted(field)).collect::<Vec<_>>().join(&b',');
    let mut messages = Vec::new();
    if by_key {
        messages.push((channel("subkeyspace", &[key]), [event, b"|", &list].concat()));
    }
    if by_event {
        messages.push((channel("subkeyevent", &[event]), [&counted(key)[..], b"|", &list].concat()));
    }
    if by_field && !key.contains(&b'\n') {
        messages.extend(fields.iter().map(|field| (channel("subkeyspaceitem", &[key, b"\n", field]), event.to_vec())));
    }
    if by_event_and_key {
        messages.push((channel("subkeyspaceevent", &[event, b"|", key]), list));
    }
    messages
}
