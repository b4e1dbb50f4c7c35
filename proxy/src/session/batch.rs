//! Which requests may travel together, and which step on an earlier write.

use std::iter;

use hashbrown::{HashMap, HashSet};

use super::{Kind, Word};
use crate::resp::Request;

/// The whole transaction that `bytes` starts with, if it can cross a shared connection in one piece.
///
/// One that ends in DISCARD cannot: if an ACL denied the DISCARD, the transaction would stay open on other clients.
/// A denied EXEC ends it all the same.
pub fn whole_transaction(bytes: &[u8]) -> Option<&[u8]> {
    let mut requests = Request::all(bytes);
    let mut length = requests.next().filter(|first| first.is("multi") && first.argument_count() == 0)?.frame().len();
    for request in requests {
        length += request.frame().len();
        match Kind::of(&request) {
            Kind::Exec if request.argument_count() == 0 => return Some(&bytes[..length]),
            kind if kind.is_shareable() => {}
            _ => break,
        }
    }
    None
}

/// Cuts shareable traffic into whole transactions and single requests.
pub fn units(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let unit = whole_transaction(bytes).or_else(|| Some(Request::parse(bytes)?.frame()))?;
        bytes.split_off(..unit.len())
    })
}

/// The requests of a unit, without its MULTI and EXEC.
pub fn commands(unit: &[u8]) -> impl Iterator<Item = Request<'_>> {
    Request::all(unit).filter(|request| !request.is("multi") && !request.is("exec"))
}

/// Requests that can share their round trips on a server without the module, where deadlines are read before all of
/// them and attached after all of them.
#[derive(Default)]
pub struct Independent<'a> {
    written: HashSet<&'a [u8]>,
    earlier: Footprint<'a>,
    has_script: bool,
}

impl<'a> Independent<'a> {
    /// Adds a request. False if it has to wait for those before it, which ends the batch.
    pub fn admit(&mut self, request: &Request<'a>) -> bool {
        let kind = Kind::of(request);
        let fits = match (kind, request.argument(0)) {
            (Kind::HashWrite(_), Some(key)) => {
                self.written.insert(key);
                !self.has_script && !self.earlier.touches(key)
            }
            (Kind::Script, _) => self.written.is_empty(),
            _ => kind.is_shareable() && request.arguments().all(|argument| !self.written.contains(argument)),
        };
        self.has_script |= kind == Kind::Script;
        self.earlier.note(request);
        fits
    }
}

/// Requests that have run ahead of an earlier one, which the server turned away.
#[derive(Default)]
pub struct Later<'a> {
    any: bool,
    /// Any of their words may be a key.
    words: HashSet<&'a [u8]>,
    has_unnamed_keys: bool,
}

impl<'a> Later<'a> {
    pub fn note(&mut self, request: &Request<'a>) {
        const SEARCHES: [&str; 5] = ["sort", "sort_ro", "scan", "randomkey", "dbsize"];
        self.any = true;
        self.words.extend(request.arguments());
        self.has_unnamed_keys |= Kind::of(request) == Kind::Script || SEARCHES.iter().any(|name| request.is(name));
    }

    /// True only if it makes no difference that `request` runs after them.
    pub fn commutes_with(&self, request: &Request<'_>) -> bool {
        match Kind::of(request) {
            Kind::Multi | Kind::Exec => true,
            Kind::HashWrite(_) | Kind::Expire => {
                !self.has_unnamed_keys && request.argument(0).is_some_and(|key| !self.words.contains(key))
            }
            _ => !self.any,
        }
    }
}

/// What some commands may have done to hashes, apart from the writes that rules cover.
#[derive(Default)]
pub struct Footprint<'a> {
    replaced: HashSet<&'a [u8]>,
    expired: HashSet<&'a [u8]>,
    /// By key and field. Every word of such a command counts as a field.
    fields: HashMap<&'a [u8], HashMap<&'a [u8], FieldChange>>,
    anything: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FieldChange {
    Deleted,
    Retimed,
}

impl<'a> Footprint<'a> {
    pub fn note(&mut self, request: &Request<'a>) {
        let kind = Kind::of(request);
        if matches!(kind, Kind::Read | Kind::HashWrite(_) | Kind::Exec | Kind::Unwatch | Kind::Blocking) {
            return;
        }
        let key = request.argument(0).unwrap_or_default();
        match (kind, Word::new(request.name()).as_bytes()) {
            (Kind::Write, b"publish" | b"spublish") => {}
            (Kind::Write, name @ [b'h', ..]) => {
                let change = if name.ends_with(b"del") { FieldChange::Deleted } else { FieldChange::Retimed };
                self.fields.entry(key).or_default().extend(request.arguments().skip(1).map(|field| (field, change)));
            }
            (Kind::Write, b"mset") => self.replaced.extend(request.arguments().step_by(2)),
            (Kind::Write, b"del" | b"unlink" | b"copy" | b"bitop" | b"sort" | b"georadius" | b"georadiusbymember")
            | (Kind::Rename | Kind::Script, _) => self.replaced.extend(request.arguments()),
            (Kind::Write, _) => self.replaced.extend([key]),
            (Kind::Expire, _) => self.expired.extend([key]),
            _ => self.anything = true,
        }
    }

    /// Whether a deadline that was read before these commands may be out of date after them.
    fn touches(&self, key: &[u8]) -> bool {
        self.replaces(key) || self.fields.contains_key(key)
    }

    pub fn replaces(&self, key: &[u8]) -> bool {
        self.anything || self.replaced.contains(key)
    }

    pub fn sets_key_ttl(&self, key: &[u8]) -> bool {
        self.expired.contains(key)
    }

    pub fn field_change(&self, key: &[u8], field: &[u8]) -> Option<FieldChange> {
        self.fields.get(key)?.get(field).copied()
    }
}
