//! The file that says which format a data directory is in.

use std::io::{self, Write};
use std::path::Path;

use crate::store::schema::{FORMAT, is_current_format};

const FILE: &str = "FORMAT";

/// Whether the directory is marked with this format rather than an older one, or `None` if it is
/// new. Fails for a newer format.
pub fn read(directory: &Path) -> io::Result<Option<bool>> {
    match std::fs::read_to_string(directory.join(FILE)) {
        Ok(marker) => is_current_format(&marker).map(Some).map_err(io::Error::other),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Marks it with this format, atomically and durably. From then on an older banditd refuses it.
pub fn write(directory: &Path) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    writeln!(file, "{FORMAT}")?;
    file.as_file().sync_all()?;
    file.persist(directory.join(FILE))?;
    std::fs::File::open(directory)?.sync_all()
}
