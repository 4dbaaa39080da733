//! Setting keys in a small bucket of a bbolt file. Like bbolt itself, it appends a new root and changes no data page.

use std::collections::BTreeMap;

use super::{
    BUCKET_HEADER_SIZE, Damage, ELEMENT_SIZE, LEAF_PAGE, META_SIZE, PAGE_HEADER_SIZE, bucket, meta_checksum, open,
    read_tree, slice,
};

const META_PAGE: u16 = 4;
const IS_BUCKET: u32 = 1;
/// Tells bbolt to find the free pages by walking the tree, as it always does for etcd on Linux.
const NO_FREELIST: u64 = u64::MAX;

type Entries<'a> = BTreeMap<&'a [u8], &'a [u8]>;

/// Sets keys in a top-level bucket, and drops whatever follows the last page. An error leaves the file as it was.
pub(in crate::database) fn put(file: &mut Vec<u8>, name: &[u8], new: &[(&[u8], &[u8])]) -> Result<(), Damage> {
    let (pages, meta) = open(file)?;
    let mut entries: Entries<'_> = bucket(file, name)?.into_iter().map(|it| (it.key, it.value)).collect();
    entries.extend(new.iter().copied());
    let mut buckets: Entries<'_> =
        read_tree(pages, &meta, meta.root_page)?.into_iter().map(|it| (it.key, it.value)).collect();

    // A root page of zero says that the bucket's only page follows its header.
    let mut inline = slice(buckets.get(name).ok_or(Damage::NotADatabase)?, 0, BUCKET_HEADER_SIZE)?.to_vec();
    inline[..8].fill(0);
    inline.extend(leaf(0, 0, &entries)?);
    buckets.insert(name, &inline);
    let mut root = leaf(meta.page_count, IS_BUCKET, &buckets)?;
    let root_pages = root.len().div_ceil(meta.page_size);
    root[12..16].copy_from_slice(&narrow::<u32>(root_pages - 1)?.to_le_bytes());
    root.resize(root_pages * meta.page_size, 0);

    let mut body = meta.body;
    body[16..24].copy_from_slice(&(meta.page_count as u64).to_le_bytes());
    body[32..40].copy_from_slice(&NO_FREELIST.to_le_bytes());
    body[40..48].copy_from_slice(&((meta.page_count + root_pages) as u64).to_le_bytes());
    let checksum = meta_checksum(&body);

    file.truncate(pages.len());
    file.reserve_exact(root.len());
    file.extend(root);
    for (id, page) in file.chunks_exact_mut(meta.page_size).take(2).enumerate() {
        let (start, _) = page.split_at_mut(PAGE_HEADER_SIZE + META_SIZE + checksum.len());
        start.copy_from_slice(&[&header(id, META_PAGE, 0)[..], &body, &checksum].concat());
    }
    Ok(())
}

fn leaf(id: usize, flags: u32, entries: &Entries<'_>) -> Result<Vec<u8>, Damage> {
    let mut page = header(id, LEAF_PAGE as u16, narrow(entries.len())?);
    let mut data: Vec<u8> = Vec::new();
    for (index, (key, value)) in entries.iter().enumerate() {
        // An element's position is counted from the element itself.
        let position = (entries.len() - index) * ELEMENT_SIZE + data.len();
        for field in [flags, narrow(position)?, narrow(key.len())?, narrow(value.len())?] {
            page.extend(field.to_le_bytes());
        }
        data.extend(key.iter().chain(*value));
    }
    page.extend(data);
    Ok(page)
}

fn header(id: usize, kind: u16, count: u16) -> Vec<u8> {
    [&(id as u64).to_le_bytes()[..], &kind.to_le_bytes(), &count.to_le_bytes(), &[0; 4]].concat()
}

fn narrow<T: TryFrom<usize>>(number: usize) -> Result<T, Damage> {
    T::try_from(number).map_err(|_| Damage::BadPage)
}
