//! Light mode's data in the form of etcd's database: a bbolt file whose `key` bucket maps revisions to records.

use std::hash::Hasher;

use anyhow::{Context as _, Result, ensure};
use prost::Message;

const PAGE_SIZE: usize = 4096;
const HEADER_SIZE: usize = 16;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
const META: u16 = 4;
/// The two meta pages come first, then the page that lists the buckets.
const BUCKETS_PAGE: usize = 2;
const FIRST_LEAF_PAGE: usize = 3;
const RECORDS_PER_LEAF: usize = 64;

/// One write. Its revision is its place among all writes, counted from 2.
#[derive(Message)]
pub(super) struct Record {
    #[prost(string, tag = "1")]
    pub(super) key: String,
    /// Empty for a deletion.
    #[prost(bytes = "vec", tag = "5")]
    pub(super) value: Vec<u8>,
}

pub(super) fn write(records: &[Record]) -> Vec<u8> {
    let mut entries = Vec::new();
    for (revision, record) in (2u64..).zip(records) {
        let tombstone: &[u8] = if record.value.is_empty() { b"t" } else { b"" };
        let key = [&revision.to_be_bytes()[..], b"_", &[0; 8], tombstone].concat();
        entries.push((key, record.encode_to_vec()));
    }
    let mut tree = Vec::new();
    let mut children = Vec::new();
    for chunk in entries.chunks(RECORDS_PER_LEAF) {
        let id = FIRST_LEAF_PAGE + tree.len() / PAGE_SIZE;
        children.push((chunk[0].0.as_slice(), id));
        tree.extend(leaf(id, 0, chunk));
    }
    let root = FIRST_LEAF_PAGE + tree.len() / PAGE_SIZE;
    tree.extend(if children.is_empty() { leaf(root, 0, &[]) } else { branch(root, &children) });
    let page_count = FIRST_LEAF_PAGE + tree.len() / PAGE_SIZE;
    let key_bucket = (b"key".to_vec(), [(root as u64).to_le_bytes(), [0; 8]].concat());
    let meta_bucket = (b"meta".to_vec(), [&[0; 16][..], &leaf(0, 0, &[])[..HEADER_SIZE]].concat());
    [meta(0, page_count), meta(1, page_count), leaf(BUCKETS_PAGE, 1, &[key_bucket, meta_bucket]), tree].concat()
}

/// Reads only what [`write`] wrote, whose leaves follow each other in order.
pub(super) fn read(file: &[u8]) -> Result<Vec<Record>> {
    let bytes = |at: usize, length: usize| file.get(at..at + length).context("the database is cut short");
    let number = |at: usize, length: usize| {
        bytes(at, length).map(|bytes| bytes.iter().rfold(0, |sum, byte| sum << 8 | usize::from(*byte)))
    };
    ensure!(number(8, 2)? == usize::from(META), "invalid database");
    let mut records = Vec::new();
    let mut page = FIRST_LEAF_PAGE * PAGE_SIZE;
    while page < file.len() && number(page + 8, 2)? == usize::from(LEAF) {
        for index in 0..number(page + 10, 2)? {
            let element = page + HEADER_SIZE + index * 16;
            // A restore appends a new list of buckets, whose elements have a flag.
            if number(element, 4)? != 0 {
                continue;
            }
            let value = element + number(element + 4, 4)? + number(element + 8, 4)?;
            records.push(Record::decode(bytes(value, number(element + 12, 4)?)?)?);
        }
        page += (1 + number(page + 12, 4)?) * PAGE_SIZE;
    }
    Ok(records)
}

fn meta(id: usize, page_count: usize) -> Vec<u8> {
    let (magic, version, flags) = (0xED0C_DAED_u32, 2, 0);
    let mut body = [magic, version, PAGE_SIZE as u32, flags].map(u32::to_le_bytes).concat();
    let (sequence, no_freelist, transaction) = (0, u64::MAX, id as u64);
    body.extend(
        [BUCKETS_PAGE as u64, sequence, no_freelist, page_count as u64, transaction].map(u64::to_le_bytes).concat(),
    );
    let mut checksum = fnv::FnvHasher::default();
    checksum.write(&body);
    body.extend(checksum.finish().to_le_bytes());
    page(id, META, 0, &body)
}

fn leaf(id: usize, flags: u32, entries: &[(Vec<u8>, Vec<u8>)]) -> Vec<u8> {
    let (mut elements, mut data) = (Vec::new(), Vec::<u8>::new());
    for (index, (key, value)) in entries.iter().enumerate() {
        let offset = (entries.len() - index) * 16 + data.len();
        elements.extend([flags, offset as u32, key.len() as u32, value.len() as u32].map(u32::to_le_bytes).concat());
        data.extend(key.iter().chain(value));
    }
    page(id, LEAF, entries.len(), &[elements, data].concat())
}

fn branch(id: usize, children: &[(&[u8], usize)]) -> Vec<u8> {
    let (mut elements, mut data) = (Vec::new(), Vec::<u8>::new());
    for (index, (key, child)) in children.iter().enumerate() {
        let offset = (children.len() - index) * 16 + data.len();
        elements.extend([offset as u32, key.len() as u32].map(u32::to_le_bytes).concat());
        elements.extend((*child as u64).to_le_bytes());
        data.extend(*key);
    }
    page(id, BRANCH, children.len(), &[elements, data].concat())
}

/// A page that is too long runs on into those after it.
fn page(id: usize, kind: u16, count: usize, body: &[u8]) -> Vec<u8> {
    let length = (HEADER_SIZE + body.len()).next_multiple_of(PAGE_SIZE);
    let overflow = (length / PAGE_SIZE - 1) as u32;
    let mut page = (id as u64).to_le_bytes().to_vec();
    page.extend([kind, count as u16].map(u16::to_le_bytes).concat());
    page.extend(overflow.to_le_bytes());
    page.extend(body);
    page.resize(length, 0);
    page
}
