//! The backup file, which is the same for every store.
//!
//! It is [`MAGIC`], the format's number as a byte, frames, and the BLAKE3 hash of all that. A frame
//! is its length as four little-endian bytes, and then a record that lists keys and their records.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Take};

use super::format::{FORMAT, too_new};
use super::{Collection, Key, Records, record, v2};
use crate::base::{Error, Result};

const MAGIC: &[u8] = b"banditd backup\n";
const HEADER_BYTES: u64 = MAGIC.len() as u64 + 1;

fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::invalid("backup", reason.to_string())
}

/// Makes the bytes of a backup, a piece at a time.
pub struct BackupWriter(blake3::Hasher);

impl BackupWriter {
    /// Also returns the bytes that the file starts with.
    pub fn start() -> (Self, Vec<u8>) {
        let (mut hasher, header) = (blake3::Hasher::new(), [MAGIC, &[FORMAT]].concat());
        hasher.update(&header);
        (Self(hasher), header)
    }

    pub fn frame(&mut self, records: Records) -> Result<Vec<u8>> {
        let entry = |(key, value): (Key, Vec<u8>)| v2::BackupRecord {
            collection: key.collection.name().into(),
            key: key.bytes.into_vec(),
            value,
        };
        let body =
            record::encode(&v2::BackupFrame { records: records.into_iter().map(entry).collect() });
        let length = u32::try_from(body.len()).map_err(damaged)?;
        let frame = [&length.to_le_bytes(), &body[..]].concat();
        self.0.update(&frame);
        Ok(frame)
    }

    /// The bytes that the file ends with.
    pub fn finish(self) -> [u8; blake3::OUT_LEN] {
        self.0.finalize().into()
    }
}

/// Reads the frames of a backup that is known to be whole.
pub struct BackupReader(Take<BufReader<File>>);

impl BackupReader {
    /// Reads the whole file once, to check it.
    pub fn open(mut file: File) -> Result<Self> {
        let mut header = Vec::new();
        file.rewind()
            .and_then(|()| (&file).take(HEADER_BYTES).read_to_end(&mut header))
            .map_err(damaged)?;
        match header.strip_prefix(MAGIC) {
            Some([1..=FORMAT]) => {}
            Some([format]) => {
                return Err(damaged(format!("is in format {format}; run a newer banditd")));
            }
            _ => return Err(damaged("is not a file that `banditd backup` wrote")),
        }
        let length = file.metadata().map_err(damaged)?.len().saturating_sub(blake3::OUT_LEN as u64);
        let mut check = || -> io::Result<bool> {
            let (mut hasher, mut stated) = (blake3::Hasher::new(), Vec::new());
            file.rewind()?;
            hasher.update_reader((&file).take(length))?;
            file.read_to_end(&mut stated)?;
            file.seek(io::SeekFrom::Start(HEADER_BYTES))?;
            Ok(hasher.finalize() == stated[..])
        };
        match check().map_err(damaged)? {
            true => Ok(Self(BufReader::new(file).take(length.saturating_sub(HEADER_BYTES)))),
            false => Err(damaged("is truncated or damaged: its checksum does not match")),
        }
    }

    pub fn next_frame(&mut self) -> Result<Option<Records>> {
        let mut read = |length: u64| {
            let mut bytes = Vec::new();
            self.0.by_ref().take(length).read_to_end(&mut bytes).map(|_| bytes).map_err(damaged)
        };
        let Ok(length) = read(4)?.try_into().map(u32::from_le_bytes) else { return Ok(None) };
        let (frame, _) = record::decode::<v2::BackupFrame>(&read(length.into())?)?;
        let entry = |v2::BackupRecord { collection, key, value }| {
            let known = Collection::ALL.into_iter().find(|known| known.name() == collection);
            Ok((Key { collection: known.ok_or_else(too_new)?, bytes: key.into() }, value))
        };
        frame.records.into_iter().map(entry).collect::<Result<_>>().map(Some)
    }
}
