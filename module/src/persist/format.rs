//! The record that holds deadlines in an RDB. Every later release has to read version 1; docs/module.md specifies it.
//!
//! It is saved as 64-bit words rather than strings, which the server may compress: only so does the module know the
//! record's size on disk, and can end it with that size for tools that cut it off.

use std::ffi::CStr;
use std::io::{self, ErrorKind, Read, Write};

use crate::host::saved_size;
use crate::index::{Db, Fields, Index, MAX_DEADLINE, Millis};

pub const TYPE_NAME: &CStr = c"lapse-ttl";
pub const VERSION: u32 = 1;

/// The top of the last word, "LP". The rest is the record's size.
const TRAILER: u64 = 0x4C50 << 48;

/// What the server puts around the words: an opcode, the type's id, when it was saved, and an end marker.
const FRAME_BYTES: u64 = 1 + 9 + 2 + 1;

fn trailer(payload_bytes: u64) -> u64 {
    TRAILER | (FRAME_BYTES + payload_bytes + saved_size(TRAILER))
}

pub fn encode<'a>(keys: impl Iterator<Item = (Db, &'a [u8], &'a Fields)>, emit: impl FnMut(u64)) {
    let mut words = WordWriter { emit, word: 0, filled: 0, saved: 0 };
    write_keys(&mut words, keys).expect("packing words cannot fail");
    (words.emit)(trailer(words.saved));
}

fn write_keys<'a>(out: &mut impl Write, keys: impl Iterator<Item = (Db, &'a [u8], &'a Fields)>) -> io::Result<()> {
    fn write_name(out: &mut impl Write, name: &[u8]) -> io::Result<()> {
        leb128::write::unsigned(out, name.len() as u64)?;
        out.write_all(name)
    }
    let mut previous: Millis = 0;
    for (db, key, fields) in keys {
        leb128::write::unsigned(out, fields.len() as u64)?;
        leb128::write::unsigned(out, db.into())?;
        write_name(out, key)?;
        for (field, deadline) in fields.iter() {
            write_name(out, field)?;
            leb128::write::signed(out, deadline as i64 - previous as i64)?;
            previous = deadline;
        }
    }
    leb128::write::unsigned(out, 0)?;
    out.flush()
}

pub fn decode(version: u32, words: impl Iterator<Item = u64>) -> Result<Index, String> {
    if version != VERSION {
        return Err(format!(
            "The field TTLs are saved in format version {version}, and this release reads version {VERSION}. \
             Load a newer Lapse, or remove them with: lapse strip"
        ));
    }
    let mut words = WordReader { words, word: 0, left: 0, saved: 0 };
    let index = read_keys(&mut words).filter(|_| words.words.next() == Some(trailer(words.saved)));
    index.ok_or_else(|| "The record of field TTLs is truncated or corrupt".into())
}

fn read_keys(input: &mut impl Read) -> Option<Index> {
    // The buffer grows with what is really there, whatever length is claimed.
    fn read_name(input: &mut impl Read, name: &mut Vec<u8>) -> Option<()> {
        let mut left = leb128::read::unsigned(input).ok()?;
        name.clear();
        while left > 0 {
            let (start, step) = (name.len(), left.min(4096));
            name.resize(start + step as usize, 0);
            input.read_exact(&mut name[start..]).ok()?;
            left -= step;
        }
        Some(())
    }
    let (mut index, mut key, mut field) = (Index::default(), Vec::new(), Vec::new());
    let mut deadline: Millis = 0;
    while let count @ 1.. = leb128::read::unsigned(input).ok()? {
        let db = Db::try_from(leb128::read::unsigned(input).ok()?).ok()?;
        read_name(input, &mut key)?;
        let mut fields = Fields::default();
        for _ in 0..count {
            read_name(input, &mut field)?;
            let step = leb128::read::signed(input).ok()?;
            deadline = deadline.checked_add_signed(step).filter(|&deadline| deadline <= MAX_DEADLINE)?;
            fields.update(&field, |_| Some(deadline));
        }
        index.replace(db, &key, fields);
    }
    Some(index)
}

/// Packs bytes into words, low byte first.
struct WordWriter<F> {
    emit: F,
    word: u64,
    filled: u32,
    /// The size on disk of the words so far.
    saved: u64,
}

