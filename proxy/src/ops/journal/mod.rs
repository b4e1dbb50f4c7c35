//! The undo file: what a sweep is about to change, on disk before it changes it.
//!
//! ```text
//! file   = "lapse undo 1\n" block*
//! block  = header records
//! header = length of records: u64, db: u32, CRC-32C of records: u32, CRC-32C of those 16 bytes: u32 (little-endian)
//! ```
//!
//! A block is synced before the server hears of what it describes, so an incomplete last block describes nothing that
//! happened. The opposite is allowed: a record whose change was never made, which undoing must find harmless.

mod reader;
mod record;
mod writer;

use crc::{CRC_32_ISCSI, Crc, Table};

pub use reader::Reader;
pub use record::{Attempt, PersistedField, Record};
pub use writer::Writer;

const SIGNATURE: &str = "lapse undo ";
const VERSION: &str = "1\n";

pub fn checksum(bytes: &[u8]) -> u32 {
    static CRC: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISCSI);
    CRC.checksum(bytes)
}

#[derive(Clone, Copy)]
struct Header {
    length: u64,
    db: u32,
    checksum: u32,
}

impl Header {
    const SIZE: usize = 20;

    fn encode(self) -> Vec<u8> {
        let body = [&self.length.to_le_bytes()[..], &self.db.to_le_bytes(), &self.checksum.to_le_bytes()].concat();
        [&body[..], &checksum(&body).to_le_bytes()].concat()
    }

    fn decode(bytes: [u8; Self::SIZE]) -> Option<Self> {
        use bytes::Buf;
        let mut rest = &bytes[..];
        let header = Self { length: rest.get_u64_le(), db: rest.get_u32_le(), checksum: rest.get_u32_le() };
        (header.encode() == bytes).then_some(header)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;
    use crate::ops::data::Field;

    fn saved(attempt: Attempt) -> Record {
        let field = Field { name: b"\xff\r\n"[..].into(), value: "".into(), deadline: Some(7) };
        Record::Hash { attempt, key: "a key".into(), deadline: None, is_first: true, fields: vec![field] }
    }

    fn expiring(key: &'static str) -> Record {
        Record::KeyExpiring { key: key.into(), deadline: 9 }
    }

    fn write(path: &Path, blocks: &[&[Record]]) {
        let mut writer = Writer::open(path, Vec::new()).unwrap();
        for block in blocks {
            block.iter().for_each(|record| writer.add(record));
            writer.sync(3).unwrap();
        }
    }

    fn changes(path: &Path) -> Vec<Record> {
        Reader::open(path).unwrap().newest_first().flat_map(|block| block.unwrap().records).collect()
    }

    #[test]
    fn only_keys_that_were_unlinked_are_read_back_newest_first() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("undo");
        let wave = [saved(1), saved(2), saved(3), Record::Unlinking(1), Record::Unlinking(2)];
        write(&path, &[&wave, &[Record::Kept(2), expiring("later")]]);
        assert_eq!(changes(&path), [expiring("later"), saved(1)]);
        assert_eq!(Writer::open(&path, Vec::new()).unwrap().next_attempt(), 4);
    }

    #[test]
    fn a_file_cut_anywhere_keeps_its_whole_blocks_and_can_be_continued() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("undo");
        write(&path, &[&[expiring("a")]]);
        let first_end = fs::read(&path).unwrap().len();
        write(&path, &[&[expiring("b")]]);
        let whole = fs::read(&path).unwrap();
        for length in first_end..whole.len() {
            fs::write(&path, &whole[..length]).unwrap();
            assert_eq!(Reader::open(&path).unwrap().damage, None);
            write(&path, &[&[expiring("c")]]);
            assert_eq!(changes(&path), [expiring("c"), expiring("a")]);
        }
    }

    #[test]
    fn any_flipped_bit_is_noticed_and_never_read_as_a_change() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("undo");
        let records = [expiring("a"), expiring("b")];
        write(&path, &[&records[..1], &records[1..]]);
        let whole = fs::read(&path).unwrap();
        for position in SIGNATURE.len() + VERSION.len()..whole.len() {
            let mut damaged = whole.clone();
            damaged[position] ^= 1;
            fs::write(&path, damaged).unwrap();
            assert!(Reader::open(&path).unwrap().damage.is_some(), "{position}");
            let read = changes(&path);
            assert!(!read.is_empty() && read.iter().all(|record| records.contains(record)), "{position}");
            assert!(Writer::open(&path, Vec::new()).is_err());
        }
    }
}
