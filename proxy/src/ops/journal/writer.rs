//! Appends to an undo file.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};

use super::{Attempt, Header, Reader, Record, SIGNATURE, VERSION, checksum};

pub struct Writer {
    pub path: PathBuf,
    /// Whether the file already held a sweep.
    pub is_continued: bool,
    file: File,
    pending: BytesMut,
    last_attempt: Attempt,
}

impl Writer {
    /// Starts a sweep of the servers at `addresses`, after any that the file already holds.
    pub fn open(path: &Path, addresses: Vec<Bytes>) -> Result<Self> {
        Self::try_open(path, addresses).with_context(|| format!("cannot use {} as the undo file", path.display()))
    }

    fn try_open(path: &Path, addresses: Vec<Bytes>) -> Result<Self> {
        let path = path::absolute(path)?;
        // It holds users' data.
        let mut file = File::options().create(true).read(true).append(true).mode(0o600).open(&path)?;
        ensure!(file.metadata()?.is_file(), "it is not a regular file");
        let is_continued = file.metadata()?.len() > 0;
        super::reader::lock(&file)?;
        let last_attempt = if is_continued {
            let earlier = Reader::index(file.try_clone()?)?;
            ensure!(earlier.damage.is_none(), "it is damaged");
            ensure!(earlier.is_of(&addresses), "it holds a sweep of other servers");
            file.set_len(earlier.end)?;
            earlier.last_attempt
        } else {
            write!(file, "{SIGNATURE}{VERSION}")?;
            File::open(path.parent().unwrap_or(&path))?.sync_all()?;
            0
        };
        let mut writer = Self { path, is_continued, file, pending: BytesMut::new(), last_attempt };
        writer.add(&Record::Began { addresses });
        writer.sync(0)?;
        Ok(writer)
    }

    pub fn next_attempt(&mut self) -> Attempt {
        self.last_attempt += 1;
        self.last_attempt
    }

    pub fn add(&mut self, record: &Record) {
        record.encode(&mut self.pending);
    }

    /// Writes the added records, which are about keys in `db`, without waiting for the disk.
    pub fn flush(&mut self, db: u32) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let records = self.pending.split();
        let header = Header { length: records.len() as u64, db, checksum: checksum(&records) };
        let written = self.file.write_all(&header.encode()).and_then(|()| self.file.write_all(&records));
        self.blame(written)
    }

    /// Like [`Self::flush`], and returns once all records so far are on disk: then their changes may be made.
    pub fn sync(&mut self, db: u32) -> Result<()> {
        self.flush(db)?;
        self.blame(self.file.sync_data())
    }

    fn blame(&self, outcome: io::Result<()>) -> Result<()> {
        outcome.with_context(|| format!("cannot write the undo file {}", self.path.display()))
    }
}
