//! The server's reference-counted strings.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::slice;

use redis_module::raw::RedisModuleString;

use super::Ctx;

/// A string that the server owns. `&Str` is the server's own pointer, so `&[&Str]` is an argument vector.
#[repr(transparent)]
pub struct Str(UnsafeCell<RedisModuleString>, PhantomData<*mut ()>);

impl Str {
    /// # Safety
    /// `raw` is a string that lives for `'a`.
    pub(super) unsafe fn from_raw<'a>(raw: *const RedisModuleString) -> &'a Str {
        // SAFETY: `Str` is transparent over the opaque string.
        unsafe { &*raw.cast() }
    }

    /// # Safety
    /// `argv` holds `argc` strings that live for `'a`.
    pub(super) unsafe fn from_argv<'a>(argv: *mut *mut RedisModuleString, argc: i32) -> &'a [&'a Str] {
        // SAFETY: `&Str` has the layout of a pointer, and an empty vector, which may be null, is not read.
        if argc > 0 { unsafe { slice::from_raw_parts(argv.cast(), argc as usize) } } else { &[] }
    }

    pub(super) fn raw(&self) -> *mut RedisModuleString {
        self.0.get()
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        let mut len = 0;
        // SAFETY: the string is alive, and the server does not change one that a module can see.
        unsafe {
            let start = api!(RedisModule_StringPtrLen)(self.raw(), &mut len);
            slice::from_raw_parts(start.cast(), len)
        }
    }

    /// Tells this string from every other that is alive, even an equal one.
    pub fn address(&self) -> usize {
        self.raw().addr()
    }
}

impl AsRef<[u8]> for Str {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

/// One reference to a server string.
pub struct OwnedStr(NonNull<RedisModuleString>);

impl OwnedStr {
    /// # Safety
    /// `raw` is null, or a reference that the caller gives up.
    pub(super) unsafe fn from_raw(raw: *mut RedisModuleString) -> Option<Self> {
        NonNull::new(raw).map(Self)
    }

    pub(super) fn into_raw(self) -> *mut RedisModuleString {
        std::mem::ManuallyDrop::new(self).raw()
    }
}

impl Deref for OwnedStr {
    type Target = Str;

    fn deref(&self) -> &Str {
        // SAFETY: our reference keeps the string alive.
        unsafe { Str::from_raw(self.0.as_ptr()) }
    }
}

impl Drop for OwnedStr {
    fn drop(&mut self) {
        // SAFETY: this gives up our one reference. No context manages it, since the module never uses auto memory.
        unsafe { api!(RedisModule_FreeString)(ptr::null_mut(), self.raw()) }
    }
}

impl Ctx {
    pub fn string(&self, bytes: impl AsRef<[u8]>) -> OwnedStr {
        let bytes = bytes.as_ref();
        // SAFETY: the bytes are copied, and the new string is ours.
        unsafe {
            OwnedStr::from_raw(api!(RedisModule_CreateString)(ptr::null_mut(), bytes.as_ptr().cast(), bytes.len()))
        }
        .expect("the server aborts when it is out of memory")
    }

    pub fn number(&self, number: i64) -> OwnedStr {
        // SAFETY: the new string is ours.
        unsafe { OwnedStr::from_raw(api!(RedisModule_CreateStringFromLongLong)(ptr::null_mut(), number)) }
            .expect("the server aborts when it is out of memory")
    }
}
