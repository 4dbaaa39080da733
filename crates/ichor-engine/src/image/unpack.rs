//! Detecting a file's format from its content, and decompressing it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use ichor_spec::ImageFormat;
use ichor_talos_config::ByteSize;
use ruzstd::decoding::StreamingDecoder;

use super::{Meter, failed};

const BLOCK: usize = 1 << 16;
static ZEROS: [u8; BLOCK] = [0; BLOCK];

/// Returns `original` itself if it is not compressed.
pub(super) fn unpack(original: &Path, unpacked: &Path, meter: &Meter) -> Result<PathBuf, String> {
    let file = File::open(original).map_err(failed(original))?;
    let total = file.metadata().map_err(failed(original))?.len();
    let mut input = BufReader::with_capacity(BLOCK, Metered { file, done: 0, total, meter });
    let unpacker: fn(&mut dyn BufRead, &mut File) -> io::Result<()> =
        match input.fill_buf().map_err(failed(original))? {
            [0x1f, 0x8b, ..] => |input, output| copy_sparse(flate2::bufread::MultiGzDecoder::new(input), output),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => {
                |input, output| copy_sparse(lzma_rust2::XzReader::new(input, true), output)
            }
            [0x28, 0xb5, 0x2f, 0xfd, ..] => |input, output| {
                // A decoder reads one frame.
                while !input.fill_buf()?.is_empty() {
                    copy_sparse(StreamingDecoder::new(&mut *input).map_err(io::Error::other)?, output)?;
                }
                Ok(())
            },
            _ => return Ok(original.to_owned()),
        };
    let part = unpacked.with_extension("unpacking");
    let mut write = || {
        let mut output = File::create(&part)?;
        unpacker(&mut input, &mut output)?;
        let length = output.stream_position()?;
        output.set_len(length)?;
        output.sync_all()?;
        fs::rename(&part, unpacked)
    };
    write().map(|()| unpacked.to_owned()).map_err(|error| {
        let _ = fs::remove_file(&part);
        format!("it cannot be unpacked: {error}")
    })
}

/// A disk image is mostly zeros, which are left as holes.
fn copy_sparse(mut input: impl Read, output: &mut File) -> io::Result<()> {
    let mut block = Vec::with_capacity(BLOCK);
    loop {
        block.clear();
        match input.by_ref().take(BLOCK as u64).read_to_end(&mut block)? {
            0 => return Ok(()),
            BLOCK if block == ZEROS => drop(output.seek(SeekFrom::Current(BLOCK as i64))?),
            _ => output.write_all(&block)?,
        }
    }
}

struct Metered<'a> {
    file: File,
    done: u64,
    total: u64,
    meter: &'a Meter,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.done += length as u64;
        self.meter.set("unpacking", self.done, Some(self.total));
        Ok(length)
    }
}

/// The format, the size of the disk in the file, and the file's length.
pub(super) fn examine(path: &Path, is_iso: bool) -> Result<(ImageFormat, ByteSize, u64), String> {
    let mut head = Vec::new();
    let file = File::open(path).map_err(failed(path))?;
    let length = file.metadata().map_err(failed(path))?.len();
    file.take(BLOCK as u64).read_to_end(&mut head).map_err(failed(path))?;
    let has = |at: usize, magic: &[u8]| head.get(at..).is_some_and(|rest| rest.starts_with(magic));
    let number = |at: usize| head.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |it| u64::from_be_bytes(*it));
    // The bit for an external data file is in a field that version 2 lacks.
    let needs_other_files = number(8) != 0 || (has(4, &[0, 0, 0, 3]) && number(72) & 4 != 0);
    match (has(0x8001, b"CD001"), is_iso) {
        (true, true) => Ok((ImageFormat::Iso, ByteSize(length), length)),
        (_, true) => Err("its name ends in `.iso`, but it is not an ISO".to_owned()),
        _ if has(0, b"QFI\xfb") && needs_other_files => {
            Err("it refers to other files; flatten it with `qemu-img convert`".to_owned())
        }
        _ if has(0, b"QFI\xfb") => Ok((ImageFormat::Qcow2, ByteSize(number(24)), length)),
        (true, false) => Err("it is an ISO, so its name must end in `.iso`".to_owned()),
        _ if has(510, &[0x55, 0xaa]) => Ok((ImageFormat::Raw, ByteSize(length), length)),
        _ => Err("it is not a raw or qcow2 disk image".to_owned()),
    }
}
