//! `lapse strip`: copies an RDB file without the module's record, so that a server without the module loads it.
//!
//! ```text
//! REDIS0009  keys ...  [module records]  FF  CRC-64
//! ```
//!
//! The keys are never parsed, so every RDB version and data type passes. Module records describe their own layout, which
//! tells the real one from a value with the same bytes: only the real one leads through whole records to the final `FF`.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use crc::{CRC_64_REDIS, Crc, Table};
use memchr::memmem;
use tempfile::NamedTempFile;

const MODULE_RECORD: u8 = 0xF7;
const END_OF_FILE: u8 = 0xFF;
/// How the module's record starts: its id spells `lapse-ttl`, and the version in the id's last bytes is left out.
const SIGNATURE: [u8; 8] = [MODULE_RECORD, 0x81, 0x95, 0xAA, 0x6C, 0x7B, 0xEB, 0x6D];
const CHUNK: usize = 1 << 20;

static CHECKSUM: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);

#[derive(clap::Args)]
pub struct Args {
    /// A dump from a server with the module; it is only read
    #[arg(value_name = "IN.rdb")]
    input: PathBuf,
    /// The dump to write, which must not exist yet
    #[arg(value_name = "OUT.rdb")]
    output: PathBuf,
}

pub fn run(Args { input, output }: &Args) -> anyhow::Result<()> {
    ensure!(!output.exists(), "{} already exists: choose another name", output.display());
    let mut source = File::open(input).with_context(|| format!("cannot open {}", input.display()))?;
    let layout = Layout::of(&mut source).with_context(|| format!("cannot strip {}", input.display()))?;
    write_copy(&mut source, &layout, output).with_context(|| format!("cannot write {}", output.display()))?;
    match layout.record {
        Some(record) => println!(
            "Wrote {} without the Lapse record ({}). It has every key and field, and no field TTLs.",
            output.display(),
            ByteSize(record.end - record.start)
        ),
        None => println!("{} has no Lapse record: copied it to {} as it is.", input.display(), output.display()),
    }
    Ok(())
}

struct Layout {
    /// The length of all that the checksum covers.
    body: u64,
    record: Option<Range<u64>>,
}

