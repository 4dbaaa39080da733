//! Reading one bucket of a bbolt file, which is how etcd keeps its data on disk.

mod put;

use std::hash::Hasher;

pub(super) use put::put;

const MAGIC: usize = 0xED0C_DAED;
const SMALLEST_PAGE_SIZE: usize = 512;
const USUAL_PAGE_SIZE: usize = 4096;
const PAGE_HEADER_SIZE: usize = 16;
/// The length of a meta page's fields, without the checksum that follows them.
const META_SIZE: usize = 56;
const ELEMENT_SIZE: usize = 16;
const BUCKET_HEADER_SIZE: usize = 16;
const BRANCH_PAGE: usize = 1;
const LEAF_PAGE: usize = 2;

/// Why a file cannot be read as a database.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Damage {
    #[error("it is not an etcd database")]
    NotADatabase,
    #[error("it is truncated")]
    Truncated,
    #[error("its pages are damaged")]
    BadPage,
}

pub(super) struct Entry<'a> {
    pub(super) key: &'a [u8],
    pub(super) value: &'a [u8],
}

/// One of the two meta pages at the start of the file, each of which describes a transaction.
struct Meta {
    page_size: usize,
    root_page: usize,
    page_count: usize,
    transaction: usize,
    body: [u8; META_SIZE],
}

/// The entries of a top-level bucket, in the order of their keys.
pub(super) fn bucket<'a>(file: &'a [u8], name: &[u8]) -> Result<Vec<Entry<'a>>, Damage> {
    let (file, meta) = open(file)?;
    let buckets = read_tree(file, &meta, meta.root_page)?;
    let bucket = buckets.iter().find(|entry| entry.key == name).ok_or(Damage::NotADatabase)?.value;
    match number(bucket, 0, 8)? {
        // A small bucket has its only page right behind its header.
        0 => read_leaf(bucket.get(BUCKET_HEADER_SIZE..).ok_or(Damage::BadPage)?),
        root_page => read_tree(file, &meta, root_page),
    }
}

/// The pages that are in use, and the last transaction.
fn open(file: &[u8]) -> Result<(&[u8], Meta), Damage> {
    let first = read_meta(file);
    let second = file.get(first.as_ref().map_or(USUAL_PAGE_SIZE, |meta| meta.page_size)..).and_then(read_meta);
    let meta = first.into_iter().chain(second).max_by_key(|meta| meta.transaction).ok_or(Damage::NotADatabase)?;
    let pages = slice(file, 0, meta.page_count.saturating_mul(meta.page_size)).map_err(|_| Damage::Truncated)?;
    Ok((pages, meta))
}

/// `None` for a page that was being written when the power went, or that is something else.
fn read_meta(page: &[u8]) -> Option<Meta> {
    let (body, rest) = page.get(PAGE_HEADER_SIZE..)?.split_first_chunk::<META_SIZE>()?;
    if number(body, 0, 4).ok()? != MAGIC || !rest.starts_with(&meta_checksum(body)) {
        return None;
    }
    Some(Meta {
        page_size: number(body, 8, 4).ok().filter(|size| *size >= SMALLEST_PAGE_SIZE)?,
        root_page: number(body, 16, 8).ok()?,
        page_count: number(body, 40, 8).ok()?,
        transaction: number(body, 48, 8).ok()?,
        body: *body,
    })
}

fn meta_checksum(body: &[u8; META_SIZE]) -> [u8; 8] {
    let mut checksum = fnv::FnvHasher::default();
    checksum.write(body);
    checksum.finish().to_le_bytes()
}

fn read_tree<'a>(file: &'a [u8], meta: &Meta, root_page: usize) -> Result<Vec<Entry<'a>>, Damage> {
    let mut entries = Vec::new();
    let mut is_visited = vec![false; meta.page_count];
    let mut to_visit = vec![root_page];
    while let Some(id) = to_visit.pop() {
        // A cycle among the pages would make this loop endless.
        if is_visited.get(id) != Some(&false) {
            return Err(Damage::BadPage);
        }
        is_visited[id] = true;
        let start = id * meta.page_size;
        let overflow_pages = number(file, start + 12, 4)?;
        let page = slice(file, start, (overflow_pages + 1).saturating_mul(meta.page_size))?;
        if number(page, 0, 8)? != id {
            return Err(Damage::BadPage);
        }
        if number(page, 8, 2)? == BRANCH_PAGE {
            for index in (0..number(page, 10, 2)?).rev() {
                to_visit.push(number(page, PAGE_HEADER_SIZE + index * ELEMENT_SIZE + 8, 8)?);
            }
        } else {
            entries.extend(read_leaf(page)?);
        }
    }
    Ok(entries)
}

fn read_leaf(page: &[u8]) -> Result<Vec<Entry<'_>>, Damage> {
    if number(page, 8, 2)? != LEAF_PAGE {
        return Err(Damage::BadPage);
    }
    let mut entries = Vec::new();
    for index in 0..number(page, 10, 2)? {
        let element = PAGE_HEADER_SIZE + index * ELEMENT_SIZE;
        let key_start = element + number(page, element + 4, 4)?;
        let key = slice(page, key_start, number(page, element + 8, 4)?)?;
        let value = slice(page, key_start + key.len(), number(page, element + 12, 4)?)?;
        entries.push(Entry { key, value });
    }
    Ok(entries)
}

fn slice(bytes: &[u8], start: usize, length: usize) -> Result<&[u8], Damage> {
    bytes.get(start..).and_then(|rest| rest.get(..length)).ok_or(Damage::BadPage)
}

/// bbolt writes numbers in its machine's order, which is little-endian on all that Talos runs on.
fn number(bytes: &[u8], start: usize, length: usize) -> Result<usize, Damage> {
    let mut padded = [0; 8];
    padded[..length].copy_from_slice(slice(bytes, start, length)?);
    usize::try_from(u64::from_le_bytes(padded)).map_err(|_| Damage::BadPage)
}
