//! Reading a node's files and kernel log.

use crate::error::optional;
use crate::proto::common::Data;
use crate::proto::machine as wire;
use crate::{Client, Code, Error};

impl Client {
    /// A whole file, or [`Error::NotFound`].
    pub async fn read_file(&self, path: &str) -> Result<Vec<u8>, Error> {
        let chunks = self.collect("/machine.MachineService/Read", wire::ReadRequest { path: path.into() }).await;
        chunks.map(join).map_err(missing_path)
    }

    /// Whether a file or folder exists. Early in a boot `/var` is not mounted yet, and looks empty.
    pub async fn path_exists(&self, path: &str) -> Result<bool, Error> {
        let request = wire::ListRequest { root: path.into(), recurse: false };
        let listing = self.collect::<_, wire::FileInfo>("/machine.MachineService/List", request).await;
        Ok(optional(listing.map_err(missing_path))?.is_some())
    }

    /// The bytes in all files under a folder, or [`Error::NotFound`].
    pub async fn folder_size(&self, path: &str) -> Result<u64, Error> {
        let request = wire::ListRequest { root: path.into(), recurse: true };
        let listing = self.collect::<_, wire::FileInfo>("/machine.MachineService/List", request).await;
        let files = listing.map_err(missing_path)?.into_iter().filter(|entry| !entry.is_dir);
        Ok(files.map(|file| u64::try_from(file.size).unwrap_or_default()).sum())
    }

    /// The kernel's id for this boot.
    pub async fn boot_id(&self) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.read_file("/proc/sys/kernel/random/boot_id").await?).trim().to_owned())
    }

    /// The kernel log so far, which Talos also writes its own progress to.
    pub async fn dmesg(&self) -> Result<String, Error> {
        let chunks = self.collect("/machine.MachineService/Dmesg", wire::DmesgRequest::default()).await?;
        Ok(String::from_utf8_lossy(&join(chunks)).into_owned())
    }
}

pub(crate) fn join(chunks: Vec<Data>) -> Vec<u8> {
    chunks.into_iter().flat_map(|chunk| chunk.bytes).collect()
}

/// For a missing path, Talos usually passes on the operating system's message without a specific status code.
fn missing_path(error: Error) -> Error {
    match error {
        Error::Refused { code: Code::Unknown, message } if message.ends_with("no such file or directory") => {
            Error::NotFound(message)
        }
        other => other,
    }
}
