//! A hash whose deadlines are in the module's index.

use super::{Hash, Retime, fields_of};
use crate::events::Event;
use crate::host::{Error, Key, KeyKind, OwnedStr, Str};
use crate::index::{Db, Fields, Millis, Name, Update};
use crate::propagate::{Args, Deadlines, Stream};
use crate::state::Scope;

/// The pages of due fields that expire together: some 128 fields, or 30 microseconds.
const BATCH_PAGES: usize = 8;

/// A hash up to this size is usually one block of memory, and gains nothing from being looked up before deleting.
const CACHED_FIELDS: usize = 128;

pub struct Indexed<'a> {
    scope: &'a Scope<'a>,
    db: Db,
    name: &'a Str,
    /// Closed before each event, whose handlers may do anything, and opened again if it is needed.
    key: Option<Key<'a>>,
}

impl<'a> Indexed<'a> {
    /// Opens a hash for expiry. None, and its deadlines are dropped, if it is no longer there.
    pub fn tend(scope: &'a Scope<'a>, name: &'a Str) -> Option<Self> {
        let mut hash = Self::new(scope, scope.ctx.db(), name, scope.ctx.tend(name)).ok()?;
        (hash.key().kind() == KeyKind::Hash).then_some(hash)
    }

    fn new(scope: &'a Scope<'a>, db: Db, name: &'a Str, key: Key<'a>) -> Result<Self, Error> {
        let kind = key.kind();
        if kind != KeyKind::Hash {
            // The hash may have gone without an event, and a new one must not inherit its deadlines.
            scope.lapse.forget(db, name.bytes());
        }
        if kind == KeyKind::Other { Err(Error::wrong_type()) } else { Ok(Self { scope, db, name, key: Some(key) }) }
    }

    pub fn key(&mut self) -> &mut Key<'a> {
        self.key.get_or_insert_with(|| self.scope.ctx.tend(self.name))
    }

    /// Closes the key, as calling a command requires.
    pub fn close(&mut self) {
        self.key = None;
    }

    /// Gives each field the deadline that `decide` makes of whether it exists and of its present one, in the index
    /// alone. [`Self::report_deadlines`] has to follow.
    pub fn retime<'f>(
        &mut self,
        names: &[&'f Str],
        mut decide: impl FnMut(&'f Str, bool, Option<Millis>) -> Option<Millis>,
    ) {
        let (scope, db, name) = (self.scope, self.db, self.name);
        let (key, is_vouched_for) = (self.key(), scope.lapse.timer.audit.vouches(scope));
        scope.lapse.index.borrow_mut().edit(db, name.bytes(), scope.now, |fields| {
            for few in names.chunks(Fields::FETCHED_TOGETHER) {
                fields.prefetch_each(few);
                for &field in few {
                    fields.update(field, |old| decide(field, is_vouched_for && old.is_some() || key.has(field), old));
                }
            }
        });
    }

    /// Reports that these fields have been given this deadline, or have lost theirs.
    pub fn report_deadlines(&mut self, fields: &[&Str], deadline: Option<Millis>) {
        if fields.is_empty() {
            return;
        }
        self.scope.changed(self.name, |stream| match deadline {
            Some(_) => stream.same_deadline(self.name, fields, deadline),
            None => stream.rescue(self.name, fields),
        });
        self.scope.expect(deadline);
        self.announce(if deadline.is_some() { Event::Hexpire } else { Event::Hpersist }, fields.iter().copied());
    }

    /// Writes fields and values, and fires `event` if nobody else has. Returns how many fields are new.
    pub fn write(&mut self, pairs: &[&Str], retime: Retime, event: Option<Event>) -> usize {
        let (Scope { lapse, now, .. }, db, name) = (self.scope, self.db, self.name);
        let key = self.key();
        // Creating the key fires an event, so it cannot wait until the index is borrowed.
        let mut created = usize::from(key.kind() == KeyKind::Missing && key.set(pairs[0], pairs[1]));
        let mut deadlines = Deadlines::new();
        lapse.index.borrow_mut().edit(db, name.bytes(), *now, |fields| {
            for &[field, value] in pairs.as_chunks().0 {
                // A large hash misses the cache both in the server's table and in ours. This way they wait together.
                let name = Name::new(field.bytes());
                fields.prefetch(name);
                created += usize::from(key.set(field, value));
                let Update { old, new } = fields.update(name, |old| retime.apply(old));
                if old.or(new).is_some() {
                    deadlines.push((field, new));
                }
            }
        });
        self.scope.changed(self.name, |stream| stream.write(self.name, pairs, &deadlines));
        self.scope.expect(retime.deadline());
        if self.scope.has_listeners() {
            for event in event.into_iter().chain(retime.deadline().map(|_| Event::Hexpire)) {
                self.announce(event, fields_of(pairs));
            }
        }
        created
    }

    /// Expires a batch of due fields. With `may_unlink`, a hash of nothing else goes whole.
    /// Returns whether more may be due.
    pub fn expire_batch(&mut self, may_unlink: bool) -> bool {
        let Scope { lapse, ctx, now, .. } = *self.scope;
        let len = self.key().len();
        let mut due = Vec::new();
        let (whole, sparse, more) = self.edit(|fields| {
            if may_unlink && fields.len() == len && fields.all_due(now) {
                return (true, false, false);
            }
            fields.take_due(now, BATCH_PAGES, |field| due.push(ctx.string(field)));
            (false, fields.became_sparse(len.saturating_sub(due.len())), fields.earliest() < now)
        });
        if whole {
            self.expire_whole(len);
            return false;
        }
        if sparse && lapse.settings.get().active_expire {
            lapse.timer.shrinking.add(ctx, self.name, len);
        }
        let due: Args = due.iter().map(|field| &**field).collect();
        if len > CACHED_FIELDS {
            self.key().warm(&due);
        }
        self.expire(&due);
        more
    }

    fn expire_whole(&mut self, len: usize) {
        let lapse = self.scope.lapse;
        self.key().unlink();
        lapse.forget(self.db, self.name.bytes());
        lapse.expired_fields.update(|count| count + len as u64);
        self.scope.ctx.signal_modified(self.name);
        if let Some(stream) = self.scope.stream() {
            stream.unlink(self.name);
        }
        self.close();
        self.scope.announce(Event::Hexpired, self.name);
        self.scope.announce(Event::Del, self.name);
    }

    /// Deletes due fields that have already left the index.
    fn expire(&mut self, due: &[&Str]) {
        if due.is_empty() {
            return;
        }
        let deleted = self.delete_values(due);
        self.scope.lapse.expired_fields.update(|count| count + deleted.len() as u64);
        self.scope.ctx.signal_modified(self.name);
        if let Some(stream) = self.scope.stream() {
            self.tell_deletion(stream, due, due);
        }
        self.announce_deletion(Event::Hexpired, &deleted);
    }

    /// Deletes fields from the hash alone, and returns those that were there.
    fn delete_values<'f>(&mut self, fields: &[&'f Str]) -> Args<'f> {
        let key = self.key();
        fields.iter().copied().filter(|field| key.delete(field)).collect()
    }

    fn tell_deletion(&self, stream: Stream, fields: &[&Str], had_deadlines: &[&Str]) {
        stream.no_deadlines(self.name, had_deadlines);
        stream.deletion(self.name, fields);
    }

    fn announce_deletion(&mut self, event: Event, deleted: &[&Str]) {
        if deleted.is_empty() {
            return;
        }
        let emptied = self.key().kind() == KeyKind::Missing;
        if emptied {
            self.scope.lapse.forget(self.db, self.name.bytes());
        }
        self.announce(event, deleted.iter().copied());
        if emptied {
            self.scope.announce(Event::Del, self.name);
        }
    }

    /// Takes the deadlines for which `condition` holds out of the index, and returns their fields.
    fn take_deadlines<'f>(&self, names: impl Iterator<Item = &'f Str>, condition: impl Fn(Millis) -> bool) -> Args<'f> {
        self.edit(|fields| {
            let taken = |name: &&Str| {
                let Update { old, new } = fields.update(name.bytes(), |old| old.filter(|&old| !condition(old)));
                old != new
            };
            names.filter(taken).collect()
        })
    }

    fn announce<'f>(&mut self, event: Event, fields: impl Iterator<Item = &'f Str>) {
        self.close();
        self.scope.announce_fields(event, self.name, fields);
    }

    /// Changes the index alone.
    pub fn edit<R>(&self, change: impl FnOnce(&mut Fields) -> R) -> R {
        self.scope.lapse.index.borrow_mut().edit(self.db, self.name.bytes(), self.scope.now, change)
    }
}

