//! A database's revision, and raising it as `etcdutl snapshot restore --bump-revision --mark-compacted` does.
//!
//! Talos restores a snapshot at its own revision. A kubelet or controller that has seen a later one then watches for
//! changes that lie in the future, and never learns what was restored. A revision that is compacted makes it list again.

use std::time::SystemTime;

use super::{Damage, bolt};

/// etcd starts at the revision of its last compaction if that is later than every write.
const COMPACTION_KEYS: [&[u8]; 2] = [b"finishedCompactRev", b"scheduledCompactRev"];

/// The revision at which etcd would start from this file, whose `key` bucket has these writes.
pub(super) fn latest(file: &[u8], writes: &[bolt::Entry<'_>]) -> Result<i64, Damage> {
    let mut latest = 0;
    let compactions = bolt::bucket(file, b"meta")?.into_iter().filter(|it| COMPACTION_KEYS.contains(&it.key));
    for revision in compactions.map(|it| it.value).chain(writes.last().map(|it| it.key)) {
        latest = latest.max(i64::from_be_bytes(*revision.first_chunk().ok_or(Damage::BadPage)?));
    }
    Ok(latest)
}

/// Turns a snapshot into a database that starts after every revision that a client can have seen.
///
/// That revision is the time in microseconds. A fixed amount would not do, because a second restore of the same file
/// must go past the first. An error leaves the snapshot as it was.
pub(crate) fn bump_revision(snapshot: &mut Vec<u8>, now: SystemTime) -> Result<(), Damage> {
    let microseconds = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros();
    let own = latest(snapshot, &bolt::bucket(snapshot, b"key")?)?;
    let revision = own.saturating_add(1).max(i64::try_from(microseconds).unwrap_or_default());
    let value = [&revision.to_be_bytes()[..], b"_", &[0; 8]].concat();
    bolt::put(snapshot, b"meta", &COMPACTION_KEYS.map(|key| (key, value.as_slice())))
}