impl Layout {
    fn of(file: &mut (impl Read + Seek)) -> anyhow::Result<Self> {
        let (body, stated_checksum) = check_framing(file)?;
        let mut checksum = CHECKSUM.digest();
        let mut candidates = Vec::new();
        // What is left of the previous chunk, in which a signature may begin, and then the current one.
        let mut window = Vec::new();
        let mut window_start = 0;
        for_each_chunk(file, 0..body, |chunk| {
            checksum.update(chunk);
            window.extend_from_slice(chunk);
            candidates.extend(memmem::find_iter(&window, &SIGNATURE).map(|at| window_start + at as u64));
            window_start += window.drain(..window.len().saturating_sub(SIGNATURE.len() - 1)).len() as u64;
            Ok(())
        })?;
        // Zero stands for `rdbchecksum no`.
        ensure!([0, checksum.finalize()].contains(&stated_checksum), "its checksum is wrong: the file is damaged");
        for start in candidates.into_iter().rev() {
            match record_at(file, start, body) {
                Ok(record) => return Ok(Self { body, record: Some(record) }),
                Err(error) if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Self { body, record: None })
    }
}

/// Returns the length before the checksum, and the checksum.
fn check_framing(file: &mut (impl Read + Seek)) -> anyhow::Result<(u64, u64)> {
    const SHORTEST: u64 = 18;
    let length = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    let is_rdb = length >= SHORTEST && matches!(&read_array(file)?, b"REDIS" | b"VALKE");
    ensure!(is_rdb, "it is not an RDB file");
    file.seek(SeekFrom::End(-9))?;
    match read_array::<9>(file)? {
        [END_OF_FILE, checksum @ ..] => Ok((length - 8, u64::from_le_bytes(checksum))),
        [.., b'\r', b'\n'] => bail!("it looks like an AOF: run SAVE on the server, and strip that dump"),
        _ => bail!("it is cut short"),
    }
}

/// The module record at `start`, provided that only other modules' records lie between it and the end of the body.
fn record_at(file: &mut (impl Read + Seek), start: u64, body: u64) -> io::Result<Range<u64>> {
    file.seek(SeekFrom::Start(start))?;
    let mut reader = BufReader::new(file).take(body - start);
    let mut end = None;
    loop {
        match (read_array(&mut reader)?, end) {
            ([MODULE_RECORD], _) => skip_module_record(&mut reader)?,
            ([END_OF_FILE], Some(end)) if reader.limit() == 0 => return Ok(start..end),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
        end.get_or_insert(body - reader.limit());
    }
}

/// Skips a module's id and its values, each of which has a type in front.
fn skip_module_record(reader: &mut impl Read) -> io::Result<()> {
    const END: u64 = 0;
    const SIGNED: u64 = 1;
    const UNSIGNED: u64 = 2;
    const FLOAT: u64 = 3;
    const DOUBLE: u64 = 4;
    const STRING: u64 = 5;
    read_length(reader)?;
    loop {
        let bytes = match read_length(reader)? {
            END => return Ok(()),
            SIGNED | UNSIGNED => read_length(reader).map(|_| 0)?,
            FLOAT => 4,
            DOUBLE => 8,
            STRING => read_string_header(reader)?,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        io::copy(&mut reader.by_ref().take(bytes), &mut io::sink())?;
    }
}

/// Returns how many bytes the string takes after its header.
fn read_string_header(reader: &mut impl Read) -> io::Result<u64> {
    match read_array(reader)? {
        [integer @ 0xC0..=0xC2] => Ok(1 << (integer - 0xC0)),
        // Compressed: the stored length, then the original one.
        [0xC3] => Ok([read_length(reader)?, read_length(reader)?][0]),
        first => read_length(&mut first.as_slice().chain(reader)),
    }
}

fn read_length(reader: &mut impl Read) -> io::Result<u64> {
    match read_array(reader)? {
        [short @ ..0x40] => Ok(short.into()),
        [high @ 0x40..0x80] => Ok(u16::from_be_bytes([high & 0x3F, read_array::<1>(reader)?[0]]).into()),
        [0x80] => Ok(u32::from_be_bytes(read_array(reader)?).into()),
        [0x81] => Ok(u64::from_be_bytes(read_array(reader)?)),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

fn read_array<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn for_each_chunk(
    file: &mut (impl Read + Seek),
    range: Range<u64>,
    mut visit: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    file.seek(SeekFrom::Start(range.start))?;
    let mut buffer = vec![0; CHUNK];
    for start in range.clone().step_by(CHUNK) {
        let chunk = &mut buffer[..(range.end - start).min(CHUNK as u64) as usize];
        file.read_exact(chunk)?;
        visit(chunk)?;
    }
    Ok(())
}

/// `output` appears only when it is whole and on disk, and is no more readable than the input.
fn write_copy(source: &mut File, layout: &Layout, output: &Path) -> io::Result<()> {
    let mut copy = NamedTempFile::new_in(std::path::absolute(output)?.with_file_name(""))?;
    let mut checksum = CHECKSUM.digest();
    let cut = layout.record.clone().unwrap_or_default();
    for kept in [0..cut.start, cut.end..layout.body] {
        for_each_chunk(source, kept, |chunk| {
            checksum.update(chunk);
            copy.write_all(chunk)
        })?;
    }
    copy.write_all(&checksum.finalize().to_le_bytes())?;
    copy.as_file().set_permissions(source.metadata()?.permissions())?;
    copy.as_file().sync_all()?;
    copy.persist_noclobber(output)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &[u8] = b"REDIS0009";

    fn record() -> Vec<u8> {
        [&SIGNATURE[..], b"\x94\x01\x02\x02\x02\x41\x00\x02\x80\0\0\0\0\x00"].concat()
    }

    fn find(parts: &[&[u8]]) -> Option<Range<u64>> {
        let file = [HEADER, &parts.concat(), &[END_OF_FILE], &[0; 8]].concat();
        let record = Layout::of(&mut io::Cursor::new(file)).unwrap().record;
        record.map(|record| record.start - HEADER.len() as u64..record.end - HEADER.len() as u64)
    }

    #[test]
    fn finds_a_record_that_straddles_two_chunks() {
        for padding in CHUNK - HEADER.len() - SIGNATURE.len()..=CHUNK - HEADER.len() {
            let start = padding as u64;
            assert_eq!(find(&[&vec![0; padding], &record()]), Some(start..start + record().len() as u64));
        }
    }

    #[test]
    fn finds_a_record_before_that_of_another_module() {
        let other =
            b"\xF7\x81anotheri\x02\x02\x01\x05\x03four\x04eight...\x05\x03abc\x05\xC1ab\x05\xC3\x02\x40\xFFab\x00";
        assert_eq!(find(&[&record(), other]), Some(0..record().len() as u64));
    }

    #[test]
    fn leaves_alone_a_value_that_holds_a_dump() {
        let value = [&record()[..], &[END_OF_FILE], &[0; 8]].concat();
        assert_eq!(find(&[&value]), None);
        let start = value.len() as u64;
        assert_eq!(find(&[&value, &record()]), Some(start..start + record().len() as u64));
    }
}
