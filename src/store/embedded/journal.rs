//! Telling a torn end of fjall's journal from damage to what was synced.
//!
//! Left to itself, fjall refuses some torn ends, and silently drops all that follows some damage.
//! Only the file `synced` can tell the two apart: it says how far the journal must reach.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

const MARK_FILE: &str = "synced";

/// The journal with this number held a batch with at least this sequence number.
#[derive(Clone, Copy, Default)]
struct Position {
    journal: u64,
    sequence: u64,
}

impl Position {
    fn encode(self) -> Vec<u8> {
        let body = [self.journal, self.sequence].map(u64::to_le_bytes).concat();
        [&body[..], &xxh3_64(&body).to_le_bytes()].concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let ([journal, sequence, _], []) = bytes.as_chunks() else { return None };
        let [journal, sequence] = [*journal, *sequence].map(u64::from_le_bytes);
        Some(Self { journal, sequence }).filter(|position| position.encode() == bytes)
    }
}

/// Syncs the journal, and writes the file `synced`. That is not synced itself, since an older mark is still true.
///
/// It has the journal open itself, since fjall's own sync would hold up every write.
pub struct JournalSync {
    folder: PathBuf,
    mark: File,
    /// The newest journal that it knows of, with its number.
    journal: Mutex<(u64, Arc<File>)>,
    /// The last write, unless a sync has begun since.
    written: Mutex<Option<Position>>,
}

impl JournalSync {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let mark = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(folder.join(MARK_FILE))?;
        let number = journals(folder)?.pop().unwrap_or(0);
        let journal = File::open(journal_path(folder, number))?;
        // What a process that died has left may be unsynced, and yet be read from now on.
        journal.sync_data()?;
        Ok(Self {
            folder: folder.into(),
            mark,
            journal: Mutex::new((number, Arc::new(journal))),
            written: Mutex::default(),
        })
    }

    /// Runs `write`, which returns the sequence number of its batch.
    pub fn note_write(&self, write: impl FnOnce() -> io::Result<u64>) -> io::Result<()> {
        let journal = self.journal.lock().0;
        let sequence = write()?;
        *self.written.lock() = Some(Position { journal, sequence });
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        let Some(position) = self.written.lock().take() else { return Ok(()) };
        let known = self.journal.lock().0;
        if journal_path(&self.folder, known + 1).exists()
            || !journal_path(&self.folder, known).exists()
        {
            let number = journals(&self.folder)?.pop().unwrap_or(known);
            *self.journal.lock() =
                (number, Arc::new(File::open(journal_path(&self.folder, number))?));
        }
        let journal = self.journal.lock().1.clone();
        journal.sync_data()?;
        let _ = self.mark.write_all_at(&position.encode(), 0);
        Ok(())
    }
}

fn journal_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number}.jnl"))
}

/// The numbers of the journals, in order. All but the last were synced whole before the next began.
fn journals(folder: &Path) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let name = entry?.file_name();
        numbers
            .extend(name.to_str().and_then(|name| name.strip_suffix(".jnl")?.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// Cuts off a torn end, and any batch from `failed_from` on. If something that was synced is
/// damaged, it fails and changes nothing.
pub fn repair(folder: &Path, failed_from: Option<u64>) -> io::Result<()> {
    let mark_path = folder.join(MARK_FILE);
    let mark = std::fs::read(&mark_path).ok().and_then(|bytes| Position::decode(&bytes));
    let damaged = |number| {
        io::Error::other(format!(
            "the journal {} is damaged, and has lost data that was acknowledged; restore a backup \
             into an empty data directory, or, to start with only what came before the damage, \
             keep a copy of this directory and delete {}",
            journal_path(folder, number).display(),
            mark_path.display()
        ))
    };
    let (numbers, mut cuts) = (journals(folder)?, Vec::new());
    if let Some(mark) = mark.filter(|mark| numbers.last() < Some(&mark.journal)) {
        return Err(damaged(mark.journal));
    }
    for &number in &numbers {
        let file = File::options().read(true).write(true).open(journal_path(folder, number))?;
        let mut reader = BufReader::with_capacity(1 << 16, &file);
        let (length, last) = intact_part(&mut reader, failed_from)?;
        let is_whole = match mark {
            None => true,
            Some(_) if numbers.last() != Some(&number) => is_blank_from(&mut reader, length)?,
            Some(mark) => last >= Some(mark.sequence) || (last.is_none() && mark.journal < number),
        };
        if !is_whole {
            return Err(damaged(number));
        }
        cuts.push((file, length));
    }
    cuts.iter().try_for_each(|(file, length)| file.set_len(*length))
}

/// The length of the intact batches at the start, and the sequence number of the last of them.
fn intact_part(
    reader: &mut impl BufRead,
    failed_from: Option<u64>,
) -> io::Result<(u64, Option<u64>)> {
    let (mut length, mut last) = (0, None);
    loop {
        match read_batch(reader) {
            Ok(Some((size, sequence))) if failed_from.is_none_or(|first| sequence < first) => {
                (length, last) = (length + size, Some(sequence));
            }
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
            _ => return Ok((length, last)),
        }
    }
}

/// A journal is made at its full length, filled with zeros.
fn is_blank_from(reader: &mut (impl BufRead + Seek), start: u64) -> io::Result<bool> {
    reader.seek(io::SeekFrom::Start(start))?;
    Ok(reader.bytes().find(|byte| !matches!(byte, Ok(0))).transpose()?.is_none())
}

/// The size and sequence number of the next batch, if it is intact. This is fjall's format 3: a start
/// with the number of items, the items, and an end with their checksum.
fn read_batch(reader: &mut impl BufRead) -> io::Result<Option<(u64, u64)>> {
    let [1, a, b, c, d, sequence @ ..] = read::<13>(reader)? else { return Ok(None) };
    let (mut checksum, mut size) = (Xxh3::new(), 2 * 13);
    for _ in 0..u32::from_le_bytes([a, b, c, d]) {
        let head = read::<21>(reader)?;
        let [2, .., k0, k1, _, _, _, _, v0, v1, v2, v3] = head else { return Ok(None) };
        let mut left =
            u16::from_le_bytes([k0, k1]) as usize + u32::from_le_bytes([v0, v1, v2, v3]) as usize;
        size += (head.len() + left) as u64;
        checksum.update(&head);
        while left > 0 {
            let buffered = reader.fill_buf()?;
            let taken = buffered.len().min(left);
            if taken == 0 {
                return Ok(None);
            }
            checksum.update(&buffered[..taken]);
            reader.consume(taken);
            left -= taken;
        }
    }
    let [3, stated @ .., b'F', b'J', b'L', 3] = read::<13>(reader)? else { return Ok(None) };
    Ok((u64::from_le_bytes(stated) == checksum.digest())
        .then(|| (size, u64::from_le_bytes(sequence))))
}

fn read<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes)
}
