//! Requests with some of them replaced.

use bytes::BytesMut;

/// Copies nothing unless a request is replaced.
pub struct Splice<'a> {
    source: &'a [u8],
    /// How much of `source` has been dealt with, and how much of that is in `out`.
    taken: usize,
    copied: usize,
    out: BytesMut,
}

impl<'a> Splice<'a> {
    pub fn new(source: &'a [u8]) -> Self {
        Self { source, taken: 0, copied: 0, out: BytesMut::new() }
    }

    /// Moves past a request.
    #[inline]
    pub fn advance(&mut self, length: usize) {
        self.taken += length;
    }

    /// Leaves out the request that comes next, and returns where its replacement goes.
    #[inline]
    pub fn replace(&mut self, length: usize) -> &mut BytesMut {
        if self.copied == 0 {
            self.out.reserve(2 * self.source.len().min(16 * 1024));
        }
        self.out.extend_from_slice(&self.source[self.copied..self.taken]);
        self.copied = self.taken + length;
        &mut self.out
    }

    /// How many bytes of the source were taken, and what they became if any was replaced.
    pub fn finish(mut self) -> (usize, Option<BytesMut>) {
        let rewritten = (self.copied > 0).then(|| std::mem::take(self.replace(0)));
        (self.taken, rewritten)
    }
}
