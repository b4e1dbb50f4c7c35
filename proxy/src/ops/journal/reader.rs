//! Reads an undo file: forwards to check and index it, then backwards for its changes.

use std::collections::{BTreeSet, HashSet};
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

use super::{Attempt, Header, Record, SIGNATURE, VERSION, checksum};
use crate::resp;

pub struct Reader {
    /// Of the servers that were swept.
    pub addresses: BTreeSet<Bytes>,
    /// Whether the last sweep in the file ran to its end.
    pub is_finished: bool,
    /// Where the file is first damaged. Every block that is whole can still be read.
    pub damage: Option<u64>,
    pub(super) last_attempt: Attempt,
    /// Of the last whole block.
    pub(super) end: u64,
    file: File,
    blocks: Vec<(u64, Header)>,
    unconfirmed: HashSet<Attempt>,
    kept: HashSet<Attempt>,
}

pub struct Block {
    pub db: u32,
    pub records: Vec<Record>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file = File::open(path)?;
            lock(&file)?;
            Self::index(file)
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    pub(super) fn index(file: File) -> Result<Self> {
        let (length, mut start) = (file.metadata()?.len(), [0; SIGNATURE.len() + VERSION.len()]);
        if length >= start.len() as u64 {
            file.read_exact_at(&mut start, 0)?;
        }
        let version = start.strip_prefix(SIGNATURE.as_bytes()).context("it is not an undo file")?;
        ensure!(version == VERSION.as_bytes(), "it is in a newer format: use the release of Lapse that wrote it");
        let mut reader = Self {
            addresses: BTreeSet::new(),
            is_finished: false,
            damage: None,
            last_attempt: 0,
            end: start.len() as u64,
            file,
            blocks: Vec::new(),
            unconfirmed: HashSet::new(),
            kept: HashSet::new(),
        };
        while let Some((offset, header)) = reader.next_header(length)? {
            match reader.records(offset, header)? {
                Some(records) => {
                    records.into_iter().for_each(|record| reader.note(record));
                    reader.blocks.push((offset, header));
                }
                None => reader.damage = reader.damage.or(Some(offset)),
            }
            reader.end = offset + header.length;
        }
        Ok(reader)
    }

    /// Whether the file is of the servers at `addresses`. After a failover or a resharding only some are the same.
    pub fn is_of(&self, addresses: &[Bytes]) -> bool {
        self.addresses.is_empty() || addresses.iter().any(|address| self.addresses.contains(address))
    }

    pub fn block_count(&self) -> u64 {
        self.blocks.len() as u64
    }

    /// The changes that were made, or may have been.
    pub fn newest_first(&self) -> impl Iterator<Item = Result<Block>> {
        self.blocks.iter().rev().map(|&(offset, header)| {
            let records = self.records(offset, header)?.context("the undo file changed while it was being read")?;
            Ok(Block {
                db: header.db,
                records: records.into_iter().rev().filter(|each| self.is_change(each)).collect(),
            })
        })
    }

    fn is_change(&self, record: &Record) -> bool {
        match record {
            Record::Began { .. } | Record::Finished | Record::Unlinking(_) | Record::Kept(_) => false,
            // The confirmation may have been in a damaged block.
            Record::Hash { attempt, .. } | Record::Dump { attempt, .. } => {
                !self.kept.contains(attempt) && (self.damage.is_some() || !self.unconfirmed.contains(attempt))
            }
            _ => true,
        }
    }

    fn note(&mut self, record: Record) {
        self.is_finished = record == Record::Finished;
        match record {
            Record::Began { addresses } => self.addresses.extend(addresses),
            Record::Hash { attempt, .. } | Record::Dump { attempt, .. } => {
                self.last_attempt = self.last_attempt.max(attempt);
                self.unconfirmed.insert(attempt);
            }
            Record::Unlinking(attempt) => _ = self.unconfirmed.remove(&attempt),
            Record::Kept(attempt) => _ = self.kept.insert(attempt),
            _ => {}
        }
    }

    /// Where the next whole block's records start, and its header. Searches past damage, byte by byte.
    fn next_header(&mut self, file_length: u64) -> io::Result<Option<(u64, Header)>> {
        let mut bytes = [0; Header::SIZE];
        for offset in self.end + Header::SIZE as u64..=file_length {
            self.file.read_exact_at(&mut bytes, offset - Header::SIZE as u64)?;
            match Header::decode(bytes) {
                Some(header) => return Ok((header.length <= file_length - offset).then_some((offset, header))),
                None => self.damage = self.damage.or(Some(self.end)),
            }
        }
        Ok(None)
    }

    /// `None` if they are damaged.
    fn records(&self, offset: u64, header: Header) -> io::Result<Option<Vec<Record>>> {
        let mut block = vec![0; header.length as usize];
        self.file.read_exact_at(&mut block, offset)?;
        let block = Bytes::from(block);
        let records = || resp::frames(&block).map(|frame| Record::decode(&block, frame)).collect();
        Ok((checksum(&block) == header.checksum).then(records).flatten())
    }
}

pub(super) fn lock(file: &File) -> Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("a sweep or an undo is still using it"),
        outcome => Ok(outcome?),
    }
}
