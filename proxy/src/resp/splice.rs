//! Requests picked from a buffer, with some of them replaced.

use std::ops::Range;

use bytes::{Bytes, BytesMut};

/// Copies nothing while it keeps one unbroken range. Every method takes the same `source`.
#[derive(Default)]
pub struct Splice {
    out: BytesMut,
    /// Of the source: it follows `out`, and is not copied yet.
    kept: Range<usize>,
}

impl Splice {
    /// `piece` lies within the source.
    #[inline]
    pub fn keep(&mut self, source: &[u8], piece: &[u8]) {
        let start = piece.as_ptr().addr() - source.as_ptr().addr();
        if start != self.kept.end {
            if !self.kept.is_empty() {
                self.insert(source);
            }
            self.kept.start = start;
        }
        self.kept.end = start + piece.len();
    }

    /// Where to put bytes that are not from the source.
    #[inline]
    pub fn insert(&mut self, source: &[u8]) -> &mut BytesMut {
        if self.out.is_empty() {
            self.out.reserve(2 * source.len().min(8 * 1024));
        }
        if !self.kept.is_empty() {
            self.out.extend_from_slice(&source[std::mem::take(&mut self.kept)]);
        }
        &mut self.out
    }

    pub fn finish(mut self, source: &Bytes) -> Bytes {
        if self.out.is_empty() { source.slice(self.kept) } else { std::mem::take(self.insert(source)).freeze() }
    }
}