impl<'a> Hash<'a> for Indexed<'a> {
    fn open(scope: &'a Scope<'a>, key: &'a Str) -> Result<Self, Error> {
        let db = scope.ctx.db();
        scope.lapse.index.borrow().prefetch(db, key.bytes());
        Self::new(scope, db, key, scope.ctx.write(key))
    }

    fn expire_due<'f>(&mut self, fields: impl Iterator<Item = &'f Str>) {
        let now = self.scope.now;
        if self.scope.flags.leads() && self.scope.lapse.index.borrow().may_be_due(self.db, self.name.bytes(), now) {
            let due = self.take_deadlines(fields, |deadline| deadline < now);
            self.expire(&due);
        }
    }

    fn has(&mut self, field: &Str) -> Result<bool, Error> {
        Ok(self.key().has(field))
    }

    fn get(&mut self, field: &Str) -> Result<Option<OwnedStr>, Error> {
        Ok(self.key().get(field))
    }

    fn set(&mut self, pairs: &[&Str], retime: Retime) -> Result<usize, Error> {
        Ok(self.write(pairs, retime, Some(Event::Hset)))
    }

    fn set_deadline(&mut self, fields: &[&Str], deadline: Option<Millis>) -> Result<(), Error> {
        let changed: Args = self.edit(|deadlines| {
            let changes = |field: &&Str| deadlines.update(*field, |_| deadline).old.or(deadline).is_some();
            fields.iter().copied().filter(changes).collect()
        });
        self.report_deadlines(&changed, deadline);
        Ok(())
    }

    fn delete(&mut self, fields: &[&Str]) -> Result<(), Error> {
        let deleted = self.delete_values(fields);
        if !deleted.is_empty() {
            let had_deadlines = self.take_deadlines(deleted.iter().copied(), |_| true);
            self.scope.changed(self.name, |stream| self.tell_deletion(stream, &deleted, &had_deadlines));
            self.announce_deletion(Event::Hdel, &deleted);
        }
        Ok(())
    }
}
