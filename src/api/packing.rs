//! Taking a request's message out of its frame and its compression.

use std::io::Read;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::HeaderMap;

use crate::base::{Error, Result};

/// A gRPC message starts with whether it is compressed, and its length.
pub const FRAME_HEADER: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// The body is the message.
    None,
    Grpc,
    /// A gRPC frame in base64, as gRPC-Web may send.
    Text,
}

pub fn too_large(limit: usize) -> Error {
    let limit = if limit >= 1 << 20 {
        format!("{} MiB", limit >> 20)
    } else {
        format!("{} KiB", limit >> 10)
    };
    Error::Exhausted(format!("the request is larger than the limit of {limit}"))
}

pub fn frame(message: &[u8]) -> Bytes {
    complete([&[0; FRAME_HEADER], message].concat())
}

/// Fills in the header at the start of `frame`.
pub fn complete(mut frame: Vec<u8>) -> Bytes {
    let length = (frame.len() - FRAME_HEADER) as u32;
    frame[1..FRAME_HEADER].copy_from_slice(&length.to_be_bytes());
    frame.into()
}

/// A message whose size is known, and which may still be compressed.
pub struct Packed {
    bytes: Bytes,
    is_gzipped: bool,
    /// Unpacked. gzip states it at the end, so a request is charged or refused before any work is done.
    pub size: usize,
}

impl Packed {
    pub fn new(mut bytes: Bytes, framing: Framing, headers: &HeaderMap) -> Result<Self> {
        if framing == Framing::Text {
            bytes =
                STANDARD.decode(bytes).map_err(|_| Error::invalid("body", "is not base64"))?.into();
        }
        let (header, is_compressed) = match (framing, &bytes[..]) {
            (Framing::None, _) => (
                "Content-Encoding",
                headers.get("content-encoding").is_some_and(|name| name != "identity"),
            ),
            (_, &[flag @ 0..=1, a, b, c, d, ref rest @ ..])
                if u32::from_be_bytes([a, b, c, d]) as usize == rest.len() =>
            {
                bytes = bytes.slice(FRAME_HEADER..);
                ("grpc-encoding", flag == 1)
            }
            _ => return Err(Error::invalid("body", "is not one gRPC message")),
        };
        if is_compressed && headers.get(header).is_none_or(|name| name != "gzip") {
            return Err(Error::invalid(header, "may only be gzip"));
        }
        let stated = bytes
            .last_chunk()
            .filter(|_| is_compressed)
            .map(|size| u32::from_le_bytes(*size) as usize);
        Ok(Self { size: stated.unwrap_or(bytes.len()), is_gzipped: is_compressed, bytes })
    }

    /// The memory that unpacking it takes. Fails if its size is past `limit`.
    pub fn extra_bytes(&self, limit: usize) -> Result<usize> {
        match self.size {
            size if size > limit => Err(too_large(limit)),
            size => Ok(if self.is_gzipped { size } else { 0 }),
        }
    }

    pub fn unpack(self) -> Result<Bytes> {
        if !self.is_gzipped {
            return Ok(self.bytes);
        }
        let mut message = Vec::with_capacity(self.size + 1);
        let mut reader =
            flate2::bufread::GzDecoder::new(&self.bytes[..]).take(self.size as u64 + 1);
        match reader.read_to_end(&mut message) {
            Ok(size) if size == self.size => Ok(message.into()),
            _ => Err(Error::invalid("body", "is not valid gzip")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_message_unpacks_only_to_the_size_that_was_charged(message: Vec<u8>, stated in 0..200u32) {
            let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            packer.write_all(&message).unwrap();
            let honest = packer.finish().unwrap();
            let headers = HeaderMap::from_iter([(http::header::CONTENT_ENCODING, "gzip".parse().unwrap())]);
            let unpack = |bytes: Vec<u8>| Packed::new(bytes.into(), Framing::None, &headers)?.unpack();
            let forged = unpack([&honest[..honest.len() - 4], &stated.to_le_bytes()].concat());
            prop_assert_eq!(forged.is_ok(), stated as usize == message.len());
            prop_assert_eq!(unpack(honest).unwrap(), message);
        }
    }
}
