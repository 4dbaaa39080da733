//! etcd snapshots: taking one, verifying it, and restoring etcd from it.

use futures::{Stream, StreamExt};
use sha2::{Digest, Sha256};

use crate::proto::common::Data;
use crate::proto::machine as wire;
use crate::{Client, Error};

const CHECKSUM: usize = 32;

/// A snapshot as it arrives.
#[derive(Debug)]
pub struct Snapshot {
    stream: tonic::Streaming<Data>,
    _keeps_open: Client,
}

impl Snapshot {
    /// The next chunk. If etcd fails midway, the node still ends the stream normally: see [`SnapshotCheck`].
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.stream.message().await.map_err(Error::from_status)?.map(|data| data.bytes))
    }
}

/// Verifies a snapshot against the SHA-256 that etcd appends to it.
#[derive(Clone, Debug, Default)]
pub struct SnapshotCheck {
    hash: Sha256,
    hashed: u64,
    /// The last bytes so far, which may be the checksum.
    tail: Vec<u8>,
}

impl SnapshotCheck {
    pub fn update(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
        let before = self.tail.len().saturating_sub(CHECKSUM);
        self.hash.update(&self.tail[..before]);
        self.hashed += before as u64;
        self.tail.drain(..before);
    }

    /// Whether the bytes so far form a complete snapshot.
    pub fn is_whole(&self) -> bool {
        self.hashed > 0 && self.hashed.is_multiple_of(512) && self.hash.clone().finalize()[..] == self.tail[..]
    }

    /// Turns a member's database into a snapshot, which is that database followed by its checksum.
    pub fn append_checksum(database: &mut Vec<u8>) {
        let checksum = Sha256::digest(&database);
        database.extend_from_slice(&checksum);
    }
}

impl Client {
    /// This node's own etcd database, which can be read without a quorum.
    pub async fn etcd_database(&self) -> Result<Vec<u8>, Error> {
        self.read_file("/var/lib/etcd/member/snap/db").await
    }

    /// Starts a snapshot of this node's own member.
    pub async fn etcd_snapshot(&self) -> Result<Snapshot, Error> {
        Ok(Snapshot {
            stream: self.stream("/machine.MachineService/EtcdSnapshot", ()).await?,
            _keeps_open: self.clone(),
        })
    }

    /// Only puts a snapshot on the node, for [`Client::bootstrap_from_snapshot`].
    pub async fn upload_snapshot(&self, pieces: impl Stream<Item = Vec<u8>> + Send + 'static) -> Result<(), Error> {
        let pieces = pieces.map(|bytes| Data { bytes });
        self.upload::<_, wire::Acknowledgement>("/machine.MachineService/EtcdRecover", pieces).await.map(drop)
    }

    /// Like [`Client::bootstrap`], with the data of the snapshot that was uploaded.
    pub async fn bootstrap_from_snapshot(&self) -> Result<(), Error> {
        let request = wire::BootstrapRequest { recover_etcd: true, recover_skip_hash_check: false };
        self.acknowledged("/machine.MachineService/Bootstrap", request).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_snapshot_that_ends_in_its_checksum_is_whole() {
        let whole = [&[5; 1024][..], &Sha256::digest([5; 1024])[..]].concat();
        let altered = [&[6], &whole[1..]].concat();
        let empty = Sha256::digest([]).to_vec();
        for (bytes, expected) in [(&whole[..], true), (&whole[..544], false), (&altered, false), (&empty, false)] {
            for piece in [1, 33, 4096] {
                let mut check = SnapshotCheck::default();
                bytes.chunks(piece).for_each(|chunk| check.update(chunk));
                assert_eq!(check.is_whole(), expected, "{} bytes in pieces of {piece}", bytes.len());
            }
        }
    }
}
