use std::fs;
use std::process::Command;

use ichor_spec::ImageFormat::{Iso, Qcow2, Raw};

use super::Meter;
use super::unpack::{examine, unpack};

/// Zeros, but for these bytes at these places.
fn image(parts: &[(usize, &[u8])]) -> Vec<u8> {
    let mut image = vec![0; 1 << 20];
    parts.iter().for_each(|(at, bytes)| image[*at..][..bytes.len()].copy_from_slice(bytes));
    image
}

#[test]
fn an_image_is_known_by_its_content() {
    let (qcow2, boots, iso) = ((0, &b"QFI\xfb\0\0\0\x03"[..]), (510, &b"\x55\xaa"[..]), (0x8001, &b"CD001"[..]));
    for (content, is_iso, expected) in [
        (image(&[qcow2, (27, &[1])]), false, Ok((Qcow2, 1 << 32))),
        (image(&[boots]), false, Ok((Raw, 1 << 20))),
        (image(&[boots, iso]), true, Ok((Iso, 1 << 20))),
        (image(&[boots, iso]), false, Err("must end in `.iso`")),
        (image(&[boots]), true, Err("is not an ISO")),
        (image(&[qcow2, (15, &[200])]), false, Err("other files")),
        (image(&[qcow2, (79, &[4])]), false, Err("other files")),
        (b"<html>Please log in</html>".to_vec(), false, Err("not a raw or qcow2")),
        (Vec::new(), false, Err("not a raw or qcow2")),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, content).unwrap();
        match (examine(file.path(), is_iso), expected) {
            (Ok((format, size, _)), Ok(expected)) => assert_eq!((format, size.bytes()), expected),
            (Err(reason), Err(expected)) => assert!(reason.contains(expected), "{reason}"),
            (found, expected) => panic!("{found:?}, not {expected:?}"),
        }
    }
}

#[test]
fn every_part_of_a_packed_image_is_unpacked_and_a_cut_one_is_refused() {
    for program in ["gzip", "xz", "zstd"].into_iter().filter_map(ichor_test_support::tool) {
        let folder = tempfile::tempdir().unwrap();
        let [plain, packed, unpacked] = ["plain", "packed", "unpacked"].map(|name| folder.path().join(name));
        let content = image(&[(510, b"\x55\xaa"), (500_000, b"data")]);
        fs::write(&plain, &content).unwrap();
        let once = Command::new(&program).arg("-c").arg(&plain).output().unwrap().stdout;

        fs::write(&packed, &once[..once.len() - 10]).unwrap();
        assert!(unpack(&packed, &unpacked, &Meter::default()).is_err() && !unpacked.exists(), "{program:?}");
        fs::write(&packed, once.repeat(2)).unwrap();
        let path = unpack(&packed, &unpacked, &Meter::default()).unwrap();
        assert!(fs::read(path).unwrap() == content.repeat(2), "{program:?}");
    }
}