impl<F: FnMut(u64)> Write for WordWriter<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            self.word |= u64::from(byte) << (8 * self.filled);
            self.filled += 1;
            if self.filled == 8 {
                self.flush()?;
            }
        }
        Ok(bytes.len())
    }

    /// Pads the word with zeros.
    fn flush(&mut self) -> io::Result<()> {
        if self.filled > 0 {
            (self.emit)(self.word);
            self.saved += saved_size(self.word);
            (self.word, self.filled) = (0, 0);
        }
        Ok(())
    }
}

struct WordReader<I> {
    words: I,
    word: u64,
    left: u32,
    saved: u64,
}

impl<I: Iterator<Item = u64>> Read for WordReader<I> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        for byte in &mut *bytes {
            if self.left == 0 {
                (self.word, self.left) = (self.words.next().ok_or(ErrorKind::UnexpectedEof)?, 8);
                self.saved += saved_size(self.word);
            }
            *byte = self.word as u8;
            (self.word, self.left) = (self.word >> 8, self.left - 1);
        }
        Ok(bytes.len())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Listing = BTreeMap<(Db, Vec<u8>, Vec<u8>), Millis>;

    fn list(index: &Index) -> Listing {
        let of_key = |(db, key, fields): (Db, &[u8], &Fields)| {
            Vec::from_iter(fields.iter().map(|(field, deadline)| ((db, key.to_vec(), field.to_vec()), deadline)))
        };
        index.iter().flat_map(of_key).collect()
    }

    fn words_of(listing: &Listing) -> Vec<u64> {
        let (mut index, mut words) = (Index::default(), Vec::new());
        for ((db, key, field), &deadline) in listing {
            index.edit(*db, key, 0, |fields| fields.update(field, |_| Some(deadline)));
        }
        encode(index.iter(), |word| words.push(word));
        words
    }

    /// Spelled out from the specification. It must never change.
    const VERSION_1: [u64; 5] = [
        u64::from_le_bytes([2, 3, 1, b'h', 1, b'a', 0xE8, 0x07]), // 2 fields, db 3, "h"; "a" at +1000
        u64::from_le_bytes([0, 0x7F, 1, 0, 2, 0xFF, 0, 2]),       // "" at -1; 1 field, db 0, "\xFF\0"; 2 bytes:
        u64::from_le_bytes([b'z', b'z', 0x80, 0x80, 0x80, 0x80, 0x80, 0x20]), // "zz" at +2^40
        0,                                                        // the end
        0x4C50_0000_0000_0037,                                    // 13 + 10 + 10 + 10 + 2 + 10 bytes
    ];

    #[test]
    fn reads_version_1() {
        let expected = [((3, "h", "a"), 1000), ((3, "h", ""), 999)];
        let mut expected = Listing::from(expected.map(|((db, key, field), at)| ((db, key.into(), field.into()), at)));
        expected.insert((0, vec![0xFF, 0], b"zz".into()), 999 + (1 << 40));
        assert_eq!(list(&decode(1, VERSION_1.into_iter()).unwrap()), expected);
    }

    #[test]
    fn refuses_a_newer_truncated_or_resized_record() {
        assert!(decode(2, VERSION_1.into_iter()).is_err_and(|error| error.contains("version 2")));
        for len in 0..VERSION_1.len() {
            assert!(decode(1, VERSION_1.into_iter().take(len)).is_err_and(|error| error.contains("truncated")));
        }
        assert!(decode(1, VERSION_1.into_iter().take(4).chain([VERSION_1[4] + 1])).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn reads_what_it_wrote(listing in prop::collection::btree_map(
            (0..3u32, prop::collection::vec(0..2u8, 0..3), prop::collection::vec(any::<u8>(), 0..300)),
            0..=MAX_DEADLINE,
            0..80,
        )) {
            prop_assert_eq!(list(&decode(VERSION, words_of(&listing).into_iter()).unwrap()), listing);
        }

        #[test]
        fn survives_any_words(words in prop::collection::vec(any::<u64>(), 0..20)) {
            prop_assert!(decode(VERSION, words.into_iter()).is_err());
        }
    }
}
