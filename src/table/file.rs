//! Reading a whole file as text.

use std::io::Read;
use std::path::Path;

use super::workbook;
use crate::base::{Error, Result, require};

const FILE_BYTES: u64 = 256 << 20;

/// Of a file, or of standard input for `-`.
fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let unreadable =
        |error: std::io::Error| Error::invalid("file", format!("cannot be read: {error}"));
    let fits = |size: u64| {
        require(size <= FILE_BYTES, "file", || {
            "is larger than the limit of 256 MiB; split it, or leave out columns".into()
        })
    };
    let file = std::fs::File::open(if path == "-" { Path::new("/dev/stdin") } else { path })
        .map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    fits(size)?;
    let mut bytes = Vec::with_capacity(size as usize);
    fits(file.take(FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64)
        .map(|()| bytes)
}

pub fn read_text(path: &Path) -> Result<String> {
    read_bytes(path).map(|bytes| auto_encoder::auto_encode_bytes(&bytes))
}

/// The text of a file in any encoding, or a sheet of a workbook as CSV.
///
/// # Errors
///
/// Says why the file cannot be read, or which sheets it has.
pub fn read_table(path: &Path, sheet: Option<&str>) -> Result<String> {
    let bytes = read_bytes(path)?;
    if workbook::is_one(&bytes) {
        return workbook::as_csv(&bytes, sheet, FILE_BYTES);
    }
    require(sheet.is_none(), "file", || "is no workbook, so it has no --sheet".into())?;
    Ok(auto_encoder::auto_encode_bytes(&bytes))
}
