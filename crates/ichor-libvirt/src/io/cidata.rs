//! The volume from which Talos's nocloud platform reads its config. It is made in memory, as it holds the keys.
//!
//! It is plain ISO 9660 of at least 1 MiB, with a label that is padded with spaces: some releases of Talos miss a
//! smaller one, a label padded with zeros, or VFAT.

use crate::plan::Seed;

const SECTOR: usize = 2048;
const SMALLEST: usize = 1 << 20;
const DESCRIPTOR: usize = 16;
const PATH_TABLES: [usize; 2] = [18, 19];
const ROOT: usize = 20;

pub(super) fn volume(seed: &Seed) -> Vec<u8> {
    let meta_data = format!("instance-id: \"{0}\"\nlocal-hostname: \"{0}\"\n", seed.hostname);
    let config = seed.config.as_ref().map(|config| config.to_yaml());
    // Without network-config, Talos ignores meta-data. Without user-data, it waits in maintenance mode.
    let mut files = vec![("META-DATA.;1", meta_data.as_str()), ("NETWORK-CONFIG.;1", "version: 2\n")];
    files.extend(config.as_deref().map(|config| ("USER-DATA.;1", config)));
    iso(&files)
}

/// `files` are sorted by name, and few enough for one sector of directory.
fn iso(files: &[(&str, &str)]) -> Vec<u8> {
    let mut directory = [record(&[0], ROOT, SECTOR, true), record(&[1], ROOT, SECTOR, true)].concat();
    let mut contents = Vec::new();
    for (name, text) in files {
        directory.extend(record(name.as_bytes(), ROOT + 1 + contents.len() / SECTOR, text.len(), false));
        contents.extend(text.as_bytes());
        contents.resize(contents.len().next_multiple_of(SECTOR), 0);
    }
    let length = ((ROOT + 1) * SECTOR + contents.len()).max(SMALLEST);
    let root = ROOT as u32;
    let mut image = Vec::with_capacity(length);
    for (sector, bytes) in [
        (DESCRIPTOR, descriptor(length / SECTOR)),
        (DESCRIPTOR + 1, b"\xffCD001\x01".to_vec()),
        (PATH_TABLES[0], [&[1, 0][..], &root.to_le_bytes(), &[1, 0, 0, 0]].concat()),
        (PATH_TABLES[1], [&[1, 0][..], &root.to_be_bytes(), &[0, 1, 0, 0]].concat()),
        (ROOT, directory),
        (ROOT + 1, contents),
    ] {
        image.resize(sector * SECTOR, 0);
        image.extend(bytes);
    }
    image.resize(length, 0);
    image
}

fn descriptor(sectors: usize) -> Vec<u8> {
    const PATH_TABLE_LENGTH: usize = 10;
    let no_date = b"0000000000000000\0";
    let parts: [&[u8]; _] = [
        b"\x01CD001\x01\0",
        &[b' '; 32],
        b"CIDATA                          ",
        &[0; 8],
        &both_ways(sectors),
        &[0; 32],
        // One volume in the set, this is the first, and its sectors have 2,048 bytes.
        &[1, 0, 0, 1, 1, 0, 0, 1, 0, 8, 8, 0],
        &both_ways(PATH_TABLE_LENGTH),
        &(PATH_TABLES[0] as u32).to_le_bytes(),
        &[0; 4],
        &(PATH_TABLES[1] as u32).to_be_bytes(),
        &[0; 4],
        &record(&[0], ROOT, SECTOR, true),
        // The set, publisher, preparer and application, and three files about the volume.
        &[b' '; 4 * 128 + 3 * 37],
        &no_date.repeat(4),
        &[1],
    ];
    parts.concat()
}

fn record(name: &[u8], sector: usize, length: usize, is_directory: bool) -> Vec<u8> {
    const START_OF_1970: [u8; 7] = [70, 1, 1, 0, 0, 0, 0];
    let size = (33 + name.len()).next_multiple_of(2);
    let kind = [if is_directory { 2 } else { 0 }, 0, 0, 1, 0, 0, 1, name.len() as u8];
    let mut record =
        [&[size as u8, 0][..], &both_ways(sector), &both_ways(length), &START_OF_1970, &kind, name].concat();
    record.resize(size, 0);
    record
}

fn both_ways(number: usize) -> Vec<u8> {
    let number = u32::try_from(number).unwrap_or(u32::MAX);
    [number.to_le_bytes(), number.to_be_bytes()].concat()
}
