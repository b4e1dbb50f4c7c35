//! How keys have begun, as a small Bloom filter that only grows.
//!
//! Applications name keys by kind, so this answers most questions about other kinds of key, which every SET and HSET
//! asks, for a tenth of the cost of a search.

#[derive(Clone, Copy, Default)]
pub struct Prefixes([u64; 8]);

impl Prefixes {
    pub fn add(&mut self, key: &[u8]) {
        let (word, bit) = position(key);
        self.0[word] |= bit;
    }

    #[inline(always)]
    pub fn may_have(&self, key: &[u8]) -> bool {
        let (word, bit) = position(key);
        self.0[word] & bit != 0
    }
}

#[inline(always)]
fn position(key: &[u8]) -> (usize, u64) {
    let prefix = key.first_chunk().map_or(key.len() as u32, |bytes| u32::from_le_bytes(*bytes));
    let bit = prefix.wrapping_mul(0x9E37_79B1) >> 23;
    (bit as usize / 64, 1 << (bit % 64))
}
