//! Bytes that have arrived and wait to be used.

use std::mem;
use std::ops::Deref;

use bytes::{BufMut, BytesMut};

/// Holds no memory while empty, and little once most of a burst has been taken.
#[derive(Default)]
pub struct Inbox {
    bytes: BytesMut,
    /// The most that the present allocation has held.
    peak: usize,
}

impl Inbox {
    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.peak = self.peak.max(self.bytes.len());
    }

    /// Room for this many more bytes, which a read can fill with no copy.
    pub fn room(&mut self, length: usize) -> impl BufMut + use<'_> {
        self.bytes.reserve(length);
        self.peak = self.peak.max(self.bytes.len() + length);
        (&mut self.bytes).limit(length)
    }

    /// Removes bytes from the front, without copying them.
    #[inline]
    pub fn take(&mut self, length: usize) -> BytesMut {
        const SMALL: usize = 512 * 1024;
        if length == self.bytes.len() {
            return mem::take(self).bytes;
        }
        let taken = self.bytes.split_to(length);
        if self.peak > SMALL && self.bytes.len() < self.peak / 4 {
            *self = Self { bytes: self.bytes[..].into(), peak: self.bytes.len() };
        }
        taken
    }
}

impl Deref for Inbox {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}
