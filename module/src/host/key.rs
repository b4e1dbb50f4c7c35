//! Direct access to one key. It fires no event, trips no WATCH and propagates nothing: that is the caller's job.

use std::ptr;

use redis_module::raw;

use super::{Ctx, OwnedStr, Str, callbacks};
use crate::index::Millis;

/// What `HashSet` takes in place of a value, to delete the field.
const DELETE: *mut raw::RedisModuleString = ptr::without_provenance_mut(1);
const END: *mut raw::RedisModuleString = ptr::null_mut();

#[derive(Clone, Copy, PartialEq)]
pub enum KeyKind {
    Missing,
    Hash,
    Other,
}

pub struct Key<'ctx> {
    /// Null for a missing key that was opened for reading.
    raw: *mut raw::RedisModuleKey,
    ctx: &'ctx Ctx,
}

impl Ctx {
    /// Opens a key for a client's read.
    pub fn read(&self, name: &Str) -> Key<'_> {
        self.open(name, raw::REDISMODULE_READ)
    }

    /// Opens a key for a client's write.
    pub fn write(&self, name: &Str) -> Key<'_> {
        self.open(name, raw::REDISMODULE_WRITE)
    }

    /// Opens a key for the module's own reading, leaving its idle time alone.
    pub fn peek(&self, name: &Str) -> Key<'_> {
        self.open(name, raw::REDISMODULE_READ | raw::REDISMODULE_OPEN_KEY_NOTOUCH)
    }

    /// Opens a key for the module's own upkeep, leaving its idle time and the hit counts alone.
    pub fn tend(&self, name: &Str) -> Key<'_> {
        self.open(name, raw::REDISMODULE_WRITE | raw::REDISMODULE_OPEN_KEY_NOTOUCH)
    }

    fn open(&self, name: &Str, mode: u32) -> Key<'_> {
        self.assert_no_key_open();
        // SAFETY: the context has a client, and the key takes its own reference to the name.
        let raw = unsafe { api!(RedisModule_OpenKey)(self.raw, name.raw(), mode as i32) };
        self.key_open.set(true);
        Key { raw, ctx: self }
    }
}

impl Key<'_> {
    pub fn kind(&self) -> KeyKind {
        // SAFETY: the key is open or null, which reads as missing.
        match unsafe { api!(RedisModule_KeyType)(self.raw) } as isize {
            raw::REDISMODULE_KEYTYPE_EMPTY => KeyKind::Missing,
            raw::REDISMODULE_KEYTYPE_HASH => KeyKind::Hash,
            _ => KeyKind::Other,
        }
    }

    pub fn len(&self) -> usize {
        // SAFETY: as in `kind`.
        unsafe { api!(RedisModule_ValueLength)(self.raw) }
    }

    pub fn has(&self, field: &Str) -> bool {
        let mut exists = 0_i32;
        if !self.raw.is_null() {
            let flags = raw::REDISMODULE_HASH_EXISTS as i32;
            // SAFETY: the key is open; with this flag the list is a field, where to put the answer, and the end.
            unsafe { api!(RedisModule_HashGet)(self.raw, flags, field.raw(), &raw mut exists, END) };
        }
        exists != 0
    }

    /// Pulls these fields into the cache. Lookups are short enough for the processor to wait for several at once, which
    /// it cannot do for the deletions that follow.
    pub fn warm(&self, fields: &[&Str]) {
        let (flags, mut exists) = (raw::REDISMODULE_HASH_EXISTS as i32, 0_i32);
        let answer = &raw mut exists;
        for four in fields.as_chunks::<4>().0.iter().filter(|_| !self.raw.is_null()) {
            let [a, b, c, d] = four.map(Str::raw);
            // SAFETY: as in `has`, with four fields.
            unsafe { api!(RedisModule_HashGet)(self.raw, flags, a, answer, b, answer, c, answer, d, answer, END) };
        }
    }

    pub fn get(&self, field: &Str) -> Option<OwnedStr> {
        let mut value = ptr::null_mut();
        // SAFETY: the key is open; the list is a field, where to put a new string that is ours, and the end.
        unsafe {
            if !self.raw.is_null() {
                api!(RedisModule_HashGet)(self.raw, 0, field.raw(), &raw mut value, END);
            }
            OwnedStr::from_raw(value)
        }
    }

    /// Sets a field, creating the hash if need be. True if the field is new.
    pub fn set(&mut self, field: &Str, value: &Str) -> bool {
        // SAFETY: the key is open or null, which is refused; the list is a field, a value and the end.
        unsafe { api!(RedisModule_HashSet)(self.raw, 0, field.raw(), value.raw(), END) == 0 }
    }

    /// Deletes a field, and the hash with its last. True if the field was there.
    pub fn delete(&mut self, field: &Str) -> bool {
        // On a missing key the server would create a hash to delete from, and announce it.
        // SAFETY: as in `set`.
        self.kind() == KeyKind::Hash && unsafe { api!(RedisModule_HashSet)(self.raw, 0, field.raw(), DELETE, END) != 0 }
    }

    /// Deletes the key, and leaves freeing a large one to the server's background thread.
    pub fn unlink(&mut self) {
        assert!(!self.raw.is_null());
        // SAFETY: the key is open.
        unsafe { api!(RedisModule_UnlinkKey)(self.raw) };
    }

    /// Early releases of Redis 6.2 offer only relative times, so there this and its setter can be a millisecond off.
    pub fn deadline(&self) -> Option<Millis> {
        assert!(!self.raw.is_null());
        // SAFETY: the key is open.
        unsafe {
            match raw::RedisModule_GetAbsExpire {
                Some(get) => Millis::try_from(get(self.raw)).ok(),
                None => Some(Millis::try_from(api!(RedisModule_GetExpire)(self.raw)).ok()? + self.ctx.wall_clock()),
            }
        }
    }

    pub fn set_deadline(&mut self, deadline: Millis) {
        assert!(!self.raw.is_null());
        // SAFETY: the key is open.
        unsafe {
            match raw::RedisModule_SetAbsExpire {
                Some(set) => set(self.raw, deadline as i64),
                None => api!(RedisModule_SetExpire)(self.raw, deadline.saturating_sub(self.ctx.wall_clock()) as i64),
            }
        };
    }

    /// Makes the key a parcel: a value of the module's type that is serialized as these words.
    pub fn set_parcel(&mut self, words: Vec<u64>) {
        assert!(!self.raw.is_null());
        let value = Box::into_raw(Box::new(words));
        // SAFETY: the key is open, and the type's callbacks take its values for `Box<Vec<u64>>`.
        unsafe { api!(RedisModule_ModuleTypeSetValue)(self.raw, callbacks::data_type(), value.cast()) };
    }
}

impl Drop for Key<'_> {
    fn drop(&mut self) {
        // SAFETY: the key is open or null, which is ignored.
        unsafe { api!(RedisModule_CloseKey)(self.raw) };
        self.ctx.key_open.set(false);
    }
}
